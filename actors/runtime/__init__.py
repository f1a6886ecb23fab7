"""What keeps runs alive: the run actor, the partition that journals it, and the node."""
