"""The frames that run the nodes of the steps language."""
