"""`Board`, and all that a client can ask or do through it."""
