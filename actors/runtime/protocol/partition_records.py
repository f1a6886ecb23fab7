"""What is stored about a partition and the store. Tags never change, and a new field goes last and has a default."""

from copy import copy
from typing import Literal

from msgspec import Raw, Struct

from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.behaviours.messages import (
    Address,
    Booking,
    Continue,
    Event,
    Fact,
    Recovered,
    Wake,
)
from callboard.actors.runtime.protocol.formats import decoder, encoded, loader
from callboard.actors.runtime.protocol.mail import Answer, Envelope, Gone, Routed, RunContent, Via
from callboard.actors.runtime.protocol.records import Entry, Forgotten, LogChunk, Parking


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


_decode_fields = decoder(list[Raw])
load_dead_letter = loader(DeadLetter)
load_journal_record = loader(JournalRecord)
load_partition_state = loader(PartitionState)
load_timer_page = loader(TimerPage)
load_store_format = loader(StoreFormat)
