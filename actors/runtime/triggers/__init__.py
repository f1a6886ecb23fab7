"""Reads the events that come from outside, and matches them to triggers."""
