"""The index of runs as a client holds it, and the search in it."""
