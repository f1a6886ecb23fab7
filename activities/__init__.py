"""The activity catalog."""
