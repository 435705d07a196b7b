"""The idempotency ledger: no retry repeats a side effect, and no real call is skipped."""
