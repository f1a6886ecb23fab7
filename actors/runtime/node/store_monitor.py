"""Watches a node's store: says why it stands still, and turns new work away while there is still room to mend it.

Any node may find the store full. Only the one that owns the first partition finds that it no longer is, since that
takes writing the reserve again, and two nodes that tried at once would each find the other's bytes in the way.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from msgspec import structs

from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.trouble import (
    ENQUIRY_ADDRESS,
    SHORTAGE_KEY,
    Trouble,
    TroubleReport,
    TroubleWatch,
    stored_shortage,
)
from callboard.bus.broker import Keyspace, NoAnswer, NoRoom
from callboard.bus.space import OwnServer, Space, Usage
from callboard.bus.store.store import Stall, Store

LOOK_SEC = 1.0
STALLED_SEC = 2.0
FROZEN_SEC = 6.5
"""Longer than a request's timeout, so a write that a change of leader swallowed has been made again by then."""

_MIB = 1024 * 1024
_POLL_SEC = 0.1
_SMALLEST_RESERVE, _LARGEST_RESERVE = 4 * _MIB, 64 * _MIB
_PROBE_SEC = 10.0
"""How often a full store that has not shrunk is tried, in case its limit has been raised."""
_LOOK_PATIENCE_SEC = 10.0
_EXHAUSTED_DISK_BYTES = _MIB

_MAKE_ROOM = "make room or raise the limit, shorten --keep-finished, or purge dead letters"
_RESTART = "make room on that server's disk, and restart the server"
_OWN_RESTART = "make room on the data folder's disk, and Callboard restarts its server"

_log = logging.getLogger("callboard")


