"""The frames that run the nodes of the routes language."""
