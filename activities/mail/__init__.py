"""`email.send`."""
