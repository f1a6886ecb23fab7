"""Reads users' files and folders into workflows to publish, and activities."""
