"""The state machine of one partition. Nothing here reads or writes the store."""
