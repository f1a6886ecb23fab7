"""The frame that runs a state machine."""
