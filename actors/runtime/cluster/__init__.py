"""Which nodes and workers are alive, and which node should own which partition."""
