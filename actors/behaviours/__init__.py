"""What a run does with a message. Nothing here does I/O or reads a clock."""
