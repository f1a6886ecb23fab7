"""What outlives runs: `builtin.state.*` and the result cache."""
