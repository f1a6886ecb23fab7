"""Brings what an earlier release has stored into the current format."""
