"""JetStream's requests and their answers, with a bound on how many are under way."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from callboard.bus.broker import Conflict, Item, NoAnswer, NoRoom
from callboard.bus.nats.connection import Connection, NoResponders

STREAM_NOT_FOUND = 10059
INSUFFICIENT_RESOURCES = 10023
_MESSAGE_NOT_FOUND = 10037
_WRONG_LAST_SEQUENCE = 10071
# The account's limit; the server's; the stream's own, or a failure of its disk.
_OUT_OF_ROOM = (10002, INSUFFICIENT_RESOURCES, 10077)

# The answers to this many reads of the largest items stay below the 64 MiB at which a server cuts a client off.
_CONCURRENT_REQUESTS = 48
# This many writes, each with its fsync, end within the timeout on a slow disk too.
_CONCURRENT_WRITES = 256


class Failure(Struct, gc=False):
    code: int = 0
    err_code: int = 0
    description: str = ""


class Reply(Struct):
    error: Failure | None = None


class Declined(NoAnswer):
    """JetStream answered with an error: it has no leader yet, say."""

    def __init__(self, subject: str, failure: Failure) -> None:
        super().__init__(f"JetStream declined {subject}: {failure.description}")
        self.failure = failure


@contextmanager
def ignoring(err_code: int) -> Iterator[None]:
    """As `suppress`, for one of JetStream's errors."""
    try:
        yield
    except Declined as declined:
        if declined.failure.err_code != err_code:
            raise


class _Ack(Reply):
    seq: int = 0
    duplicate: bool = False


class Stored(Struct, gc=False):
    subject: str
    seq: int
    data: bytes = b""
    time: str = ""
    """In RFC 3339. Only a leader's answer gives it."""


class _MessageReply(Reply):
    message: Stored | None = None


class StreamState(Struct):
    messages: int = 0
    bytes: int = 0
    first_seq: int = 0
    last_seq: int = 0
    last_ts: str = "0001-01-01T00:00:00Z"
    subjects: dict[str, int] = {}


class _Group(Struct):
    leader: str = ""
    replicas: list[object] = []


class StreamInfo(Reply):
    cluster: _Group | None = None
    config: dict[str, Any] = msgspec.field(default_factory=dict)
    created: str = ""
    total: int = 0
    state: StreamState = msgspec.field(default_factory=StreamState)


_Reply = TypeVar("_Reply", bound=Reply)
_encode = msgspec.json.Encoder().encode


def _decode(subject: str, data: bytes, form: type[_Reply]) -> _Reply:
    try:
        return msgspec.json.decode(data, type=form)
    except msgspec.DecodeError:
        raise NoAnswer(f"the answer on {subject} is not JetStream's: {data[:80]!r}") from None


