"""Claims, runs and settles messages."""
