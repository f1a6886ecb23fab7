"""Workflows as Python functions. `script.py` explains how they run."""
