"""Libraries as expressions see them. Each is imported on first use."""
