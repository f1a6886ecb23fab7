"""Whether a store needs the late trims of `store/late_trims.py`.

From 2.12 only a stream's leader checks a conditional write. Before that each replica checks it again, so a single old
server in a cluster is enough to need them, and a server that is away may be an old one. They are therefore left out
only while every server that holds a replica has lately said that it is new enough.
"""

import asyncio
import re
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Struct, field

from callboard.bus.address import ServerAddress
from callboard.bus.broker import NoAnswer
from callboard.bus.nats.account import ACCOUNT_STATISTICS
from callboard.bus.nats.connection import Connection
from callboard.bus.nats.jetstream_api import JetStreamApi, Reply
from callboard.bus.nats.wire import Message
from callboard.spec.errors import CallboardError

DELAY_SEC = 600
_FIRST_SAFE_SERIES = (2, 12)
_ASK_EVERY_SEC = 60
_ANSWERS_SEC = 2


class _Peer(Struct):
    name: str


class _Group(Struct):
    leader: str = ""
    replicas: list[_Peer] = []


class _Stream(Struct):
    cluster: _Group = field(default_factory=_Group)


class _Streams(Reply):
    total: int = 0
    streams: list[_Stream] | None = None
    missing: list[str] | None = None


class _Server(Struct):
    name: str
    ver: str


class _Statistics(Struct):
    server: _Server


def trim_delay_sec(api: JetStreamApi, stream: str) -> float:
    """For the store that has this stream. With replicas it is long until the servers have answered."""
    if stream in api.unreplicated_streams:
        return 0
    if api.connection.client.server_version < _FIRST_SAFE_SERIES:
        return DELAY_SEC
    if api not in _checks:
        _checks[api] = _Check(api.connection.address)
    return 0 if _checks[api].has_passed() else DELAY_SEC


async def has_only_safe_replicas(connection: Connection) -> bool:
    unheard = await _holders(JetStreamApi(connection))
    if not unheard:
        return False
    all_heard = asyncio.Event()

    def take(message: Message) -> None:
        with suppress(msgspec.DecodeError):
            server = msgspec.json.decode(message.data, type=_Statistics).server
            if tuple(map(int, re.findall(r"\d+", server.ver))) >= _FIRST_SAFE_SERIES:
                unheard.discard(server.name)
            if not unheard:
                all_heard.set()

    async with connection.asking_all(*ACCOUNT_STATISTICS, take):
        with suppress(TimeoutError):
            await asyncio.wait_for(all_heard.wait(), _ANSWERS_SEC)
    return all_heard.is_set()


async def _holders(api: JetStreamApi) -> set[str]:
    """The servers that hold the store's streams, or none if some cannot be told. A lack of a leader counts as ''."""
    query = {"subject": f"{api.connection.address.prefix}.>"}
    groups: list[_Group] = []
    while True:
        page = await api.call("STREAM.LIST", {**query, "offset": len(groups)}, _Streams)
        if page.missing or not page.streams:
            return set()
        groups += [stream.cluster for stream in page.streams]
        if len(groups) >= page.total:
            return {name for group in groups for name in (group.leader, *(peer.name for peer in group.replicas))}


class _Check:
    def __init__(self, address: ServerAddress) -> None:
        self._address = address
        self._ask_at = self._holds_until = 0.0
        self._asking: asyncio.Task[None] | None = None
        self._is_denied = False

    def has_passed(self) -> bool:
        now = time.monotonic()
        if now >= self._ask_at and not self._is_denied and (self._asking is None or self._asking.done()):
            self._ask_at = now + _ASK_EVERY_SEC
            self._asking = asyncio.create_task(self._ask())
        return now < self._holds_until

    async def _ask(self) -> None:
        """On a connection of its own, since the user need not be allowed to ask, and a denial marks a connection."""
        is_safe = False
        with suppress(CallboardError, NoAnswer):
            connection = await Connection.open(self._address)
            try:
                is_safe = await has_only_safe_replicas(connection)
            finally:
                self._is_denied = connection.denial is not None
                await connection.close()
        self._holds_until = time.monotonic() + 2 * _ASK_EVERY_SEC if is_safe else 0.0


_checks: WeakKeyDictionary[JetStreamApi, _Check] = WeakKeyDictionary()
