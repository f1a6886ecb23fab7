"""The routes language: typed processes whose tasks are joined by `goto`."""
