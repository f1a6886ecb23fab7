"""A run's stored log, record and row. Tags never change, and a new field goes last and has a default."""

from typing import Generic, Literal, TypeVar

from msgspec import Raw, msgpack, structs

from callboard.actors.behaviours.effects import Note
from callboard.actors.behaviours.messages import (
    Address,
    Booking,
    Deliver,
    Event,
    Fact,
    Failure,
    Lineage,
    Message,
    Outcome,
    Reply,
    Settled,
    Start,
    printable,
)
from callboard.actors.behaviours.ties import Ties
from callboard.actors.behaviours.world import Fault, FaultKind, Lookup
from callboard.actors.runtime.protocol.formats import decoder, loader
from callboard.actors.runtime.protocol.mail import Via
from callboard.spec.program.labels import Labels
from callboard.spec.program.refs import Ref
from callboard.spec.values.codec import Payload

_Row = TypeVar("_Row")

RunState = Literal["queued", "running", "paused", "parked", "completed", "failed", "cancelled", "terminated"]
LIVE_STATES: tuple[RunState, ...] = ("queued", "running", "paused", "parked")

Mark = tuple[str, str, int, str | None]
"""A line of history: what happened, to which task or state, on which line, and a detail."""

_KINDS_BY_OLD_WORDS: dict[str, FaultKind] = {
    "The source has changed since the run began.": "changed_code",
    "is not loaded on this node": "missing_code",
}


class Parking(Fact, frozen=True, tag="parked"):
    """In a run's log, the messages between this and the next Resumed are kept, and not applied."""

    reason: str
    kind: FaultKind | None = None
    """None only in a record that has just the sentence, until it is read."""

    def __post_init__(self) -> None:
        if self.kind is None:
            kinds = (kind for words, kind in _KINDS_BY_OLD_WORDS.items() if words in self.reason)
            structs.force_setattr(self, "kind", next(kinds, "other"))

    @classmethod
    def of(cls, fault: Fault) -> "Parking":
        return cls(printable(fault), fault.kind)

    @property
    def lacks_code(self) -> bool:
        return self.kind != "other"


class Paused(Fact, frozen=True, tag="paused"):
    """An operator holds the run. As after a Parking, its messages are kept until the next Resumed."""


class Booked(Fact, frozen=True, tag="booked"):
    """The limits of the start or retry that comes next. While a gate is yet to be passed, its messages are kept."""

    booking: Booking | None


class Resumed(Fact, frozen=True, tag="resumed"):
    pass


class Early(Fact, frozen=True, tag="early"):
    """An event that waits for its run to exist."""

    event: Event
    until_us: int
    via: Via | None


class Expired(Fact, frozen=True, tag="expired"):
    """The early events whose time had come by this have become dead letters."""

    until_us: int


class Responded(Fact, frozen=True, tag="responded"):
    """The first response to a request whose sender chose its id."""

    dedupe_key: str
    value: Payload
    failure: Failure | None


class Reused(Fact, frozen=True, tag="reused"):
    """The event id that this run was started for has come again, long after, and has started another run."""

    request_key: str | None


class Forgotten(Fact, frozen=True, tag="forgotten"):
    """The run ended long enough ago. All of it goes, and its id is free."""

    serial: int
    """Applies only if this is still its last entry."""


class Fallback(Fact, frozen=True):
    """How a `start_or_deliver` trigger would have started a run for an event, had none been running."""

    ref: Ref
    input: Payload
    lineage: Lineage
    via: Via | None


class Enclosure(Fact, frozen=True):
    """What came with a message, and bears on its step."""

    fallback: bytes | None = None
    """An encoded Fallback, for its first event."""
    is_over_limit: bool = False
    """Its event is to be turned away unless the step takes it."""
    ancestry: bytes = b""
    """Of a start. `run/family.py` says what that is."""


class Unstarted(Fact, frozen=True):
    start: Start
    enclosure: Enclosure | None


class Dropped(Fact, frozen=True, tag="dropped"):
    """A queued run ends without a step."""

    outcome: Outcome
    unstarted: Unstarted | None = None
    """Present if a retry is to queue it again."""


