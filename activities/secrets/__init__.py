"""Secrets: their keys and store, how activities get at them, and `builtin.secret.*`."""
