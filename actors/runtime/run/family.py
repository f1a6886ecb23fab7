"""Who descends from whom, so that stopping a run stops all that it has set off.

A cancel goes down one generation at a time, and never catches up with runs that multiply. So each run has a mark, and
a child's start carries the marks of all its ancestors. When a run is stopped, every partition is told its mark, and
starts no more of its descendants. A detached child has no ancestors.
"""

from collections.abc import Container
from hashlib import blake2b

from callboard.actors.behaviours.messages import Start
from callboard.actors.runtime.protocol.records import Family

_MARK_BYTES = 8


def family_of(start: Start, ancestry: bytes) -> Family:
    return Family(start.parent, ancestry + start.incarnation[:_MARK_BYTES])


def of_unknown_descent(run_id: str, serial: int) -> Family:
    """For a run whose stored record names no family."""
    return Family(None, blake2b(f"{serial} {run_id}".encode(), digest_size=_MARK_BYTES).digest())


def mark_of(family: Family) -> bytes:
    return family.marks[-_MARK_BYTES:]


def has_any(marks: bytes, wanted: Container[bytes]) -> bool:
    return any(marks[at : at + _MARK_BYTES] in wanted for at in range(0, len(marks), _MARK_BYTES))
