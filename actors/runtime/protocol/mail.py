"""What travels to a partition, from clients and other partitions, and the answers that come back.

Each sender numbers its mail per partition, and has one batch on its way at a time. The partition keeps the highest
number that it has applied, so mail can be sent again at will and still counts once, in order.
"""

import math
from typing import Annotated

from msgspec import Meta
from zlib_ng.zlib_ng import crc32

from callboard.actors.behaviours.effects import Open, OpenBooked, StartAttempt
from callboard.actors.behaviours.messages import (
    CLIENT_CORRELATION,
    Address,
    Cancel,
    Deliver,
    Event,
    Fact,
    Failure,
    Pause,
    Reply,
    Resume,
    Retry,
    Settled,
    Terminate,
    TicketNews,
    Verdict,
)
from callboard.actors.runtime.protocol.formats import loader
from callboard.spec.program.refs import Ref
from callboard.spec.values.codec import NULL, Payload

PARTITION_SENDER = "partition-"
"""Starts the name under which a partition sends. All other senders are clients."""
HOLDER_SENDER = "holder-"
"""Starts the name under which a node or worker mails results."""
ROUTER = 0
"""The partition that routes our own events: those in the events stream, and those that are mailed to it."""
OWN = ""
"""Stands for those events among the sources. Every other source is a user's stream, and has its name."""
ONLY_MAIL = "only mail"
"""Stands as a source for a tick that comes behind all mail, but not behind what has yet to be read from a stream."""
ROUTER_SUFFIX = ".router"
"""Ends the name under which a client sends to the router."""
NEW_OWNER_ADDRESS = "new-owner"
"""Where a node says that it has taken a partition, so that clients ask again at once."""
ONCE_CORRELATION = f"{CLIENT_CORRELATION}once:"
"""Starts the correlation id of a request whose sender chose its id. The run remembers the response."""

RETRY_WINDOW_US = 600 * 10**6
"""A client that has been cut off for this long gives its calls up."""
CLIENT_MEMORY_US = 6 * RETRY_WINDOW_US
"""A partition forgets a client that has been silent for this long."""

SenderName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*\Z", max_length=1024)]
"""Answers go to this name, so one that is no key would stop the node."""


def partition_of(run_id: str, partitions: int) -> int:
    return crc32(run_id.encode()) % partitions


def address_of_owner(partition: int) -> str:
    return f"owner.{partition}"


class Watch(Fact, frozen=True, tag="watch"):
    """Answered when the run has ended, or is parked."""


class Inspect(Fact, frozen=True, tag="inspect"):
    with_variables: bool = False


class Query(Fact, frozen=True, tag="query"):
    """Asks for a value that the run's own code offers."""

    name: str


class ReadTail(Fact, frozen=True, tag="read_tail"):
    """Asks where the run's history lies, and for its entries that are so far only in the journal."""

    after: int


class MoveTo(Fact, frozen=True, tag="move_to"):
    ref: Ref
    states: dict[str, str]
    dry_run: bool


class Rejoin(Fact, frozen=True, tag="rejoin"):
    """To a queued run: a gate has been terminated, and may have held its ticket."""


class RejoinAttempts(Fact, frozen=True, tag="rejoin_attempts"):
    """The same to a partition, for the attempts that it holds back."""


class Via(Fact, frozen=True):
    """Which triggers an event goes through."""

    workflow: str | None = None
    """Only those of this one; None for all."""
    stream: str | None = None
    subject: str = ""
    """With no stream, it tells how the event came. `partition/router.py` has the cases."""
    trigger: str | None = None
    """The key of the one that failed on it. While that is live, the workflow's others do not get it again."""
    is_held: bool = False
    """That trigger did not fail, but was paused."""
    by: str = ""
    """The person or the token that published the event."""
    namespace: str = ""
    """Only those of this one; empty for all."""

    @property
    def home(self) -> str:
        """The namespace of those triggers, if they have one in common."""
        return self.workflow.split("/", 2)[1] if self.workflow and self.workflow.startswith("/") else self.namespace


class Route(Fact, frozen=True, tag="route"):
    """An event for triggers. It gets no answer: once it is stored, it will be routed."""

    event: Event
    via: Via = Via()
    passes_pause: bool = False


class CatchUp(Fact, frozen=True, tag="catch_up"):
    """Answered when the partition has all events that were published before it."""


class Flush(Fact, frozen=True, tag="flush"):
    """Answered when the partition's index and dead letters show all that it did before."""


class ReadCursors(Fact, frozen=True, tag="read_cursors"):
    pass


class ReadProgress(Fact, frozen=True, tag="read_progress"):
    """Asked of a partition's router. The answer is a Progress."""


class Progress(Fact, frozen=True):
    mail_cursor: int
    cursors: dict[str, int]
    owner: str
    events_routed: int
    """By that owner."""
    last_sent: dict[int, int]
    last_stored: dict[int, int]
    """Of its mail, by receiver."""


class PassCursor(Fact, frozen=True, tag="pass_cursor"):
    """From one partition to another. `partition/cursors.py` says when."""

    stream: str
    source: bytes
    """An encoded Source."""
    releases: int
    """The triggers of so many releases have their places in it."""


