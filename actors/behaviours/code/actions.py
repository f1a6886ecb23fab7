"""What Python code has a run do, as data that can be carried out without that code.

An entity's log holds these, so tags never change, and a new field goes last and has a default.
"""

from typing import Literal

from callboard.actors.behaviours.calls import Relabel, Work
from callboard.actors.behaviours.messages import Fact, Failure, Start
from callboard.actors.behaviours.post import ReplyAddress
from callboard.spec.program.activities import RetryPolicy
from callboard.spec.values.codec import Payload


class CommandKey(Fact, frozen=True):
    """Tells whether code that is run again asks for the same thing."""

    kind: str
    target: str
    digest: int


class TimeLimit(Fact, frozen=True):
    seconds: float
    kind: Literal["pause", "silence", "deadline"]
    """A silence is the timeout of a wait for an event. A deadline is for somebody else."""
    place: str = ""
    """In the code, to tell a repeating timer by."""


class StartCall(Fact, frozen=True, tag="call"):
    work: Work
    policy: RetryPolicy


class RefuseChild(Fact, frozen=True, tag="refuse_child"):
    name: str
    chosen_id: str | None
    failure: Failure


class StopChild(Fact, frozen=True, tag="stop_child"):
    command: int


class QueueCall(Fact, frozen=True, tag="queue"):
    start: Start


class SendEvent(Fact, frozen=True, tag="send"):
    to: str
    topic: str
    event_type: str
    data: Payload
    start: Start | None = None
    """For a run to start under that id, unless one is running."""


class SendRequest(Fact, frozen=True, tag="request"):
    to: str
    topic: str
    event_type: str
    data: Payload


class SendReply(Fact, frozen=True, tag="reply"):
    address: ReplyAddress
    data: Payload
    metadata: Payload


Order = StartCall | RefuseChild | StopChild | QueueCall | SendEvent | SendRequest | SendReply | Relabel


class Issue(Fact, frozen=True, tag="issue"):
    key: CommandKey
    tick: int
    order: Order | None
    limit: TimeLimit | None


class GiveUp(Fact, frozen=True, tag="give_up"):
    command: int


class Void(Fact, frozen=True, tag="void"):
    """The command no longer counts as made."""

    command: int


class Patch(Fact, frozen=True, tag="patch"):
    name: str
    applies: bool


Action = Issue | GiveUp | Void | Patch
