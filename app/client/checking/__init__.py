"""Whether code that is about to be deployed fits the runs that are stored."""
