"""Bulk actions: one order for many runs, carried out by runs of the engine's own.

The client starts a job, hands it the ids a thousand at a time, and then tells it to go. The job keeps each lot in a
child, a part, so that its own state stays small. A part mails the order to its runs and counts their answers. Mail
counts exactly once, so whatever crashes, each run gets the order once and the report is exact.
"""
