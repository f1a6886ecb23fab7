"""A sender's way to the partitions: numbered mail, and the answers to it."""
