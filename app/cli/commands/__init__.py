"""The verbs. `verbs.py`, one folder up, imports each module when one of its verbs is used."""
