"""What is stored about runs and partitions. Tags never change, and a new field goes last and has a default."""

from copy import copy
from typing import Literal

from msgspec import Raw, Struct, msgpack, structs

from callboard.actors.behaviours.effects import Note, StartAttempt
from callboard.actors.behaviours.messages import (
    Address,
    Booking,
    Continue,
    Deliver,
    Event,
    Fact,
    Failure,
    Lineage,
    Message,
    Outcome,
    Recovered,
    Reply,
    Settled,
    Start,
    Wake,
    printable,
)
from callboard.actors.behaviours.ties import Ties
from callboard.actors.behaviours.world import Fault, FaultKind, Lookup
from callboard.actors.runtime.protocol.formats import decoder, encoded, loader
from callboard.actors.runtime.protocol.mail import Answer, Envelope, Gone, Routed, RunContent, Via
from callboard.spec.program.labels import Labels
from callboard.spec.program.refs import Ref
from callboard.spec.values.codec import Payload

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


class IndexPage(Fact, frozen=True):
    written_at_us: int
    rows: list[Row]


class ClientCall(Fact, frozen=True, tag="client"):
    client: str
    number: int


class RunCall(Fact, frozen=True, tag="run"):
    address: Address


Caller = ClientCall | RunCall | Routed | None


class Reconsider(Fact, frozen=True, tag="reconsider"):
    """What a parked run lacked may be there now."""


class Delivery(Fact, frozen=True):
    run: str
    content: RunContent | Wake | Continue | Recovered | Parking | Forgotten | Gone | Reconsider
    caller: Caller = None
    stored_at_us: int = 0
    """For mail whose place among the run's timers matters."""
    is_forwarded: bool = False
    """It is a call that came by way of the router, in order with the events in the router's mail."""
    ancestry: bytes = b""
    by: str = ""
    namespace: str = ""


class DeadLetter(Fact, frozen=True):
    id: str
    at_us: int
    reason: str
    run: str | None
    event: Event | None
    via: Via | None = None
    """The triggers to send it through again; without them it goes straight to `run`."""
    is_readable: bool = True
    """If not, the event's data is the message's body, as bytes."""
    resends: int = 0
    """How often it has been sent again, and gone nowhere."""
    namespace: str = ""
    """Of the run that left it, or that was to start."""

    @property
    def home(self) -> str:
        """Empty if it belongs to no namespace, as when it came over NATS and no trigger took it."""
        return (self.via and self.via.home) or self.namespace


class Touch(Struct, array_like=True, omit_defaults=True, gc=False):
    """What a batch did to one run."""

    previous: int
    entries: list[Entry]
    wake_at_us: int | None = None
    is_busy: bool = False
    """Whether it has attempts in flight or work left, and so must hear of a takeover."""
    is_lacking: bool = False
    """Whether it is parked for want of an activity, or of code that fits its history."""
    keeps_timer: bool = False
    """A distant timer will wake it by `wake_at_us`, so none has to be set."""


class Placement(Fact, frozen=True):
    """Where an attempt is, if not with the partition's owner."""

    place: str
    """A queue if there is an order, and otherwise a holder."""
    order: StartAttempt | None = None
    patience_sec: float | None = None
    """The holder's silence that fails it, if its policy names one."""


class Throttled(Fact, frozen=True):
    """An attempt that is under limits, from when it is ordered until it has ended."""

    booking: Booking
    order: StartAttempt | None
    """Present while it is held back."""
    is_in_line: bool = True
    """It is not while its run is paused."""
    after_crash: bool | None = None
    """For one that was lost and is made again: whether a crash was the cause."""


class Suspicion(Fact, frozen=True):
    """Against an attempt that was in flight when a node died."""

    crashes: int = 0
    failed_trials: int = 0
    """In a row."""
    phase: Literal["free", "detained", "tried_alone", "tried_in_group"] = "free"


class Source(Fact, frozen=True):
    """How far the router has read a stream."""

    cursor: int
    created: str = ""
    floors: dict[str, int] = {}
    """For triggers that are ahead of the cursor, the last sequence that each is not to see."""
    last_stored_at_us: int = 0
    """Of the newest message that the stream is known to have held."""
    is_away: bool = False
    """Another partition has the cursor, which stood here when it left."""
    offsets: dict[int, int] = {}
    """Of a Kafka topic, the next in each partition. For another broker, `cursor` only counts the messages."""
    last_sequence: int | None = None
    trouble: str | None = None
    """These two are what the reader last saw of another broker, for `trigger list`."""


