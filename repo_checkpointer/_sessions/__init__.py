"""Sessions: conversations that are lists of items, each with the journal of its latest run. No framework is needed.

A session lives in the folder of the thread with its id, so it has that thread's ledger and lease.
"""
