"""What stands in for each operation that could run away, or differ between processes."""
