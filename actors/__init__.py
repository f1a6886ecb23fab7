"""Runs as actors: what a run does (behaviours) and what keeps it alive (runtime)."""
