"""Finds and counts runs in the index."""

import asyncio
import heapq
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import chain, islice
from operator import itemgetter

from msgspec import Struct

from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.records import Row
from callboard.actors.runtime.protocol.status import RunSummary
from callboard.bus.store.store import Store
from callboard.client.calls import flush
from callboard.client.index.columns import places_in
from callboard.client.index.copy import IndexCopy, Pauses
from callboard.client.index.filters import PageFilter, RunFilter
from callboard.client.index.order import Cursor, Found, in_order
from callboard.client.index.page import MINUTE_US, Kind, Page
from callboard.spec.errors import Refused
from callboard.spec.program.callers import callers_namespace
from callboard.spec.values.moments import as_microseconds

__all__ = ["Census", "Kind", "Listing", "RunFilter", "RunPage", "count_of"]

FORGET_AFTER_SEC = 30.0
"""The copy of the index is dropped when nobody has asked for this long."""

_PAGE_COST_IN_ROWS = 50
"""What filtering a page by its masks costs, in rows that are handled one by one."""


class RunPage(Struct, frozen=True):
    runs: list[RunSummary]
    total: int
    """Of all that pass the filter."""
    offset: int = 0
    """How many of those come before this page."""
    next: str | None = None
    """The `after` for the next page. None on the last."""


class OldestRuns(Struct, frozen=True):
    places: list[Cursor]
    """The oldest first."""
    total: int
    """Of all that pass the filter."""
    has_more: bool


class Census(Struct, frozen=True):
    kinds: Counter[Kind]
    minutes: list[Counter[str]]
    """Oldest first, up to the present one: how many runs `started`, and how many ended in each state."""


def _is_listed(kind: Kind) -> bool:
    return kind.is_listed


def count_of(found: Found) -> int:
    return sum(rows.bit_count() for _, rows in found)


