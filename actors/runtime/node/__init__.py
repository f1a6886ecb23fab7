"""A process that owns partitions and answers requests."""
