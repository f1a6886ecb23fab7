"""Makes the attempts of activities, on a node or in a worker, and reports their results."""
