"""Who descends from whom, so that stopping a run stops all that it has set off.

A cancel goes down one generation at a time, and never catches up with runs that multiply. So each run has a mark, and
a child's start carries the marks of all its ancestors. When a run is stopped, every partition is told its mark, and
starts no more of its descendants. A detached child has no ancestors.
"""

from collections.abc import Container
from hashlib import blake2b

from msgspec import structs

from callboard.actors.behaviours.messages import Cancel, Message, Start
from callboard.actors.behaviours.ties import Ties
from callboard.actors.runtime.protocol.records import Enclosure, Family

_MARK_BYTES = 8


def family_after(
    family: Family | None, run_id: str, message: Message, serial: int, enclosure: Enclosure | None, ties: Ties | None
) -> Family:
    """A run's, once it has taken that step."""
    if type(message) is Start:
        ancestry = b"" if enclosure is None else enclosure.ancestry
        family = Family(message.parent, ancestry + message.incarnation[:_MARK_BYTES])
    elif family is None:  # Its stored record names none.
        family = Family(None, blake2b(f"{serial} {run_id}".encode(), digest_size=_MARK_BYTES).digest())
    elif type(message) is Cancel:  # The children that it starts to clean up are not to be stopped with the others.
        family = structs.replace(family, marks=mark_of(family))
    if ties is not None and ties.children and not family.has_children:
        family = structs.replace(family, has_children=True)
    return family


def mark_of(family: Family) -> bytes:
    return family.marks[-_MARK_BYTES:]


def has_any(marks: bytes, wanted: Container[bytes]) -> bool:
    return any(marks[at : at + _MARK_BYTES] in wanted for at in range(0, len(marks), _MARK_BYTES))
