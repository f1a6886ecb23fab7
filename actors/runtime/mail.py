"""What travels to a partition, from clients and other partitions, and the answers that come back.

Each sender numbers its mail per partition, and has one batch on its way at a time. The partition keeps the highest
number that it has applied, so mail can be sent again at will and still counts once, in order.
"""

from hashlib import blake2b
from typing import Literal
from zlib import crc32

from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import Address, Cancel, Deliver, Event, Fact, Failure, Lineage, Reply, Settled
from callboard.actors.runtime.formats import loader
from callboard.spec.codec import NULL, Payload
from callboard.spec.refs import Ref

PARTITION_SENDER = "partition-"
"""Starts the name under which a partition sends. All other senders are clients."""

RETRY_WINDOW_US = 600 * 10**6
"""A client that has been cut off for this long gives its calls up."""
CLIENT_MEMORY_US = 6 * RETRY_WINDOW_US
"""A partition forgets a client that has been silent for this long."""


def partition_of(run_id: str, partitions: int) -> int:
    return crc32(run_id.encode()) % partitions


def key_of(run_id: str) -> str:
    """Any text can be an id, and little of it can be in a subject."""
    return blake2b(run_id.encode(), digest_size=16).hexdigest()


class Launch(Fact, frozen=True, tag="launch"):
    """A client's Open: it names the workflow, and the partition finds the version."""

    ref: Ref
    input: Payload
    lineage: Lineage
    rule: Literal["new", "generated", "entity"]
    events: tuple[Event, ...] = ()


class Watch(Fact, frozen=True, tag="watch"):
    """Answered when the run has ended."""

    or_parked: bool = False


class Inspect(Fact, frozen=True, tag="inspect"):
    pass


class Resume(Fact, frozen=True, tag="resume"):
    """Gives a parked run the mail that was kept for it."""


Content = Open | Launch | Deliver | Reply | Settled | Cancel | Watch | Inspect | Resume
QUERIES = (Watch, Inspect)
"""They change nothing, so their answers are worked out afresh and never stored."""


class Envelope(Fact, frozen=True):
    number: int
    run: str
    content: Content
    answer_to: Address | None = None


class MailBatch(Fact, frozen=True):
    sender: str
    envelopes: tuple[Envelope, ...]
    catalog: int = 0
    """How much of the catalog the sender had read. The partition reads as far before it applies the batch."""
    confirmed: tuple[int, ...] = ()
    """The answers that the sender has received, which need no longer be kept."""
    tick_us: int = 0
    """Sent by a partition to itself: when this arrives, so has all mail that was stored by that time."""


class Answer(Fact, frozen=True):
    number: int
    value: Payload = NULL
    failure: Failure | None = None
    refused: bool = False
    """Whether the failure is the call's, and not the run's."""


class AnswerBatch(Fact, frozen=True):
    partition: int
    answers: list[Answer]


load_mail = loader(MailBatch)
load_answers = loader(AnswerBatch)
