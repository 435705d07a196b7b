"""Facts: what an agent remembers from one thread to the next, by namespace and key.

A `namespace` is a folder with a `log`, which is the truth, and a `snapshot`, which people read and edit. `catalog`
finds a store's namespaces. `search` goes through those under a prefix, with `filters`, `keywords` and `vectors`.
"""
