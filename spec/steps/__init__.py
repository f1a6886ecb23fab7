"""The steps language: JSON workflows, registered actions and table definitions."""
