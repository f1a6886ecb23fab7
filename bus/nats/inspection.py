"""What a client can find out about its server, by asking things that change nothing."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from callboard.bus.address import ServerAddress
from callboard.bus.broker import NoAnswer
from callboard.bus.nats.account import ACCOUNT_STATISTICS, Usage
from callboard.bus.nats.calls import Calls
from callboard.bus.nats.connection import Connection
from callboard.bus.nats.jetstream_api import STREAM_NOT_FOUND, JetStreamApi, Reply
from callboard.bus.nats.permissions import USER_INFO, UserInfo, denied
from callboard.bus.nats.quotas import Quota
from callboard.bus.nats.reserving import read_quota
from callboard.bus.nats.streams import Stream, common_streams, events_stream, fault_in, partition_streams
from callboard.bus.nats.wire import Message
from callboard.spec.errors import Refused

ANSWER_SEC = 5
DISCOVERY_SEC = 0.5

_Reply = TypeVar("_Reply", bound=Reply)


class Peer(Struct):
    name: str
    current: bool = False


class _Group(Struct):
    name: str = ""
    replicas: list[Peer] = []


class _State(Struct):
    bytes: int = 0


class StreamReport(Reply):
    config: dict[str, Any] = {}
    state: _State = field(default_factory=_State)
    cluster: _Group = field(default_factory=_Group)
    ts: datetime | None = None


class _Server(Struct):
    name: str
    time: datetime
    cluster: str = ""
    jetstream: bool = False


class _Settings(Struct):
    max_storage: int = 0
    sync_always: bool = False


class _ServerData(Struct):
    config: _Settings | None = None
    storage: int = 0


class ServerReport(Struct):
    server: _Server
    data: _ServerData = field(default_factory=_ServerData)


class ServerFacts(Struct):
    version: tuple[int, int, int]
    max_payload: int
    denied: list[str] | None = None
    """None if the server would not say what the user may do."""
    usage: Usage | None = None
    jetstream_fault: str | None = None
    streams: dict[str, StreamReport] = {}
    missing_streams: list[str] = []
    stream_faults: list[str] = []
    partitions: int = 0
    """Of the store, or else of the one that a node would make."""
    quota: Quota | None = None
    """None if none of the account's limits bears on the making of streams, or if they cannot be read."""
    quota_fault: str | None = None
    servers: list[ServerReport] = []
    """Those with JetStream that answered. Only the system account is told their settings."""
    clock_offsets_sec: list[float] = []
    """How far each server's clock is, at the least, ahead of ours."""


async def inspect_server(address: ServerAddress, partitions_if_new: Callable[[int], int]) -> ServerFacts:
    """Raises `Unavailable` or `Refused` if it cannot connect. `partitions_if_new` is given the number of replicas."""
    connection = await Connection.open(address)
    try:
        return await _Inspector(connection).run(partitions_if_new)
    finally:
        await connection.close()


class _Inspector:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._calls = Calls(connection)
        self._api_prefix = JetStreamApi(connection).prefix
        prefix = connection.address.prefix
        self._streams = [*common_streams(prefix), *partition_streams(prefix, 0), events_stream(prefix)]
        self._found = ServerFacts(connection.client.server_version, connection.client.max_payload)

    async def run(self, partitions_if_new: Callable[[int], int]) -> ServerFacts:
        found = self._found
        await self._read_permissions()
        try:
            found.usage = await self._ask("INFO", Usage)
        except NoAnswer as cause:
            found.jetstream_fault = str(cause)
        else:
            await asyncio.gather(*map(self._look_at, self._streams))
            await self._look_at_other_partitions()
            await self._read_quota(found.usage, partitions_if_new)
        # Any account may ask for its own statistics, and so learn which servers there are and their clocks.
        with_settings, without = await asyncio.gather(
            self._discover("$SYS.REQ.SERVER.PING.JSZ", b""), self._discover(*ACCOUNT_STATISTICS)
        )
        found.servers = [report for report in with_settings or without if report.server.jetstream]
        return found

    async def _read_permissions(self) -> None:
        with suppress(OSError, msgspec.DecodeError):
            async with asyncio.timeout(ANSWER_SEC):
                message = await self._calls.request(USER_INFO, b"", {})
            if message is not None:
                permissions = msgspec.json.decode(message.data, type=UserInfo).data.permissions
                prefix = self._connection.address.prefix
                self._found.denied = denied(permissions, prefix, self._api_prefix, self._streams)

    async def _read_quota(self, usage: Usage, partitions_if_new: Callable[[int], int]) -> None:
        found = self._found
        replicas = min((int(tier[1:]) for tier in usage.tiers if tier[1:].isdigit()), default=1)
        found.partitions = found.partitions or partitions_if_new(replicas)
        try:
            found.quota = await read_quota(JetStreamApi(self._connection), found.partitions, replicas)
        except (NoAnswer, Refused) as cause:
            found.quota_fault = str(cause)

    async def _ask(self, operation: str, form: type[_Reply]) -> _Reply:
        try:
            async with asyncio.timeout(ANSWER_SEC):
                message = await self._calls.request(f"{self._api_prefix}.{operation}", b"", {})
            if message is None:
                raise NoAnswer("it is not enabled, or has another domain")
            reply = msgspec.json.decode(message.data, type=form)
        except (OSError, msgspec.DecodeError) as error:
            raise NoAnswer(str(error) or "it did not answer in time") from None
        if reply.error and reply.error.err_code != STREAM_NOT_FOUND:
            raise NoAnswer(reply.error.description)
        return reply

    async def _look_at(self, stream: Stream) -> None:
        found, asked_at = self._found, datetime.now(UTC)
        try:
            report = await self._ask(f"STREAM.INFO.{stream.name}", StreamReport)
        except NoAnswer as cause:
            found.stream_faults.append(f"{stream.name} cannot be read: {cause}")
            return
        if report.error:
            found.missing_streams.append(stream.name)
            return
        found.streams[stream.name] = report
        if fault := fault_in(report.config, stream):
            found.stream_faults.append(f"{stream.name} {fault}")
        if report.ts:
            self._note_clock(asked_at, report.ts)

    async def _look_at_other_partitions(self) -> None:
        """Up to the first that has no stream at all."""
        found = self._found
        for partition in count(1):
            streams, known = partition_streams(self._connection.address.prefix, partition), len(found.streams)
            await asyncio.gather(*map(self._look_at, streams))
            if len(found.streams) == known:
                names = {stream.name for stream in streams}
                found.missing_streams = [name for name in found.missing_streams if name not in names]
                first = partition_streams(self._connection.address.prefix, 0)
                found.partitions = partition if any(stream.name in found.streams for stream in first) else 0
                return

    async def _discover(self, subject: str, question: bytes) -> list[ServerReport]:
        """Each server answers for itself, and nothing tells how many will."""
        reports: list[ServerReport] = []
        asked_at = datetime.now(UTC)

        def take(message: Message) -> None:
            with suppress(msgspec.DecodeError):
                reports.append(msgspec.json.decode(message.data, type=ServerReport))
                self._note_clock(asked_at, reports[-1].server.time)

        with suppress(NoAnswer):
            async with self._connection.asking_all(subject, question, take):
                await asyncio.sleep(DISCOVERY_SEC)
        return reports

    def _note_clock(self, asked_at: datetime, theirs: datetime) -> None:
        nearest = min(max(theirs, asked_at), datetime.now(UTC))
        self._found.clock_offsets_sec.append((theirs - nearest).total_seconds())
