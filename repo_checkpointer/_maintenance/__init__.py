"""Looking after a store: verifying, repairing, merging and retention. None of it needs a user's classes."""