class StoreMonitor:
    def __init__(self, store: Store, space: Space, own_server: OwnServer | None) -> None:
        self.watch = TroubleWatch(store)
        self.is_in_charge: Callable[[], bool] = lambda: False
        self.events_dropped = 0
        """Published with no reply subject while the store was full."""
        self._store = store
        self._space = space
        self._own_server = own_server
        self._blockage: Trouble | None = None
        self._logged: Trouble | None = None
        self._answers_reads_since: float | None = None
        self._disk_ran_out = False
        self._last_failure: tuple[float, int, str] | None = None
        """When the reserve last failed to fit, the store's size then, and the cause."""
        self._is_asked = False
        self._looking = asyncio.Lock()
        self._headroom_bytes = 0
        self._declared_at_bytes = math.inf

    @property
    def trouble(self) -> Trouble | None:
        """This node's own, or else the store's."""
        return self._blockage or self.watch.shortage

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await asyncio.gather(self.watch.listen(), self._store.listen(ENQUIRY_ADDRESS, self._hear_enquiry))
        # Apart, so that a look at the store's room, which may hang on a write, cannot hide why it hangs.
        tasks = [asyncio.create_task(self._keep_reporting()), asyncio.create_task(self._keep_room())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    # Why it stands still

    def _hear_enquiry(self, _: bytes) -> None:
        self._is_asked = True

    async def _keep_reporting(self) -> None:
        while True:
            self._blockage = await self._diagnose(self._store.oldest_stall)
            await self._restart_if_need_be()
            self._log_change()
            if (trouble := self.trouble) is not None and (trouble is self._blockage or self.is_in_charge()):
                await self.watch.report(trouble)
            await _wait(lambda: self._is_asked)
            self._is_asked = False

    async def _diagnose(self, stall: Stall | None) -> Trouble | None:
        now, stream = asyncio.get_running_loop().time(), None
        if stall is not None and stall.cause.subject and self._space.can_freeze and type(stall.cause) is not NoRoom:
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SEC):
                    stream = await self._space.responsive_stream(stall.cause.subject)
        self._answers_reads_since = None if stream is None else self._answers_reads_since or now
        if stall is None or now - stall.since < STALLED_SEC:
            return None
        if now - (self._answers_reads_since or now) >= FROZEN_SEC:
            cause = f"the stream {stream} answers reads but takes no writes, as it does after a write error"
            return Trouble("frozen", cause, _RESTART if self._own_server is None else _OWN_RESTART)
        remedy = _MAKE_ROOM if isinstance(stall.cause, NoRoom) else "`callboard doctor` checks the server"
        return Trouble("stalled", f"the node waits for its store: {stall.cause}", remedy)

    async def _restart_if_need_be(self) -> None:
        """Also if the disk was full and no write of ours has failed: a publisher's may have."""
        if self._own_server is None or not self._space.can_freeze:
            return
        if self._own_server.disk().free_bytes < _EXHAUSTED_DISK_BYTES:
            self._disk_ran_out = True
        elif self._disk_ran_out or (self._blockage is not None and self._blockage.kind == "frozen"):
            _log.warning("restarting the local NATS server, whose streams take no writes after a write error")
            await self._own_server.restart()
            self._disk_ran_out, self._answers_reads_since = False, None

    def _log_change(self) -> None:
        trouble, logged = self.trouble, self._logged
        if trouble is None and logged is not None:
            _log.warning("the store works again")
        elif trouble is not None and (logged is None or logged.kind != trouble.kind):
            _log.error("%s", trouble)
        self._logged = trouble

    # Its room

    async def look(self) -> None:
        with suppress(NoAnswer, TimeoutError):
            async with self._looking, asyncio.timeout(_LOOK_PATIENCE_SEC):
                await self._look()

    async def _keep_room(self) -> None:
        while True:
            circumstances, appended_bytes = self._circumstances(), self._store.appended_bytes
            await self.look()
            await _wait(partial(self._must_look, circumstances, appended_bytes))

    def _circumstances(self) -> object:
        return self._store.oldest_refusal, self.watch.shortage, self.is_in_charge()

    def _must_look(self, circumstances: object, appended_bytes: int) -> bool:
        grown_bytes = self._store.appended_bytes - appended_bytes
        return self._circumstances() != circumstances or grown_bytes > max(_MIB, self._headroom_bytes // 8)

    async def _look(self) -> None:
        watch, is_in_charge, usage = self.watch, self.is_in_charge(), await self._space.usage()
        has_reserve = usage.is_shared and self._own_server is None
        if not is_in_charge:
            await watch.refresh_if_stale()
        cause = self._lack_of_room(usage, has_reserve)
        if cause is not None:
            await self._declare(cause, usage)  # First, so that new work does not take the room that the reserve leaves.
            if has_reserve:
                await self._space.release_reserve()
        elif has_reserve and is_in_charge and (cause := await self._fill_reserve(usage)) is not None:
            await self._declare(cause, usage)
        shortage = None if cause is None else watch.shortage
        await self._tend_events(shortage, is_in_charge)
        if (shortage is not None or is_in_charge) and await stored_shortage(self._store) != shortage:
            # One try only: the server may have no room even for this.
            await self._store.append_once(Keyspace.META, SHORTAGE_KEY, dump(TroubleReport(shortage)))
        if is_in_charge and shortage is None and watch.shortage is not None:
            await watch.report(None)

    async def _declare(self, cause: str, usage: Usage) -> None:
        if (shortage := self.watch.shortage) is None:
            shortage = Trouble("full", f"the store is full, and takes no new starts or events: {cause}", _MAKE_ROOM)
        elif not (self.is_in_charge() and usage.used_bytes < self._declared_at_bytes - _MIB):
            return
        self._declared_at_bytes = usage.used_bytes
        await self.watch.report(structs.replace(shortage, shrank_at_us=time.time_ns() // 1000))

    def _lack_of_room(self, usage: Usage, has_reserve: bool) -> str | None:
        # Without a reserve, a refusal that passes quickly was a journal's, which the next checkpoint empties.
        refusal, patience_sec = self._store.oldest_refusal, 0 if has_reserve else STALLED_SEC
        if refusal is not None and asyncio.get_running_loop().time() - refusal.since >= patience_sec:
            return str(refusal.cause)
        capacities = usage.capacities + ([self._own_server.disk()] if self._own_server else [])
        headrooms = [capacity.free_bytes - capacity.margin_bytes for capacity in capacities]
        self._headroom_bytes = min([*headrooms, usage.used_bytes] if has_reserve else headrooms, default=0)
        # A quarter more to end a shortage than to begin one, so that it does not come and go with each checkpoint.
        factor = 1 if self.watch.shortage is None else 1.25
        return next((str(each) for each in capacities if each.free_bytes < each.margin_bytes * factor), None)

    async def _fill_reserve(self, usage: Usage) -> str | None:
        """Gives the cause if it does not fit."""
        largest = min([_LARGEST_RESERVE, *(capacity.margin_bytes // 2 for capacity in usage.capacities)])
        size = min(max(usage.used_bytes // 3, _SMALLEST_RESERVE), largest)
        if self._last_failure is not None and self.watch.shortage is not None:
            failed_at, used_then, cause = self._last_failure
            if time.monotonic() - failed_at < _PROBE_SEC and usage.used_bytes > used_then - size // 4:
                return cause
        try:
            await self._space.fill_reserve(size)
        except NoRoom as refusal:
            self._last_failure = time.monotonic(), usage.used_bytes, str(refusal)
            return str(refusal)
        return None

    async def _tend_events(self, shortage: Trouble | None, is_in_charge: bool) -> None:
        """Never both the stream and the refusal: a publisher might be told no of an event that was stored."""
        if shortage is None or not is_in_charge:
            await self._space.refuse_events(None, self.count_dropped)
        if is_in_charge:
            await self._space.set_events_closed(shortage is not None)
            if shortage is not None:
                await self._space.refuse_events(str(shortage), self.count_dropped)

    def count_dropped(self, cause: str = "the store is full") -> None:
        if not self.events_dropped:
            _log.error("an event that asked for no acknowledgement was refused: %s", cause)
        self.events_dropped += 1


async def _wait(is_due: Callable[[], bool]) -> None:
    for _ in range(round(LOOK_SEC / _POLL_SEC)):
        await asyncio.sleep(_POLL_SEC)
        if is_due():
            return