class Deferred(Fact, frozen=True, tag="deferred"):
    """A message goes to the run's backlog."""

    message: Deliver | Reply | Settled
    caused_at_us: int
    enclosure: Enclosure | None = None
    senders: tuple[str, ...] = ()
    """Its source and its client. It stays behind all that has come from either."""
    is_left_over: bool = False
    """By the run that has just ended. It goes to the front."""


class Dequeued(Fact, frozen=True, tag="dequeued"):
    """The first message leaves the backlog."""


Happening = (
    Parking
    | Paused
    | Booked
    | Dropped
    | Resumed
    | Early
    | Expired
    | Responded
    | Reused
    | Forgotten
    | Deferred
    | Dequeued
)
"""What a run's log holds besides its messages."""


class Entry(Fact, frozen=True, omit_defaults=True):
    """One message in a run's log, with all else that its step depended on."""

    serial: int
    """Grows with each entry of the partition."""
    time_us: int
    message: Message | Happening
    digest: int = 0
    """Of the step's effects. A replay that gets another has gone astray."""
    marks: tuple[Mark, ...] = ()
    lookups: tuple[Lookup, ...] = ()
    yielded_after: int | None = None
    notes: tuple[Note, ...] = ()
    caused_at_us: int = 0
    """When its mail was stored, or its timer was due, which an outage sets apart from `time_us`. 0 if neither."""
    enclosure: Enclosure | None = None
    ties: Ties | None = None
    records_ties: bool = False
    """If not, the lack of ties says nothing."""
    is_held: bool = False
    """The run was paused or queued. The message is logged again when the run takes it."""
    by: str = ""
    """The person or the token behind the message. No step depends on it."""


class LogChunk(Fact, frozen=True):
    previous: int
    """The serial of the run's entry before these; 0 if there is none, or it is not known."""
    entries: list[Entry]


class About(Fact, frozen=True):
    workflow: str | None
    """None for the engine's own runs."""
    version: str | None
    started_at_us: int
    ended_at_us: int | None = None
    namespace: str = ""
    package: str = ""
    labels: Labels = {}


class SeenId(Fact, frozen=True):
    at_us: int
    response: Responded | None = None
    is_request: bool = False


class Family(Fact, frozen=True):
    parent: Address | None = None
    marks: bytes = b""
    """Its ancestors', and last its own. Its children get these as their ancestry."""
    has_children: bool = False


class RunRecord(Fact, frozen=True):
    """The run is this, and the entries of its log after `serial`."""

    run: str
    serial: int = 0
    about: About | None = None
    snapshot: bytes | None = None
    outcome: Outcome | None = None
    seen_ids: dict[str, SeenId] = {}
    early: list[Early] = []
    seen_hashes: dict[int, bytes] = {}
    backlog: list[Deferred] = []
    family: Family | None = None
    booking: Booking | None = None
    unstarted: Unstarted | None = None


class Row(Fact, frozen=True):
    """A run in the index."""

    id: str
    serial: int
    state: RunState | None
    """None for an id that no run has had, and that no event waits under any more."""
    about: About | None
    machine_state: str | None = None
    waiting_since_us: int | None = None
    asks: tuple[str, ...] = ()
    """What it waits for from people: `ask`, `approval`, `form` or `agent`."""
    in_state_since_us: int | None = None
    """Format 1 lacks it. There `waiting_since_us`, the time of the last event taken, is the nearest that is known."""
    is_failing: bool = False
    is_cancelling: bool = False

    @property
    def has_ended(self) -> bool:
        return self.state not in LIVE_STATES


class IndexPage(Fact, Generic[_Row], frozen=True):
    """Its rows are of the type Row. A reader may take them for less, or leave them encoded."""

    written_at_us: int
    rows: list[_Row]


class _Serial(Fact, frozen=True):
    serial: int


def serial_of(entry: Raw) -> int:
    return _decode_serial(entry).serial


decode_fallback = msgpack.Decoder(Fallback).decode
decode_entry = decoder(Entry)
decode_record = decoder(RunRecord)
_decode_serial = decoder(_Serial)
load_index_page = loader(IndexPage[Row])
