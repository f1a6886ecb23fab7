"""Reads a key and all keys below it as one list, a page at a time. Nothing is held open between pages."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable

from callboard.bus.broker import FEW_ITEMS, Item

PAGE_ITEMS = 8192

Page = list[tuple[str, Item]]
ReadPage = Callable[[bool, int, int, int], Awaitable[Page]]
"""`Broker.read_page`, given its keyspace and key."""


class _Source:
    def __init__(self, read_page: ReadPage, below: bool, after: int, end: int) -> None:
        self.waiting: deque[tuple[str, Item]] = deque()
        self._read_page = read_page
        self._below = below
        self._cursor = after
        self._end = end
        self._count = 0

    async def fill(self) -> None:
        if self.waiting or self._cursor >= self._end:
            return
        # Only a full first page suggests that there are many. A short one is most likely all there is.
        most = PAGE_ITEMS if self._count >= FEW_ITEMS else FEW_ITEMS
        page = await self._read_page(self._below, self._cursor, self._end, most)
        self._count += len(page)
        self._cursor = page[-1][1].sequence if page else self._end
        self.waiting.extend(page)


async def merged_pages(read_page: ReadPage, after: int, end: int) -> AsyncIterator[Page]:
    own, below = _Source(read_page, False, after, end), _Source(read_page, True, after, end)
    while True:
        for outcome in await asyncio.gather(own.fill(), below.fill(), return_exceptions=True):
            if outcome is not None:
                raise outcome
        sources = [source.waiting for source in (own, below) if source.waiting]
        if not sources:
            return
        # Past the end of either page, the other may have gaps that the next page will fill.
        known_through = min(waiting[-1][1].sequence for waiting in sources)
        page = []
        for waiting in sources:
            while waiting and waiting[0][1].sequence <= known_through:
                page.append(waiting.popleft())
        yield sorted(page, key=lambda entry: entry[1].sequence)
