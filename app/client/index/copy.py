"""A client's copy of the index of runs, kept up to date by reading only the pages that are new.

A row that a later one has replaced is struck out of its page, and a page with no row left is dropped.
"""

import asyncio
from collections import Counter
from itertools import compress, count
from typing import Any

from callboard.actors.runtime.protocol.records import LIVE_STATES, RunState
from callboard.actors.runtime.storage.run_index import ENDED, LIVE, PACKED, index_pages
from callboard.bus.broker import Damaged, Keyspace
from callboard.bus.store.store import Store
from callboard.client.index.filters import ENDED_STATES
from callboard.client.index.page import Kind, Page

_ROWS_PER_PAUSE = 4000
_ROWS_PER_SETTLING = 50_000
"""Of a partition. It bounds the memory for the comparison, and for the rows that it will find replaced."""


class Pauses:
    """Lets the node's other work go on during a pass over many rows."""

    def __init__(self) -> None:
        self._rows = 0

    async def after(self, rows: int) -> None:
        self._rows += rows + 1
        if self._rows >= _ROWS_PER_PAUSE:
            self._rows = 0
            await asyncio.sleep(0)


class _Kinds(dict[tuple[Any, ...], Kind | None]):
    """One object for each kind, shared by its pages. An ended run's row in the live list only cancels earlier ones."""

    def __init__(self, states: tuple[RunState, ...]) -> None:
        self._states = states

    def __missing__(self, traits: tuple[Any, ...]) -> Kind | None:
        kind = self[traits] = Kind._make(traits) if traits[0] in self._states else None
        return kind


class IndexCopy:
    """For one caller at a time. A call that is cancelled leaves it sound."""

    def __init__(self, store: Store, partitions: int) -> None:
        self._store = store
        self._partitions = partitions
        self._pages: dict[str, list[Page]] = {}
        self._unsettled: dict[str, list[Page]] = {}
        """By partition, those whose rows have not been compared with the others'."""
        self._unsettled_rows: Counter[str] = Counter()
        self._cursors = {LIVE: 0, ENDED: 0}
        self._fronts: dict[str, list[int | None]] = {}
        self._kinds = {LIVE: _Kinds(LIVE_STATES), ENDED: _Kinds(ENDED_STATES)}

    async def pages(self, *, with_ended: bool) -> list[Page]:
        # A run that ends is added to the ended list first, so in this order it is never missing from both.
        await self._catch_up(LIVE, [LIVE])
        if with_ended:
            await self._catch_up(ENDED, [ENDED, PACKED])
        for partition in list(self._unsettled):
            await self._settle(partition)
        return [page for pages in self._pages.values() for page in pages if with_ended or page.is_live]

    async def _catch_up(self, prefix: str, lists: list[str]) -> None:
        """Pages that were trimmed during a scan may have been rewritten past its end, so that takes another."""
        keys = [f"{name}.{partition}" for name in lists for partition in range(self._partitions)]
        pauses = Pauses()
        while True:
            async for key, item, stored in index_pages(self._store, prefix, self._cursors[prefix]):
                page = Page(item.sequence, stored, self._kinds[prefix], is_live=prefix == LIVE)
                self._pages.setdefault(key, []).append(page)
                partition = _partition_in(key)
                self._unsettled.setdefault(partition, []).append(page)
                self._unsettled_rows[partition] += len(page)
                self._cursors[prefix] = item.sequence
                await pauses.after(len(page))
                if self._unsettled_rows[partition] >= _ROWS_PER_SETTLING:
                    await self._settle(partition)
            fronts = await asyncio.gather(*map(self._front, keys))
            for key, front in zip(keys, fronts, strict=True):
                pages = self._pages.get(key, [])
                if pages and (front is None or pages[0].sequence < front):
                    self._pages[key] = [page for page in pages if front is not None and page.sequence >= front]
            if self._fronts.get(prefix) == fronts:
                return
            self._fronts[prefix] = fronts

    async def _front(self, key: str) -> int | None:
        try:
            item = await self._store.read_next(Keyspace.LEDGER, key, 0)
        except Damaged as damage:
            return damage.sequence
        return None if item is None else item.sequence

    async def _settle(self, partition: str) -> None:
        """Of each run's rows, leave the one with the highest serial. A run's rows are all in one partition."""
        pages = [page for key, pages in self._pages.items() if _partition_in(key) == partition for page in pages]
        fresh = set(self._unsettled[partition])
        # At one serial, the ended list's row is the one to show, and a copy outlasts the page that it was made of.
        pages.sort(key=lambda page: (not page.is_live, page.sequence))
        seen: set[int] = set()
        repeated: set[int] = set()
        involved, pauses = set(fresh), Pauses()
        for page in sorted(pages, key=fresh.__contains__, reverse=True):
            if shared := seen.intersection(page.hashes):
                repeated |= shared
                involved.add(page)
            if page in fresh:
                seen.update(page.hashes)
            await pauses.after(len(page) // 8)
        best: dict[int, tuple[Page, int]] = {}
        for page in filter(involved.__contains__, pages) if repeated else ():
            for place in compress(count(), map(repeated.__contains__, page.hashes)):
                rival, rivals_place = best.setdefault(page.hashes[place], (page, place))
                if rival is not page and rival.serials[rivals_place] > page.serials[place]:
                    page.strike(place)
                elif rival is not page:
                    rival.strike(rivals_place)
                    best[page.hashes[place]] = page, place
            await pauses.after(len(page))
        for key, held in self._pages.items():
            if _partition_in(key) == partition:
                held[:] = [page for page in held if page.current]
        del self._unsettled[partition], self._unsettled_rows[partition]


def _partition_in(key: str) -> str:
    return key.rpartition(".")[2]
