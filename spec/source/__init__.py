"""Reads YAML and JSON together with the position of everything in them."""
