"""NATS as users' own programs see it: their subjects and streams, and ours for events and requests.

Nothing here is framed or spilled, since the other side is any NATS client.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from enum import Enum
from typing import Any, Literal, Protocol

from msgspec import Struct, json

from callboard.bus.broker import Subscription
from callboard.spec.program.activities import NatsAccess

MESSAGE_ID_HEADER = "Callboard-Message-Id"
"""Of a Kafka record, which has no id of its own."""


class BrokerDetails(Struct, frozen=True, gc=False):
    """Of a message from another broker."""

    broker: Literal["kafka", "rabbit"]
    facts: dict[str, Any]
    """For the event's metadata."""
    message_id: str | None
    complete_until_us: int
    """No later message was stored before this. It trails the message's own time if other partitions do."""
    place: tuple[int, int] | None = None
    """A Kafka record's partition and offset."""


class Mark(Struct, frozen=True):
    """Stands in a broker's feed in place of a message, under the sequence of the one before."""

    created: str = ""
    offsets: dict[int, int] = {}
    """A Kafka topic's id, and the next offset in each of its partitions."""
    complete_until_us: int = 0


class Incoming(Struct, frozen=True, gc=False):
    subject: str
    headers: dict[str, str]
    data: bytes
    stream: str | None = None
    """None for a core message."""
    sequence: int = 0
    stored_at_us: int = 0
    origin: BrokerDetails | Mark | None = None
    """None for NATS."""


class StreamFacts(Struct, frozen=True):
    created: str
    """Differs from that of an earlier stream of the same name. It can also change when the server restarts."""
    last_sequence: int
    last_matching: int
    """The last sequence that a feed with the given subjects would hand over; 0 if none."""
    removes_when_read: bool
    """A work queue, or a stream with interest retention: following it would take messages from others, or miss some."""
    last_stored_at_us: int = 0


class IncomingFeed(Subscription, Protocol):
    def consumed(self, incoming: Incoming, /) -> None: ...


Respond = Callable[[bytes, dict[str, str]], Awaitable[bool]]
"""Gives False if the sender asked for no answer."""


def acknowledgement(stream: str, sequence: int) -> bytes:
    """What a JetStream client takes for the answer to its publish."""
    return json.encode({"stream": stream, "seq": sequence})


class Refusal(Enum):
    """Of a publish, with the `code` and `err_code` that JetStream has for it."""

    FULL = 503, 10023
    TOO_MANY = 429, 10167
    UNAVAILABLE = 503, 10008

    def because(self, cause: str) -> bytes:
        code, err_code = self.value
        return json.encode({"error": {"code": code, "err_code": err_code, "description": cause}})


class Outside(NatsAccess, Protocol):
    """A malformed stream name or subject raises ValueError; `spec/program/subjects.py` has the checks."""

    @property
    def events_stream(self) -> str:
        """The name of the stream on `<prefix>.events.>`."""

    async def provision(self, replicas: int, duplicate_window_sec: float) -> None: ...

    async def describe(self, stream: str, subjects: Sequence[str] = ()) -> StreamFacts | None:
        """None if there is no such stream. Raises NoAnswer."""

    async def last_event_sequence(self, known: int) -> int:
        """Of the events stream's newest message. It is cheap if there is none past `known`. Raises NoAnswer."""

    async def sequence_before(self, stream: str, time_us: int) -> int:
        """The cursor from which a feed gives exactly what was stored at that time or later. Raises NoAnswer."""

    async def count_after(self, stream: str, subject: str, after: int) -> int:
        """How many messages on the subject, which may have wildcards, lie past that sequence. Raises NoAnswer."""

    async def follow(
        self, stream: str, subjects: Sequence[str], after: int, receive: Callable[[Incoming], None]
    ) -> IncomingFeed:
        """As `Broker.follow`. With no subjects, the whole stream. A missing stream is waited for."""

    async def trim_events(self, before: int) -> None:
        """The newest stays in any case. Raises NoAnswer."""

    async def refill_events(self, after: int, events: Iterable[Incoming]) -> None:
        """Make the events stream anew, holding these under the sequences that follow `after`. Raises NoAnswer."""

    async def serve_requests(
        self, receive: Callable[[Incoming, Respond], None], group: int = 0, on_move: Callable[[], None] = ...
    ) -> Subscription:
        """On `<prefix>.request.>` and `<prefix>.emit.>`, in the queue group of that number: one of its nodes gets each.

        `on_move` is called after a move to another server, which may have left a dead member in the group.
        Responding never raises. A response too large for the server becomes a service error with the code 413.
        """

    async def announce(self, subject: str, *bodies: bytes) -> None:
        """Core messages on `<prefix>.<subject>`, lost if they cannot be sent now."""
