"""Passes a broker's deliveries on to a store's caller, unframed and in order, fetching large values on the way."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable

from callboard.bus.broker import Damaged, Feed, Item, Subscription
from callboard.bus.store.frames import Pointer, unframe
from callboard.bus.window import Window
from callboard.spec.errors import Unavailable

_log = logging.getLogger("callboard.bus")


class Relay:
    """Small items go straight through, unless they have to wait behind a large one."""

    def __init__(
        self,
        place: str,
        fetch: Callable[[Item, Pointer], Awaitable[bytes | None]],
        receive: Callable[[Item], None],
        on_stop: "Callable[[Relay], None]",
    ) -> None:
        self._place = place
        self._fetch = fetch
        self._receive = receive
        self._on_stop = on_stop
        self._source: Subscription | None = None
        self._waiting: deque[tuple[Item, bytes | Pointer]] = deque()
        self._fetching: asyncio.Task[None] | None = None
        self._stopped = False

    def attach(self, source: Subscription) -> None:
        self._source = source

    def accept(self, item: Item) -> None:
        if self._stopped:
            return
        try:
            content = unframe(item)
        except Damaged as damage:
            content = self._in_place_of(damage)
        if isinstance(content, bytes) and not self._waiting:
            self._hand_over(item, content)
            return
        if not self._waiting:
            self._fetching = asyncio.create_task(self._work_through_waiting())
        self._waiting.append((item, content))

    async def stop(self) -> None:
        self._stopped = True
        self._on_stop(self)
        if self._fetching:
            self._fetching.cancel()
        if source := self._source:
            self._source = None
            await source.stop()

    async def _work_through_waiting(self) -> None:
        while self._waiting:
            item, content = self._waiting[0]
            try:
                data = content if isinstance(content, bytes) else await self._resolve(item, content)
            except Damaged as damage:
                data = self._in_place_of(damage)
            except Unavailable:
                return  # The store has been closed.
            if data is not None:
                self._hand_over(item, data)
            self._waiting.popleft()

    async def _resolve(self, item: Item, pointer: Pointer) -> bytes | None:
        return await self._fetch(item, pointer)

    def _in_place_of(self, damage: Damaged) -> bytes:
        _log.warning("%s: %s", self._place, damage)
        return b""

    def _hand_over(self, item: Item, data: bytes) -> None:
        try:
            self._receive(Item(item.sequence, data, item.stored_at_us))
        except Exception:
            _log.exception("%s: the receiver failed", self._place)


class FeedRelay(Relay):
    """The broker's feed counts only a pointer's few bytes, so the values behind pointers get a window of their own."""

    def __init__(
        self,
        place: str,
        fetch: Callable[[Item, Pointer], Awaitable[bytes | None]],
        receive: Callable[[Item], None],
        on_stop: Callable[[Relay], None],
    ) -> None:
        super().__init__(place, fetch, receive, on_stop)
        self._feed: Feed | None = None
        self._fetched = Window()
        self._room_made = asyncio.Event()

    def attach_feed(self, feed: Feed) -> None:
        self.attach(feed)
        self._feed = feed

    def consumed(self, item: Item) -> None:
        """Make room for more. It counts for all earlier items too."""
        self._fetched.release_through(item.sequence)
        self._room_made.set()
        if self._feed:
            self._feed.consumed(item)

    async def _resolve(self, item: Item, pointer: Pointer) -> bytes | None:
        while self._fetched.is_full:
            self._room_made.clear()
            await self._room_made.wait()
        data = await self._fetch(item, pointer)
        if data is not None:
            self._fetched.hold(item.sequence, len(data))
        return data
