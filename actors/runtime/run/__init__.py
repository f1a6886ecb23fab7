"""One run in memory: its actor, its status, and the limits on its time and size."""
