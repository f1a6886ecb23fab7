"""One run in memory: its slot, its actor, its status, and the limits on its time and size."""
