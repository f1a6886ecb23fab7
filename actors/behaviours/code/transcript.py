"""All that a function or a handler has asked for and been given, so that it can be brought back to where it was.

A log serves for that only while the code stays the same and nothing is to go otherwise. A transcript names each command
by what it asks for, so it also serves mended code (a retry) and new code (an entity's handler).

Commands are numbered from 0. A *tick* is the number of times that code has been resumed or has stopped, which places
an arrival exactly between two stretches of code.
"""

from struct import pack

from msgspec import msgpack

from callboard.actors.behaviours.calls import Call
from callboard.actors.behaviours.code.actions import CommandKey, Patch, TimeLimit, Void
from callboard.actors.behaviours.mailbox import Letter
from callboard.actors.behaviours.messages import Fact, Failure
from callboard.actors.behaviours.timers import Timer
from callboard.spec.values.codec import Payload

WOKEN, CANCELLED = -1, -2
"""They stand for a command in arrivals that belong to none: another turn, and the cancelling of the run."""

_ARRAY_32 = 0xDD


class Taken(Fact, frozen=True, tag="taken"):
    letter: Letter


Result = Payload | Failure | Taken | None
"""None if the command's time has run out."""


class Operation(Fact, frozen=True):
    """A command whose result has yet to come."""

    key: CommandKey
    since_us: int
    number: int
    """Of its call or its mail. 0 if it has only a time limit."""
    limit: TimeLimit | None
    timer: Timer | None


class Issued(Fact, frozen=True, tag="issued"):
    key: CommandKey


class Named(Fact, frozen=True, tag="named"):
    command: int
    child_id: str


class Arrived(Fact, frozen=True, tag="arrived"):
    command: int
    result: Result
    tick: int
    now_us: int
    last_letter: int


class CutOff(Fact, frozen=True, tag="cut_off"):
    """An operation that the run's end gave up, or a child that failed. A retry takes it up again."""

    command: int
    operation: Operation
    call: Call | None


class Stopped(Fact, frozen=True, tag="stopped"):
    """The run ended, and could be retried."""

    causes: tuple[int, ...] = ()
    """The commands whose errors ended it."""
    unseen: tuple[int, ...] = ()
    """Those that had failed without the code's hearing of it."""
    withdraws_cancel: bool = False


Record = Issued | Named | Arrived | CutOff | Stopped | Void | Patch

_encode_into = msgpack.Encoder().encode_into
_decode = msgpack.Decoder(list[Record]).decode


class Transcript:
    """Kept encoded, as it is seldom read."""

    __slots__ = ("data", "length", "most_bytes")

    def __init__(self, most_bytes: float, data: bytes = b"", length: int = 0) -> None:
        self.data: bytearray | None = bytearray(data)
        """None once it has outgrown its room."""
        self.length = length
        self.most_bytes = most_bytes

    def add(self, record: Record) -> None:
        self.length += 1
        if (data := self.data) is not None:
            _encode_into(record, data, -1)
            if len(data) > self.most_bytes:
                self.data = None

    def records(self) -> list[Record]:
        assert self.data is not None
        return _decode(pack(">BI", _ARRAY_32, self.length) + self.data)
