"""A store's room on JetStream.

A client can read its account's limit and its streams', but neither the server's limit nor its disk, and publishers can
use up any room while no node runs. So the store keeps a reserve: filler in the objects stream, which is given up when
the store is found to be full.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from callboard.bus.broker import Conflict, NoAnswer, NoRoom
from callboard.bus.nats.account import read_allowance
from callboard.bus.nats.connection import Listener
from callboard.bus.nats.jetstream_api import JetStreamApi, Reply, StreamInfo
from callboard.bus.nats.streams import (
    closed_events_subjects,
    common_streams,
    events_stream,
    may_be_answered,
    object_stream,
)
from callboard.bus.nats.wire import Message
from callboard.bus.outside import Refusal
from callboard.bus.space import Capacity, Usage

_FIRST_TO_FREEZE = (2, 14)
_UNLIMITED_STREAMS_SEC = 30
"""How long streams that had no limit are left unread."""


class _Names(Reply):
    streams: list[str] | None = None


class JetStreamSpace:
    def __init__(self, api: JetStreamApi, chunk_bytes: int) -> None:
        self._api = api
        self._connection = api.connection
        self._prefix = prefix = api.connection.address.prefix
        self._chunk_bytes = min(chunk_bytes, 512 * 1024)
        self._objects = object_stream(prefix)
        self._reserve = f"{self._objects.subject_prefix}C.reserve"
        # Journals, mail and events are left out: each checkpoint empties them.
        self._streams = [stream.name for stream in common_streams(prefix)]
        self._limited: list[StreamInfo] = []
        self._replicas = 1
        self._read_all_at = 0.0
        self._refusing: Listener | None = None
        self._refusal = b""

    @property
    def can_freeze(self) -> bool:
        return self._connection.client.server_version >= _FIRST_TO_FREEZE

    async def usage(self) -> Usage:
        await self._read_streams()
        account = await read_allowance(self._api, self._replicas)
        limits = {info.config["name"]: (info.state.bytes, info.config["max_bytes"]) for info in self._limited}
        capacities = [Capacity(f"the limit of {name}", most - used, most) for name, (used, most) in limits.items()]
        used_bytes = max(account.used_bytes - await self._reserved_chunks() * self._chunk_bytes, 0)
        if account.max_bytes is not None:
            capacities.append(Capacity("the account's limit", account.max_bytes - used_bytes, account.max_bytes))
        return Usage(used_bytes, capacities, self._objects.name not in limits)

    async def fill_reserve(self, size: int) -> None:
        wanted, held = size // self._chunk_bytes, await self._reserved_chunks()
        if held >= wanted:
            return
        # After a release, half as much again has to fit, or the store would be full again at once.
        proven = wanted if held else wanted + -(-wanted // 2)
        try:
            for number in range(held, proven):
                with suppress(Conflict):
                    await self._api.write(f"{self._reserve}.{number}", bytes(self._chunk_bytes), 0)
            if await self._reserved_chunks() < proven:
                raise NoRoom("the server refused a write for want of room")  # Another writer has released it.
        except NoRoom:
            await self.release_reserve()
            raise
        for number in range(wanted, proven):
            await self._api.purge(self._objects.name, f"{self._reserve}.{number}")

    async def release_reserve(self) -> None:
        await self._api.purge(self._objects.name, f"{self._reserve}.*")

    async def set_events_closed(self, is_closed: bool) -> None:
        stream = events_stream(self._prefix)
        subjects = closed_events_subjects(self._prefix) if is_closed else stream.config["subjects"]
        config = (await self._api.call(f"STREAM.INFO.{stream.name}", {}, StreamInfo)).config
        if config["subjects"] != subjects:
            await self._api.call(f"STREAM.UPDATE.{stream.name}", config | {"subjects": subjects}, Reply)

    async def refuse_events(self, cause: str | None, on_dropped: Callable[[], None]) -> None:
        def refuse(message: Message) -> None:
            if message.reply and may_be_answered(message.reply, self._prefix):
                self._connection.client.publish_now(message.reply, self._refusal)
            else:
                on_dropped()

        if cause is not None:
            self._refusal = Refusal.FULL.because(cause)
            self._refusing = self._refusing or await self._connection.listen(f"{self._prefix}.events.>", refuse)
        elif (listener := self._refusing) is not None:
            self._refusing = None
            await listener.stop()

    async def responsive_stream(self, subject: str) -> str | None:
        if self._connection.denial is not None:  # A write that is denied goes unanswered too.
            return None
        with suppress(NoAnswer):
            for name in (await self._api.call("STREAM.NAMES", {"subject": subject}, _Names)).streams or ():
                await self._api.read_from_leader(name, {"last_by_subj": subject})
                return name
        return None

    async def _read_streams(self) -> None:
        is_due = time.monotonic() >= self._read_all_at
        names = self._streams if is_due else [info.config["name"] for info in self._limited]
        found = await asyncio.gather(*(self._api.call(f"STREAM.INFO.{name}", {}, StreamInfo) for name in names))
        self._limited = [info for info in found if info.config["max_bytes"] > 0]
        if is_due:
            self._read_all_at = time.monotonic() + _UNLIMITED_STREAMS_SEC
            self._replicas = found[0].config["num_replicas"]

    async def _reserved_chunks(self) -> int:
        return len(await self._api.subjects(self._objects.name, f"{self._reserve}.*"))
