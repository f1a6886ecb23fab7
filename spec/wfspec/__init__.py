"""The wfspec language."""
