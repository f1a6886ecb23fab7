"""What a step asks for. The partition stores the step first, and only then carries these out."""

from typing import Literal, final

from callboard.actors.behaviours.messages import (
    Address,
    Booking,
    Cancel,
    Deliver,
    Event,
    Fact,
    Pause,
    Quota,
    Reply,
    Resume,
    Retry,
    Settled,
    Start,
    Terminate,
    Verdict,
)
from callboard.spec.program.activities import Occasion
from callboard.spec.program.refs import Ref
from callboard.spec.values.codec import Payload


class StartAttempt(Fact, frozen=True, omit_defaults=True, tag="start_attempt"):
    address: Address
    activity_type: str
    input: Payload
    timeout_sec: float | None
    occasion: Occasion | None = None
    unsafe_to_repeat: bool = False
    heartbeat: tuple[float, float] | None = None
    """How often a worker gives a sign of life, and the silence that fails the attempt, in seconds."""
    quotas: tuple[Quota, ...] = ()
    """The partition holds it back until their gates have let it through."""
    namespace: str = ""
    """Its run's, which the partition fills in. Empty for the default one."""


class CancelAttempt(Fact, frozen=True, tag="cancel_attempt"):
    address: Address


@final
class Open(Fact, frozen=True, tag="open"):
    """Asks a partition to start a run. The answer is whether it did."""

    start: Start
    rule: Literal["new", "once", "generated", "entity", "unless_failed"]
    """`new` refuses a used id. `generated` vouches that the id is unused. `entity` delivers the start's events
    to a run that is running, and replaces one that has ended; `unless_failed` is the same, but spares a failed one.
    `once` is `new` for an id made of an event's: when that is no longer remembered, a run under another id starts."""
    ref: Ref | None = None
    """If given, the partition looks this up, in place of the start's program."""


class OpenBooked(Fact, frozen=True, tag="open_booked"):
    """The start of a run that is under a trigger's limit."""

    request: Open
    booking: Booking
    has_ticket: bool = True
    """If not, it has yet to join the queue."""


class Send(Fact, frozen=True, tag="send"):
    to: str
    content: Open | OpenBooked | Deliver | Reply | Settled | Cancel | Terminate | Retry | Pause | Resume | Verdict
    answer_to: Address | None = None
    by: str = ""
    """The person or the token behind a bulk action's order."""


class Note(Fact, frozen=True, tag="note"):
    """A line for the run's history."""

    kind: Literal["warning", "unconsumed", "dead_letter"]
    text: str
    event: Event | None = None
    attempt_of: str | None = None
    """For a warning of a failed attempt: its activity, child or task."""
    fallback: bytes | None = None
    """For a dead letter: as its letter had it."""


Effect = StartAttempt | CancelAttempt | Send | Note
