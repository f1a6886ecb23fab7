"""The values that a run can hold, and their forms as bytes, as JSON and in Python."""
