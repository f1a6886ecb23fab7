"""Schedules: the calls, the plans that those make, and what users are shown."""
