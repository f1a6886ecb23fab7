"""What is stored about runs and partitions. Tags never change, and a new field goes last and has a default."""

from msgspec import Struct

from callboard.actors.behaviours.effects import Note
from callboard.actors.behaviours.messages import (
    Address,
    Continue,
    Event,
    Fact,
    Failure,
    Message,
    Outcome,
    ProgramRef,
    Recovered,
    Suspend,
    Wake,
)
from callboard.actors.runtime.formats import loader
from callboard.actors.runtime.mail import Answer, Content, Envelope, Resume
from callboard.spec.activities import Terms

Lookup = Terms | ProgramRef | Failure | None
"""An answer that a step got from the world."""


class Parked(Fact, frozen=True, tag="parked"):
    """In a run's log, the messages between this and the next Resume are kept, and not applied."""

    reason: str


class Entry(Fact, frozen=True, omit_defaults=True):
    """One message in a run's log, with all else that its step depended on."""

    serial: int
    """Grows with each entry of the partition."""
    time_us: int
    message: Message | Parked | Resume
    digest: int = 0
    """Of the step's effects. A replay that gets another has gone astray."""
    lookups: tuple[Lookup, ...] = ()
    yielded_after: int | None = None
    notes: tuple[Note, ...] = ()


class LogChunk(Fact, frozen=True):
    previous: int
    """The serial of the run's entry before these; 0 if there is none, or it is not known."""
    entries: list[Entry]


class About(Fact, frozen=True):
    workflow: str
    version: str | None
    started_at_us: int
    ended_at_us: int | None = None


class RunRecord(Fact, frozen=True):
    """A run's value in the key-value bucket. The run is this, and the entries of its log after `serial`."""

    run: str
    serial: int = 0
    about: About | None = None
    snapshot: bytes | None = None
    outcome: Outcome | None = None
    log_sequence: int = 0
    """The later entries are in chunks past this one."""
    first_entries: list[Entry] = []
    """A new run's entries ride here until it next needs its log, so a short run costs one write."""


class ClientCall(Fact, frozen=True, tag="client"):
    client: str
    number: int


class RunCall(Fact, frozen=True, tag="run"):
    address: Address


class Delivery(Fact, frozen=True):
    run: str
    content: Content | Wake | Continue | Suspend | Recovered | Parked
    caller: ClientCall | RunCall | None = None
    stored_at_us: int = 0


class DeadLetter(Fact, frozen=True):
    id: str
    at_us: int
    reason: str
    run: str | None
    event: Event | None


class DeadLetters(Fact, frozen=True):
    letters: list[DeadLetter]


class Touch(Struct, array_like=True, gc=False):
    """What a batch did to one run."""

    previous: int
    entries: list[Entry]
    wake_at_us: int | None = None
    is_busy: bool = False
    """Whether it has attempts in flight or work left, and so must hear of a takeover."""
    has_ended: bool = False


class JournalRecord(Struct, array_like=True):
    """One batch. A partition's state is these, folded."""

    position: int
    """Its predecessor's, plus one."""
    owner: str
    mail_cursor: int = 0
    touches: dict[str, Touch] = {}
    senders: dict[str, tuple[int, int]] = {}
    """The highest number applied, and when the broker stored it."""
    answers: dict[str, list[Answer]] = {}
    mail: dict[int, list[Envelope]] = {}
    released: list[str] = []
    held: list[Delivery] = []
    """Mail for runs that are still being loaded."""
    dead_letters: list[DeadLetter] = []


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


class TimerPage(Fact, frozen=True):
    timers: dict[str, int]


class StoreFormat(Fact, frozen=True):
    partitions: int


load_chunk = loader(LogChunk)
load_run = loader(RunRecord)
load_dead_letters = loader(DeadLetters)
load_journal_record = loader(JournalRecord)
load_partition_state = loader(PartitionState)
load_timer_page = loader(TimerPage)
load_store_format = loader(StoreFormat)
