"""What a thread's model calls have used: their log, their prices and the limits on them. It knows no framework."""
