"""What a new user meets first: the demo, and the project that `callboard init` writes."""
