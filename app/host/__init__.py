"""Puts a node, a worker or a client together in this process, and checks, backs up and restores a store."""
