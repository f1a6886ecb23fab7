"""The states of a run id.

    Absent ──start──▶ Running ──end──▶ Ended ──forgotten──▶ Absent
                       │   ▲◀──retry, or a new start──┘
                 fault ▼   │ resume
                       Parked

A run is Held while an operator has paused it, or while its start or retry is queued under a limit. It then keeps its
mail as a parked one does, that start or retry first, but nothing is amiss.

A run that cannot be rebuilt from the store is Broken, whichever of these it was. Terminating a parked or a broken run
makes it Ended.
"""

from msgspec import Struct

from callboard.actors.behaviours.messages import Outcome
from callboard.actors.runtime.protocol.records import Booked, Entry, Parking, Paused
from callboard.actors.runtime.run.actor_messages import Standing


class Absent(Struct, frozen=True):
    is_forgotten: bool = False
    """A run was here, and what is stored of it has yet to be removed."""


class Running(Struct, frozen=True, gc=False):
    standing: Standing


class Ended(Struct, frozen=True, gc=False):
    outcome: Outcome
    now_us: int = 0
    """Its own time at its end, if that is known."""


class Held(Struct, frozen=True):
    by: Paused | Booked
    since_us: int
    kept: list[Entry]
    before: Absent | Running | Ended


class Parked(Struct, frozen=True):
    parking: Parking
    kept: list[Entry]
    before: Absent | Running | Ended | Held | None
    """What it resumes as. None if that went with its actor, so that it has to be loaded again first."""


class Broken(Struct, frozen=True):
    fault: Parking
    """Why it cannot be rebuilt."""
    had_ended: bool = False
    parking: Parking | None = None
    """Its log's own word that it is parked. Its partition adds that when it first has mail for it."""
    kept: list[Entry] = []
    must_be_reloaded: bool = False
    """The next try reads the store again, in case that has been repaired."""
    is_of_the_id: bool = False
    """The fault is not in one run's code, so it holds for the later runs in the same log too."""
    held: Held | None = None
    """What its log says besides."""
    ending: tuple[Outcome, int] | None = None
    """How and when its log says that its function ended, unless it was retried after that."""


SlotState = Absent | Running | Ended | Held | Parked | Broken
