"""Threads: a log of checkpoints and writes, its fold, and the snapshot that people read and edit."""
