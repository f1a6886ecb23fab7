"""The activity that the routes language compiles to."""
