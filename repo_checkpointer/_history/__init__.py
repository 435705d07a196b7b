"""A pure fold of log lines into checkpoints, and the lines that describe a new state. No I/O of its own."""