class JetStreamApi:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.prefix = connection.address.api_prefix
        self.unreplicated_streams: set[str] = set()
        """Only these are read by direct get, which is cheaper but lets a lagging replica answer."""
        self.consumers_given_up = 0
        """How many in a row were not made quickly."""
        self._request_slots = asyncio.Semaphore(_CONCURRENT_REQUESTS)
        self._write_slots = asyncio.Semaphore(_CONCURRENT_WRITES)

    async def call(self, operation: str, body: dict[str, Any], form: type[_Reply]) -> _Reply:
        reply = await self._ask(operation, body, form)
        if reply.error:
            raise Declined(operation, reply.error)
        return reply

    async def write(self, subject: str, data: bytes, after: int | None = None) -> int:
        # No Nats-Msg-Id: with one, some replicated servers acknowledge the repeat of a write that they refused.
        headers = None if after is None else {"Nats-Expected-Last-Subject-Sequence": str(after)}
        try:
            async with self._write_slots:
                message = await self.connection.request(subject, data, headers, at_once=True)
        except NoAnswer as cause:
            cause.subject = subject
            raise
        ack = _decode(subject, message.data, _Ack)
        if ack.error is None and ack.seq:
            return ack.seq
        if ack.error is None:
            raise NoAnswer(f"the write to {subject} was acknowledged without a sequence")
        if ack.error.err_code == _WRONG_LAST_SEQUENCE:
            raise Conflict(f"the last item of {subject} is not {after}")
        if ack.error.err_code in _OUT_OF_ROOM:
            raise NoRoom(f"the server refused a write ({ack.error.description})")
        # That includes 10164, "another conditional write is in flight". It may be our own, and a retry will tell.
        raise Declined(subject, ack.error)

    async def publish(self, subject: str, data: bytes, headers: dict[str, str]) -> bool:
        """False if the stream took it for a repeat."""
        ack = _decode(subject, (await self.connection.request(subject, data, headers)).data, _Ack)
        if ack.error is not None:
            raise Declined(subject, ack.error)
        return not ack.duplicate

    async def read_last(self, stream: str, subject: str) -> Item | None:
        found = await self.read(stream, {"last_by_subj": subject})
        return Item(found.seq, found.data) if found else None

    async def read_next(self, stream: str, subject: str, after: int) -> Item | None:
        found = await self.read(stream, {"seq": after + 1, "next_by_subj": subject})
        return Item(found.seq, found.data) if found else None

    async def last_sequence(self, stream: str) -> int:
        return (await self.info_from_leader(stream)).state.last_seq

    async def info_from_leader(self, stream: str, **query: object) -> StreamInfo:
        """A replica that knows of no leader answers too, as it does just after a split. It may be far behind."""
        info = await self.call(f"STREAM.INFO.{stream}", query, StreamInfo)
        if info.cluster is not None and info.cluster.replicas and not info.cluster.leader:
            raise NoAnswer(f"the stream {stream} has no leader")
        return info

    async def subjects(self, stream: str, pattern: str) -> list[str]:
        found: list[str] = []
        while True:  # The server gives 100,000 at a time.
            info = await self.info_from_leader(stream, subjects_filter=pattern, offset=len(found))
            found += info.state.subjects
            if not info.state.subjects or len(found) >= info.total:
                return found

    async def purge(self, stream: str, subject: str, before: int | None = None) -> None:
        """Always by subject. Otherwise a 2.10 server truncates the file that holds the remaining messages and writes
        it anew, with no fsync, and a crash at that moment loses them.

        If a cursor depends on the stream's sequence, leave its newest message: the server deletes an empty stream's
        last file before it makes the next, and after a crash in between it numbers from 1 again.
        """
        if before is not None and before <= 1:  # The server takes 0 and 1 to mean everything.
            return
        request = {"filter": subject} if before is None else {"filter": subject, "seq": before}
        try:
            await self.call(f"STREAM.PURGE.{stream}", request, Reply)
        except NoAnswer as cause:
            cause.subject = subject
            raise

    async def read(self, stream: str, query: dict[str, Any]) -> Stored | None:
        if stream in self.unreplicated_streams:
            try:
                async with self._request_slots:
                    message = await self.connection.request(f"{self.prefix}.DIRECT.GET.{stream}", _encode(query))
            except NoResponders:
                pass  # Direct get is turned off when a stream gains replicas.
            else:
                headers = message.headers or {}
                if "Nats-Sequence" in headers:
                    return Stored(headers["Nats-Subject"], int(headers["Nats-Sequence"]), message.data)
                if message.status == "404":
                    return None
        return await self.read_from_leader(stream, query)

    async def read_from_leader(self, stream: str, query: dict[str, Any]) -> Stored | None:
        operation = f"STREAM.MSG.GET.{stream}"
        reply = await self._ask(operation, query, _MessageReply)
        if reply.message:
            return reply.message
        if reply.error and reply.error.err_code == _MESSAGE_NOT_FOUND:
            return None
        raise Declined(operation, reply.error or Failure(description="no message in the answer"))

    async def _ask(self, operation: str, body: dict[str, Any], form: type[_Reply]) -> _Reply:
        async with self._request_slots:
            message = await self.connection.request(f"{self.prefix}.{operation}", _encode(body))
        return _decode(operation, message.data, form)
