"""The I/O loop around one partition, and the work that it does in the background."""
