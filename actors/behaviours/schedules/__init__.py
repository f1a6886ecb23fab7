"""Schedules, and the list of them, as runs of the engine's own."""
