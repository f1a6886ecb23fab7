"""One action on all the runs that pass a filter."""
