"""Looking after a store: verifying, repairing, merging, migrating and retention. None of it needs a user's classes.

`verify.py` and `merge.py` do their work through the kinds of stored things that `kinds.py` lists.
"""
