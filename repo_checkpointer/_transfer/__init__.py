"""Copying threads to and from other savers, and whole stores between back ends."""