class Forward(Fact, frozen=True, tag="forward"):
    """A client's call that goes by way of the router, so as to stay behind events. `link/forwarder.py` says when."""

    client: SenderName
    partition: int
    call: "Envelope"
    confirmed: tuple[int, ...] = ()
    is_repeat: bool = False
    """The call itself has gone the same way before."""
    stored_at_us: int = 0
    """In the router's mail. 0 until the router has passed it on."""


class Claim(Fact, frozen=True, tag="claim"):
    """From a worker. The answer is a Grant."""

    holder: str
    queue: str
    activity_types: tuple[str, ...]
    most: int


class Grant(Fact, frozen=True):
    orders: list[StartAttempt]
    has_more: bool


class Holding(Fact, frozen=True, tag="holding"):
    """From an earlier owner: the attempts that it started in that tenure, and whose results are not yet committed."""

    holder: str
    attempts: tuple[Address, ...] = ()


class Gone(Fact, frozen=True, tag="gone"):
    """It is mail so that it comes behind every result that the holder has stored."""

    holder: str
    silence_sec: float = math.inf
    lease_sec: float = 0
    has_left: bool = False
    """It stopped in order, so none of its attempts is to blame."""


class StopFamily(Fact, frozen=True, tag="stop_family"):
    """To all partitions: start no more descendants of this run."""

    mark: bytes


Steering = Cancel | Terminate | Retry | Pause | Resume | MoveTo
Queueing = OpenBooked | TicketNews | Verdict | Rejoin
RunContent = Open | Deliver | Reply | Settled | Steering | Queueing | Watch | Inspect | Query | ReadTail
Content = (
    RunContent
    | Route
    | Forward
    | CatchUp
    | Flush
    | ReadCursors
    | ReadProgress
    | Claim
    | Holding
    | Gone
    | StopFamily
    | RejoinAttempts
    | PassCursor
)
QUERIES = frozenset({Watch, Inspect, Query, ReadTail, CatchUp, Flush, ReadCursors, ReadProgress})
"""They change nothing, so their answers are worked out afresh and never stored."""


def events_in(content: object) -> tuple[Event, ...]:
    if type(content) is Deliver:
        return (content.event,)
    return content.start.events if type(content) is Open else ()


def may_be_repeated(content: Content) -> bool:
    """Whether a repeat is delivered again, which tells a new owner that its sender still waits."""
    return type(content) in QUERIES or any(
        event.asker is not None and event.dedupe_key is not None for event in events_in(content)
    )


class Routed(Fact, frozen=True, tag="routed"):
    """Marks mail that the router made of an event. If it is refused, the event becomes a dead letter."""

    via: Via | None
    """None if the event named its run."""
    complete_until_us: int
    """The router had passed on every event of `sources` that was published before this time."""
    hold_until_us: int = 0
    original: Event | None = None
    """If the mail does not hold the event itself."""
    stored_at_us: int = 0
    """When the event was published."""
    client: str = ""
    """The one that emitted it, if it came as mail."""
    sources: tuple[str, ...] = (OWN,)


class Envelope(Fact, frozen=True):
    number: int
    run: str
    content: Content
    answer_to: Address | None = None
    routed: Routed | None = None
    ancestry: bytes = b""
    """With the start of a child."""
    by: str = ""
    """The person or the token behind a client's call."""
    namespace: str = ""
    """If there is one, a run of any other counts as absent."""


class MailBatch(Fact, frozen=True):
    sender: SenderName
    envelopes: tuple[Envelope, ...]
    catalog: int = 0
    """How much of the catalog the sender had read. The partition reads as far before it applies the batch."""
    confirmed: tuple[int, ...] = ()
    """The answers that the sender has received, which need no longer be kept."""
    probe_us: int = 0
    """From a partition with a timer due, to the router: say when you have passed on all events up to this time."""
    tick_us: int = 0
    """The answer. It comes behind those events, and behind all other mail that was stored by that time."""
    stored_at_us: int = 0
    """Of mail from a backup: when it was first stored."""
    stream_probes: dict[str, int] = {}
    stream_ticks: dict[str, int] = {}
    """As `probe_us` and `tick_us` are for our own events, so these are for the other sources."""


class Answer(Fact, frozen=True):
    number: int
    value: Payload = NULL
    failure: Failure | None = None
    refused: bool = False
    """Whether the failure is the call's, and not the run's."""


class AnswerBatch(Fact, frozen=True):
    partition: int
    answers: list[Answer]


class Offer(Fact, frozen=True, tag="offer"):
    """To a queue's workers: this partition has attempts to claim."""

    queue: str
    partition: int


class Revoke(Fact, frozen=True, tag="revoke"):
    """To a holder: nobody waits for these any more."""

    attempts: list[Address]


class Enquiry(Fact, frozen=True, tag="enquiry"):
    """To an earlier owner that has not said what it holds."""

    holder: str
    partition: int


Notice = Offer | Revoke | Enquiry
"""None is stored, and any may be lost."""


class Notification(Fact, frozen=True):
    notice: Notice


load_grant = loader(Grant)
load_notice = loader(Notification)
load_mail = loader(MailBatch)
load_answers = loader(AnswerBatch)