class Listing:
    """With `fresh`, the partitions first write out all that they have done, which costs each a checkpoint. Without
    it an answer may be a few seconds behind, and needs no node: that suits whoever asks again and again."""

    def __init__(self, store: Store, session: Session, clock: Clock) -> None:
        self._store = store
        self._session = session
        self._clock = clock
        self._copy: IndexCopy | None = None
        self._turn = asyncio.Lock()
        self._expiry: asyncio.TimerHandle | None = None

    async def catch_up(self) -> None:
        """Afterwards, what is read without `fresh` shows all that was done before."""
        await flush(self._session)

    async def page(
        self,
        wanted: RunFilter,
        *,
        limit: int | None = None,
        offset: int = 0,
        after: str | RunSummary | None = None,
        fresh: bool = True,
    ) -> RunPage:
        """Newest first. `after` is an earlier page's `next` or last run, and `offset` counts on from there."""
        if min(limit or 0, offset) < 0:
            raise Refused("limit and offset must not be negative")
        cursor = None if after is None else Cursor.parse(after) if isinstance(after, str) else _cursor_at(after)
        found = await self.find(wanted, fresh=fresh)
        total = count_of(found)
        found = _after(cursor, found, newest_first=True)
        passed, runs, pauses = total - count_of(found) + offset, [], Pauses()
        for row in await _newest_rows(found, offset, limit):
            runs.append(RunSummary.of(row))
            await pauses.after(4)
        return RunPage(runs, total, passed, str(_cursor_at(runs[-1])) if runs and passed + len(runs) < total else None)

    async def oldest(
        self, wanted: RunFilter, *, limit: int | None, after: Cursor | None = None, fresh: bool = True
    ) -> OldestRuns:
        found, pauses = await self.find(wanted, fresh=fresh), Pauses()
        later, places = _after(after, found, newest_first=False), []
        for page, place in islice(in_order(later, newest_first=False), limit):
            places.append(Cursor(page.started[place], page.ids[place]))
            await pauses.after(1)
        return OldestRuns(places, count_of(found), len(places) < count_of(later))

    async def last_ended(self, wanted: RunFilter, *, limit: int, fresh: bool = True) -> list[RunSummary]:
        """The latest to end first, whenever they started."""
        latest: list[tuple[int, Page, int]] = []
        for page, rows in sorted(await self.find(wanted, fresh=fresh), key=lambda pair: -pair[0].ended.latest_us):
            if latest and len(latest) == limit and page.ended.latest_us <= latest[-1][0]:
                break
            ends = ((page.ended[place], page, place) for place in places_in(rows & page.ended.present))
            latest = heapq.nlargest(limit, chain(latest, ends), key=itemgetter(0))
        return [RunSummary.of(*page.rows([place])) for _, page, place in latest]

    async def rows(
        self,
        wanted: RunFilter,
        *,
        most: int | None = None,
        fresh: bool = True,
        is_wanted: Callable[[Kind], bool] = _is_listed,
    ) -> tuple[list[Row], int]:
        """The newest that pass, and how many do."""
        found = await self.find(wanted, fresh=fresh, is_wanted=is_wanted)
        return await _newest_rows(found, 0, most), count_of(found)

    async def find(
        self,
        wanted: RunFilter,
        *,
        fresh: bool = True,
        is_wanted: Callable[[Kind], bool] = _is_listed,
        with_ended: bool | None = None,
    ) -> Found:
        """What it gives stays as it is, whatever the runs do afterwards. By default the filter decides `with_ended`."""
        found, pauses, namespace = [], Pauses(), callers_namespace()
        reads_ids = wanted.id is not None or bool(wanted.id_contains)
        async with self._reading(wanted.takes_ended if with_ended is None else with_ended, fresh) as pages:
            page_filter = PageFilter(
                wanted,
                self._clock.now_us(),
                is_wanted if namespace is None else lambda kind: kind.namespace == namespace and is_wanted(kind),
            )
            for page in pages:
                if rows := page_filter.rows_in(page):
                    found.append((page, rows))
                await pauses.after(len(page) // 4 if reads_ids else _PAGE_COST_IN_ROWS)
        return found

    async def census(self, *, minutes: int = 0, with_ended: bool = True, fresh: bool = True) -> Census:
        kinds, namespace = Counter[Kind](), callers_namespace()
        series: list[Counter[str]] = [Counter() for _ in range(minutes)]
        first, pauses = self._clock.now_us() // MINUTE_US - minutes + 1, Pauses()
        async with self._reading(with_ended, fresh) as pages:
            for page in pages:
                for kind, rows in page.listed():
                    if namespace in (None, kind.namespace):
                        kinds[kind] += rows.bit_count()
                if is_recent := minutes and page.written_at_us >= first * MINUTE_US:
                    for (home, minute, what), count in page.minutes().items():
                        if 0 <= minute - first < minutes and namespace in (None, home):
                            series[minute - first][what] += count
                await pauses.after(len(page) if is_recent else _PAGE_COST_IN_ROWS)
        return Census(kinds, series)

    async def oldest_waits(self) -> dict[str | None, float]:
        """By workflow, how many seconds the longest wait of its runs has lasted. It may be a few seconds behind."""
        longest: dict[str | None, float] = {}
        now_us, pauses = self._clock.now_us(), Pauses()
        async with self._reading(with_ended=False, fresh=False) as pages:
            for page in pages:
                for workflow, since_us in page.oldest_waits().items():
                    longest[workflow] = max((now_us - since_us) / 1e6, longest.get(workflow, 0))
                await pauses.after(len(page) // 4)
        return longest

    @asynccontextmanager
    async def _reading(self, with_ended: bool, fresh: bool) -> AsyncIterator[list[Page]]:
        if fresh:
            await flush(self._session)
        async with self._turn:
            copy = self._copy or IndexCopy(self._store, len(self._session.mail_senders))
            try:
                yield await copy.pages(with_ended=with_ended)
            finally:
                if self._expiry is not None:
                    self._expiry.cancel()
                self._copy = copy
                self._expiry = asyncio.get_running_loop().call_later(FORGET_AFTER_SEC, self._forget)

    def _forget(self) -> None:
        self._copy = None


def _after(cursor: Cursor | None, found: Found, *, newest_first: bool) -> Found:
    if cursor is None:
        return found
    return [
        (page, later) for page, rows in found if (later := cursor.rows_after(page, rows, newest_first=newest_first))
    ]


def _cursor_at(run: RunSummary) -> Cursor:
    return Cursor(0 if run.started_at is None else as_microseconds(run.started_at), run.id)


async def _newest_rows(found: Found, offset: int, limit: int | None) -> list[Row]:
    if limit == 0:
        return []
    order, pauses = [], Pauses()
    by_page: dict[Page, list[int]] = defaultdict(list)
    ordered = islice(in_order(found, newest_first=True), None if limit is None else offset + limit)
    for number, (page, place) in enumerate(ordered):
        if number >= offset:
            order.append(page)
            by_page[page].append(place)
        await pauses.after(1)
    rows = {}
    for page, places in by_page.items():
        rows[page] = iter(page.rows(places))
        await pauses.after(2 * len(places))
    return [next(rows[page]) for page in order]