class JournalRecord(Struct, array_like=True):
    """One batch. A partition's state is these, folded."""

    position: int
    """Its predecessor's, plus one."""
    owner: str
    """A node in one tenure."""
    mail_cursor: int = 0
    touches: dict[str, Touch] = {}
    senders: dict[str, tuple[int, int]] = {}
    """The highest number applied, and when the broker stored it."""
    answers: dict[str, list[Answer]] = {}
    mail: dict[int, list[Envelope]] = {}
    released: list[str] = []
    held: list[Delivery] = []
    """Mail for runs that are still being loaded, or that has to wait for a timer."""
    dead_letters: list[DeadLetter] = []
    sources: dict[str, Source | None] = {}
    catalog: int | None = None
    """Present if the router has looked at the triggers anew."""
    placements: dict[Address, Placement | None] = {}
    accounted_for: list[str] = []
    """Earlier owners that have said what they hold, or are gone."""
    suspect: str | None = None
    """The run that is about to be loaded and stepped, if the owner is isolating its runs."""
    confirmed: list[tuple[str, tuple[int, ...]]] = []
    """Clients, and the answers that they have received."""
    suspicions: dict[Address, Suspicion | None] = {}
    stopped_families: dict[bytes, int] = {}
    throttled: dict[Address, Throttled | None] = {}


class Sender(Struct, array_like=True):
    highest: int = 0
    heard_at_us: int = 0
    answers: dict[int, Answer] = {}


class PartitionState(Struct, array_like=True):
    """Saved at each checkpoint. It does not grow with the number of idle runs."""

    position: int = 0
    journal_sequence: int = 0
    serial: int = 0
    mail_cursor: int = 0
    senders: dict[str, Sender] = {}
    last_sent: dict[int, int] = {}
    outbox: dict[int, list[Envelope]] = {}
    held: dict[str, list[Delivery]] = {}
    busy: dict[str, None] = {}
    timers: dict[str, int] = {}
    """When to look at each run: never later than its first timer. Distant ones are moved to buckets."""
    buckets: dict[int, int] = {}
    """For the start time of each bucket that holds timers, the sequence up to which it has been read."""
    sources: dict[str, Source] = {}
    catalog: int = 0
    """The triggers published up to this sequence have their places in `sources`."""
    rows_compacted: int = 0
    rows_added: int = 0
    rows_ended: int = 0
    """Of the index of live runs: its size when it was last compacted plus new runs, and what else has been added."""
    live_pages: int = 0
    ended_pages: int = 0
    """Added to each list of the index since its small pages were last merged."""
    owner: str = ""
    awaited: dict[str, None] = {}
    """Earlier owners that may hold attempts. Until each is accounted for, no attempt counts as lost."""
    placements: dict[Address, Placement] = {}
    lacking: dict[str, None] = {}
    takeovers: int = 0
    """Since the last checkpoint."""
    suspect: str | None = None
    marks: int = 0
    """How often in a row the suspect was named, with nothing committed after."""
    marked_by: str = ""
    restored_events: int = 0
    """Up to this sequence, the events stream was filled from a backup."""
    carried: dict[str, LogChunk] = {}
    """The tails of runs that were too young to file. Only in what is saved: a fold takes them over."""
    directory_page: int | None = None
    """The sequence of the directory's last page."""
    suspicions: dict[Address, Suspicion] = {}
    stopped_families: dict[bytes, int] = {}
    """The marks of runs whose descendants are not to start, each with the time when that was said."""
    log_marks: list[tuple[int, int]] = []
    """Times, and the last page of the log then. They say where to cut old history off."""
    throttled: dict[Address, Throttled] = {}


class StorageState(Struct):
    """The fields of a partition's saved state that belong to its storage. The partition only saves them."""

    journal_sequence: int = 0
    buckets: dict[int, int] = {}
    rows_compacted: int = 0
    rows_added: int = 0
    rows_ended: int = 0
    live_pages: int = 0
    ended_pages: int = 0
    directory_page: int | None = None
    log_marks: list[tuple[int, int]] = []

    @classmethod
    def of(cls, state: PartitionState) -> "StorageState":
        return cls(*(copy(getattr(state, name)) for name in cls.__struct_fields__))

    def within(self, state: Raw) -> list[Raw]:
        """The fields of a state that was encoded earlier, with these as they are now."""
        fields = _decode_fields(state)
        for name in self.__struct_fields__:
            fields[PartitionState.__struct_fields__.index(name)] = encoded(getattr(self, name))
        return fields


class TimerPage(Fact, frozen=True):
    timers: dict[str, int]


class Migration(Fact, frozen=True):
    by: str
    """Whoever is at it writes this record again and again, as a heartbeat."""
    old_through: dict[str, int]
    """For each keyspace that is written anew, the last sequence of the old format."""


class StoreFormat(Fact, frozen=True):
    partitions: int
    is_paused: bool = False
    is_being_restored: bool = False
    migration: Migration | None = None
    """Present until the store is wholly in the current format."""


class _Serial(Fact, frozen=True):
    serial: int


def serial_of(entry: Raw) -> int:
    return _decode_serial(entry).serial


decode_fallback = msgpack.Decoder(Fallback).decode
decode_entry = decoder(Entry)
decode_record = decoder(RunRecord)
_decode_fields = decoder(list[Raw])
_decode_serial = decoder(_Serial)
load_index_page = loader(IndexPage)
load_dead_letter = loader(DeadLetter)
load_journal_record = loader(JournalRecord)
load_partition_state = loader(PartitionState)
load_timer_page = loader(TimerPage)
load_store_format = loader(StoreFormat)
