"""Puts a node, a worker or a client together in this process."""
