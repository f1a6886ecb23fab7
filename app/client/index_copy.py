"""A client's copy of the index of runs, kept up to date by reading only the pages that are new.

Pages stay encoded, at a fifth of the size of their rows. Beside each is a summary, which answers a count and says
whether a query need decode the page at all. A row that a later one has replaced is struck out of its page's summary.
"""

import asyncio
from array import array
from collections import Counter
from itertools import compress
from typing import NamedTuple

from callboard.actors.runtime.protocol.records import LIVE_STATES, Row, RunState, load_index_page
from callboard.actors.runtime.storage.run_index import ENDED, LIVE, PACKED, index_pages
from callboard.bus.broker import Damaged, Item, Keyspace
from callboard.bus.store.store import Store

MINUTE_US = 60 * 10**6
_ROWS_PER_PAUSE = 4000


class Kind(NamedTuple):
    """What rows are counted by."""

    state: RunState
    workflow: str | None
    version: str | None
    machine_state: str | None
    asks: tuple[str, ...]


class Pauses:
    """Lets the node's other work go on during a pass over many rows."""

    def __init__(self) -> None:
        self._rows = 0

    async def after(self, rows: int) -> None:
        self._rows += rows + 1
        if self._rows >= _ROWS_PER_PAUSE:
            self._rows = 0
            await asyncio.sleep(0)


class Page:
    __slots__ = (
        *(
            "_minutes",
            "_oldest_waits",
            "data",
            "hashes",
            "is_live",
            "kinds",
            "latest_start_us",
            "sequence",
            "serials",
            "tally",
        ),
        "written_at_us",
    )

    def __init__(self, key: str, item: Item, written_at_us: int, rows: list[Row], known: "_Kinds") -> None:
        self.sequence, self.data, self.written_at_us = item.sequence, item.data, written_at_us
        self.is_live = key.startswith(LIVE)
        self.hashes = array("q", [hash(row.id) for row in rows])
        self.serials = array("q", [row.serial for row in rows])
        traits = [
            (row.state, about.workflow or "", about.version, row.machine_state, row.asks)
            if (about := row.about)
            else (row.state, None, None, row.machine_state, row.asks)
            for row in rows
        ]
        self.kinds = list(map(known.__getitem__, traits))
        """None for a row that is struck out, or was never to be shown."""
        self.tally = Counter(filter(None, self.kinds))
        self.latest_start_us = max([row.about.started_at_us for row in rows if row.about], default=0)
        self._minutes: Counter[tuple[int, str]] | None = None
        self._oldest_waits: dict[str | None, int] | None = None

    def rows(self, kinds: set[Kind]) -> list[Row]:
        return list(compress(load_index_page(self.data).rows, map(kinds.__contains__, self.kinds)))

    def minutes(self) -> Counter[tuple[int, str]]:
        """How many runs `started` in each minute, and how many ended in each state."""
        if self._minutes is None:
            dated = [(row.about, str(row.state)) for row in self.rows(set(self.tally)) if row.about]
            self._minutes = Counter([(about.started_at_us // MINUTE_US, "started") for about, _ in dated])
            self._minutes.update([(end // MINUTE_US, state) for about, state in dated if (end := about.ended_at_us)])
        return self._minutes

    def oldest_waits(self) -> dict[str | None, int]:
        """By workflow, when the longest wait of its runs began."""
        if self._oldest_waits is None:
            oldest = self._oldest_waits = {}
            for row in self.rows(set(self.tally)):
                if row.about and (since_us := row.waiting_since_us):
                    oldest[row.about.workflow] = min(since_us, oldest.get(row.about.workflow, since_us))
        return self._oldest_waits

    def strike(self, place: int) -> None:
        if (kind := self.kinds[place]) is not None:
            self.kinds[place] = self._minutes = self._oldest_waits = None
            self.tally[kind] -= 1
            if not self.tally[kind]:
                del self.tally[kind]


_Traits = tuple[RunState | None, str | None, str | None, str | None, tuple[str, ...]]


class _Kinds(dict[_Traits, Kind | None]):
    """One object for each kind, shared by its rows."""

    def __init__(self, states: tuple[RunState, ...]) -> None:
        self._states = states

    def __missing__(self, traits: _Traits) -> Kind | None:
        # An ended run's row in the live list only cancels earlier ones. The engine's own runs have no workflow, and
        # are shown only when they need an operator.
        is_shown = traits[0] in self._states and (traits[1] != "" or traits[0] == "parked")
        kind = self[traits] = Kind._make(traits) if is_shown else None
        return kind


class IndexCopy:
    """For one caller at a time. A call that is cancelled leaves it sound."""

    def __init__(self, store: Store, partitions: int) -> None:
        self._store = store
        self._partitions = partitions
        self._pages: dict[str, list[Page]] = {}
        self._unsettled: dict[str, list[Page]] = {}
        """By partition, those whose rows have not been compared with the others'."""
        self._cursors = {LIVE: 0, ENDED: 0}
        self._fronts: dict[str, list[int | None]] = {}
        self._kinds = {
            LIVE: _Kinds(LIVE_STATES),
            ENDED: _Kinds(("completed", "failed", "cancelled", "terminated")),
        }

    async def pages(self, *, with_ended: bool) -> list[Page]:
        # A run that ends is added to the ended list first, so in this order it is never missing from both.
        await self._catch_up(LIVE, [LIVE])
        if with_ended:
            await self._catch_up(ENDED, [ENDED, PACKED])
        for partition in list(self._unsettled):
            await self._settle(partition)
        return [page for pages in self._pages.values() for page in pages if page.tally and (with_ended or page.is_live)]

    async def _catch_up(self, prefix: str, lists: list[str]) -> None:
        """Pages that were trimmed during a scan may have been rewritten past its end, so that takes another."""
        keys = [f"{name}.{partition}" for name in lists for partition in range(self._partitions)]
        pauses = Pauses()
        while True:
            async for key, item, stored in index_pages(self._store, prefix, self._cursors[prefix]):
                page = Page(key, item, stored.written_at_us, stored.rows, self._kinds[prefix])
                self._pages.setdefault(key, []).append(page)
                self._unsettled.setdefault(_partition_in(key), []).append(page)
                self._cursors[prefix] = item.sequence
                await pauses.after(len(stored.rows))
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
        pauses = Pauses()
        for page in sorted(pages, key=fresh.__contains__, reverse=True):
            repeated |= seen.intersection(page.hashes)
            if page in fresh:
                seen.update(page.hashes)
            await pauses.after(len(page.hashes) // 8)
        best: dict[int, tuple[Page, int]] = {}
        for page in pages if repeated else ():
            for place in compress(range(len(page.hashes)), map(repeated.__contains__, page.hashes)):
                rival, rivals_place = best.setdefault(page.hashes[place], (page, place))
                if rival is not page and rival.serials[rivals_place] > page.serials[place]:
                    page.strike(place)
                elif rival is not page:
                    rival.strike(rivals_place)
                    best[page.hashes[place]] = page, place
            await pauses.after(len(page.hashes))
        del self._unsettled[partition]


def _partition_in(key: str) -> str:
    return key.rpartition(".")[2]
