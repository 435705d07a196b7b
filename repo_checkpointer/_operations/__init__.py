"""Running many threads: which need attention, how a store is doing, and which runs may be resumed."""
