"""What a partition asks its driver to do."""

from msgspec import Struct

from callboard.actors.behaviours.effects import CancelAttempt, StartAttempt
from callboard.actors.behaviours.messages import Address
from callboard.actors.runtime.protocol.mail import Answer, Envelope
from callboard.actors.runtime.protocol.partition_records import JournalRecord
from callboard.actors.runtime.protocol.records import About, LogChunk, Parking
from callboard.actors.runtime.run.actor_messages import Step


class TakenStep(Struct, frozen=True):
    run_id: str
    about: About | None
    step: Step


class Stopped(Struct, frozen=True, gc=False):
    """A run that has ended, or been parked."""

    run_id: str
    state: str
    about: About
    reason: str | None


class Ready(Struct, frozen=True):
    """The result of a turn. Store `record`, tell the partition that it is committed, and only then do the rest."""

    record: JournalRecord | None
    """None if nothing has changed that could not be worked out again."""
    now_us: int
    attempts: list[StartAttempt | CancelAttempt]
    mail: dict[int, list[Envelope]]
    """By the partition that it goes to."""
    replies: dict[str, list[Answer]]
    """By client."""
    offers: list[str]
    """The queues that have gained an attempt."""
    revoked: dict[str, list[Address]]
    """By the node or worker that holds them."""
    stopped: list[Stopped]
    steps: list[TakenStep]
    mail_consumed: int
    """How many more items of its mail stream it has done with."""
    readings_changed: bool
    """The router may want other streams followed."""
    step_count: int
    runs_started: int
    cost: int
    """In tasks. Messages, bytes and slow steps count too."""


class Signal(Struct, frozen=True):
    """To be sent to that partition behind all mail so far. `MailBatch` says what the two times mean."""

    receiver: int
    source: str
    probe_us: int = 0
    tick_us: int = 0


class Agenda(Struct, frozen=True):
    """What it wants between two turns."""

    signals: list[Signal]
    alarm_us: int | None


class Load(Struct, frozen=True):
    run_id: str
    tail: LogChunk | None
    """A copy of what the journal has of the run: a checkpoint may file that between two of the loader's reads."""
    broken_by: Parking | None = None
    """If given, none of the run's own code is to be run."""


class Holder(Struct, frozen=True):
    """A worker or an earlier owner that has attempts of this partition, or may have."""

    name: str
    is_awaited: bool
    """It has yet to say what it holds."""
    patiences_sec: set[float | None]
    """The silences that fail its attempts. None stands for the lease."""
