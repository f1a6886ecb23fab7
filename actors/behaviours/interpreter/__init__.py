"""The one interpreter of program trees. `interpreter.py` explains how it works."""
