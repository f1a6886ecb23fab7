"""The live triggers: how each stands, and pausing them."""
