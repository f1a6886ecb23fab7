"""`shell.run`."""
