"""All that passes between a run's actor and the rest: what it is told, and what it can be asked."""

from collections.abc import Collection, Sequence
from typing import Any, Generic, TypeVar, final

from msgspec import Struct

from callboard.actors.behaviours.description import Description, Detail, Identity
from callboard.actors.behaviours.effects import Effect
from callboard.actors.behaviours.mailbox import EventKind, Letter
from callboard.actors.behaviours.messages import Message, Outcome, ProgramRef, QueryAnswer, Upgrade
from callboard.actors.behaviours.requests import ReturnAddress
from callboard.actors.behaviours.ties import Ties
from callboard.actors.behaviours.world import NOBODY, Observer
from callboard.actors.runtime.protocol.records import Enclosure, Entry, Parking
from callboard.spec.program.labels import Labels

_Answer = TypeVar("_Answer")


class Standing(Struct, gc=False):
    """What a partition must know of a run between two steps."""

    now_us: int
    wake_at_us: int | None
    has_work: bool
    """It used up its turn, and wants another."""
    is_busy: bool
    """A new owner of its partition must tell it so: otherwise it would wait for ever."""
    untaken_events: int
    untaken_bytes: int
    can_be_stored: bool
    is_replayed: bool


class Restore(Struct):
    """What an actor starts from. It fills in one of the last two."""

    snapshot: bytes
    standing: Standing | None = None
    fault: Parking | None = None


# Told


@final
class Step(Struct, gc=False):
    """A message to apply. The actor fills in all from `entry` on, or else only the last two, and has then stopped."""

    message: Message
    time_us: int
    serial: int
    caused_at_us: int = 0
    enclosure: Enclosure | None = None
    recorded: Entry | None = None
    """What happened the first time, if this is a replay."""
    observer: Observer = NOBODY
    wants_identity: bool = False
    entry: Entry | None = None
    effects: Sequence[Effect] = ()
    tasks_run: int = 0
    news: Sequence[tuple[str, dict[str, Any]]] = ()
    standing: Standing | None = None
    outcome: Outcome | None = None
    can_retry: bool = False
    upgraded_to: ProgramRef | None = None
    labels: Labels | None = None
    """Present if it may have changed them."""
    identity: Identity | None = None
    ties: Ties | None = None
    left_over: Sequence[Letter] = ()
    fault: Parking | None = None
    open_requests: Sequence[ReturnAddress] = ()


@final
class Stop(Struct):
    """Its run is leaving memory. An actor whose run ends for good stops by itself."""


# Asked


class Asking(Struct, Generic[_Answer]):
    """A question, by the type of its answer."""


@final
class Describe(Asking[Description]):
    detail: Detail


class AnswerQuery(Asking[QueryAnswer]):
    name: str


class FindMisfit(Asking[Parking | None]):
    pass


class Identify(Asking[Identity]):
    pass


@final
class TakeSnapshot(Asking[bytes]):
    pass


class WouldTake(Asking[bool]):
    """Of a run that has ended, and can be retried."""

    message: Message


class CheckUpgrade(Asking[bool | str]):
    upgrade: Upgrade


class Awaits(Asking[bool]):
    kinds: Collection[EventKind]
    topic: str | None = None
    """If given, a state machine that is busy but reads it counts too."""


class DependsOnEvents(Asking[bool]):
    pass


class ListOpenRequests(Asking[list[ReturnAddress]]):
    pass


Question = (
    Awaits
    | DependsOnEvents
    | ListOpenRequests
    | Describe
    | Identify
    | TakeSnapshot
    | WouldTake
    | CheckUpgrade
    | AnswerQuery
    | FindMisfit
)
