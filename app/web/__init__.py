"""The HTTP side of a node: the API, the dashboard and the metrics."""
