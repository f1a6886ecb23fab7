"""The index of runs, which `list` reads and retention works through.

Each checkpoint adds a page to two lists in the ledger. The list of ended runs is in the order in which they expire,
and is trimmed from the front. The list of live runs gains a row whenever one changes or ends, and is rewritten when
most of its rows are out of date. Of a run's rows, the one with the highest serial counts.

Runs that trickle in make a page each, and reading a page costs as much as reading dozens of rows. So the live list is
also rewritten when it has many pages, and the ended list's pages are moved, merged, to a packed list in front of it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from msgspec import Raw

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.formats import Unreadable, dump, loader
from callboard.actors.runtime.protocol.partition_records import StorageState
from callboard.actors.runtime.protocol.records import LIVE_STATES, IndexPage, Row, RunRecord, RunState, load_index_page
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.reading import Readable
from callboard.bus.broker import Conflict, Damaged, Item, Keyspace
from callboard.bus.store.store import Store

LIVE, ENDED, PACKED = "live", "ended", "ended.packed"
"""A list's key is one of these, a dot and the partition's number."""

_T = TypeVar("_T")

_PAGE_ROWS = 1000
_SMALLEST_GARBAGE = 2000
_LOOSE_PAGES = 128
_PAGE_COST_IN_ROWS = 100
_PACKS_PER_RETENTION = 100
"""A packed page expires with its last run, so its first is kept too long by at most this part of the time."""

StoredRows = Callable[[], AsyncIterator[Row]]
"""Gives a partition's rows without its index, at a much greater cost."""


class _RowHead(Fact, frozen=True):
    """The first fields of a Row, which are all that a compaction reads."""

    id: str
    serial: int
    state: RunState | None


_load_heads, _load_encoded_rows = loader(IndexPage[_RowHead]), loader(IndexPage[Raw])


def index_pages(
    store: Readable, prefix: str, after: int = 0, on_damage: Callable[[], None] = lambda: None
) -> AsyncIterator[tuple[str, Item, IndexPage[Row]]]:
    return _pages(load_index_page, store, prefix, after, on_damage)


async def _pages(
    load: Callable[[bytes], _T], store: Readable, prefix: str, after: int, on_damage: Callable[[], None]
) -> AsyncIterator[tuple[str, Item, _T]]:
    async for key, item in store.scan(Keyspace.LEDGER, prefix, after, keeps_damaged=True):
        try:
            page = load(item.data)
        except Unreadable as error:
            if item.data:  # Or else the scan has said so.
                store.report_damage(Keyspace.LEDGER, key, error)
            on_damage()
        else:
            yield key, item, page


def row_in(record: RunRecord) -> Row:
    """As of its last snapshot, for a run whose own row is lost."""
    return Row(record.run, record.serial, record.outcome.state if record.outcome else "running", record.about)


def merge_rows(into: dict[str, Row], rows: Iterable[Row]) -> None:
    for row in rows:
        known = into.get(row.id)
        if known is None or known.serial <= row.serial:
            into[row.id] = row


class RunIndex:
    """One partition's. Only its checkpointer writes to it."""

    def __init__(
        self,
        store: Store,
        partition: int,
        journal: Journal,
        state: StorageState,
        keep_finished_sec: float,
        stored_rows: StoredRows | None = None,
    ) -> None:
        self._stored_rows = stored_rows
        self._is_damaged = False
        """Whether the live list has a page that cannot be read."""
        self._store = store
        self._journal = journal
        self._last_pages: dict[str, int] = {}
        self._compacted_through = self._packed_through = 0
        """The pages up to these have been rewritten, though they may not be trimmed yet."""
        self._live, self._ended, self._packed = (f"{name}.{partition}" for name in (LIVE, ENDED, PACKED))
        self._state = state
        self._keep_us = round(keep_finished_sec * 1e6)
        self._next_expiry_us: int | None = 0
        """Not later than the first page of ended runs expires. None if there is none."""
        self._expired_page: tuple[str, int] | None = None
        self._later_page_us: int | None = None

    async def add(self, live: list[Row], ended: list[Row], now_us: int) -> None:
        await self._append(self._ended, ended, now_us)
        await self._append(self._live, live, now_us)
        self._state.ended_pages += bool(ended)
        self._state.live_pages += bool(live)
        if ended and self._next_expiry_us is None:
            self._next_expiry_us = now_us + self._keep_us

    def should_compact(self, *, is_idle: bool) -> bool:
        state = self._state
        if self._is_damaged or state.rows_added > state.rows_compacted + _SMALLEST_GARBAGE:
            return True
        if state.live_pages > _LOOSE_PAGES + state.rows_compacted // _PAGE_COST_IN_ROWS:
            return True
        return is_idle and state.rows_ended > 0 and 4 * state.rows_ended >= state.rows_compacted

    async def live_runs(self) -> set[str]:
        """Some of them may have ended. Raises Deposed, since what such an owner misses has only been trimmed."""
        await self._journal.confirm_checkpoints()
        live = {row.id async for _, _, page in self._live_heads() for row in page.rows if row.state in LIVE_STATES}
        if self._is_damaged and self._stored_rows is not None:
            live |= {row.id async for row in self._stored_rows() if not row.has_ended}
        return live

    def _live_heads(self) -> AsyncIterator[tuple[str, Item, IndexPage[_RowHead]]]:
        return _pages(_load_heads, self._store, self._live, self._compacted_through, self._note_damage)

    def _note_damage(self) -> None:
        self._is_damaged = True

    async def _newest_serials(self) -> tuple[dict[str, int], int]:
        """Of the live list's rows, with the sequence of its last page."""
        newest: dict[str, int] = {}
        last = self._compacted_through
        async for _, item, page in self._live_heads():
            last = item.sequence
            for row in page.rows:
                if row.serial > newest.get(row.id, -1):
                    newest[row.id] = row.serial
            await asyncio.sleep(0)
        return newest, last

    async def _add_stored_rows(self, now_us: int) -> None:
        """In place of a damaged page's. They are no newer than those that are listed, which therefore stay."""
        rows: list[Row] = []
        if self._stored_rows is not None:
            async for row in self._stored_rows():
                rows.append(row)
                if len(rows) == _PAGE_ROWS:
                    await self._append(self._live, rows, now_us)
                    rows = []
        await self._append_page(self._live, dump(IndexPage(now_us, rows)))

    async def compact(self, now_us: int) -> dict[str, int]:
        """Gives the runs that it found to have ended, each with the ledger's sequence at that time."""
        # Twice, a page at a time: the rows of a million runs would not fit in memory.
        (newest, last), kept = await self._newest_serials(), 0
        if was_damaged := self._is_damaged:
            await self._add_stored_rows(now_us)
            newest, last = await self._newest_serials()
        ended: dict[str, int] = {}
        live: list[Raw] = []
        async for _, item, page in self._live_heads():
            for row, encoded in zip(page.rows, _load_encoded_rows(item.data).rows, strict=True):
                if newest.get(row.id) == row.serial:
                    del newest[row.id]
                    if row.state in LIVE_STATES:
                        live.append(encoded.copy())  # Or it would keep its whole page in memory.
                    else:
                        ended[row.id] = item.sequence
            if len(live) >= _PAGE_ROWS:
                await self._append_page(self._live, dump(IndexPage(now_us, live[:_PAGE_ROWS])))
                live, kept = live[_PAGE_ROWS:], kept + _PAGE_ROWS
        # Even if it is empty: a list with no page would take a deposed owner's first.
        await self._append_page(self._live, dump(IndexPage(now_us, live)))
        await self._store.trim_when_safe(Keyspace.LEDGER, self._live, last + 1)
        self._compacted_through = last
        self._state.rows_compacted, self._state.rows_added, self._state.rows_ended = kept + len(live), 0, 0
        self._state.live_pages, self._is_damaged = 0, False
        return {} if was_damaged else ended  # The lost page may have said that one of them was retried.

    @property
    def should_pack(self) -> bool:
        return self._state.ended_pages >= _LOOSE_PAGES and self._expired_page is None

    async def pack(self) -> None:
        """If it is cut short, some runs are in both lists until the next time, which does no harm."""
        rows: dict[str, Row] = {}
        first_us, last_us, last = 0, 0, self._packed_through
        async for _, item, page in index_pages(self._store, self._ended, self._packed_through):
            is_far = abs(page.written_at_us - first_us) > self._keep_us // _PACKS_PER_RETENTION
            if not rows or is_far or len(rows) + len(page.rows) > _PAGE_ROWS:
                await self._append(self._packed, list(rows.values()), last_us)
                rows, first_us, last_us = {}, page.written_at_us, 0
            merge_rows(rows, page.rows)
            last, last_us = item.sequence, max(last_us, page.written_at_us)
        await self._append(self._packed, list(rows.values()), last_us)
        await self._store.trim_when_safe(Keyspace.LEDGER, self._ended, last + 1)
        self._state.ended_pages, self._packed_through = 0, last

    def may_have_expired(self, now_us: int) -> bool:
        """Also if the clock has gone back since that was worked out."""
        return self._next_expiry_us is not None and not now_us < self._next_expiry_us <= now_us + self._keep_us

    async def next_expired(self, now_us: int) -> list[Row]:
        """The runs of the first page, if their time has come. Call again once the journal has them as forgotten."""
        if self._expired_page is not None:
            key, sequence = self._expired_page
            await self._store.trim(Keyspace.LEDGER, key, sequence + 1)
            self._expired_page = None
        for key in (self._packed, self._ended):
            try:
                if (item := await self._store.read_next(Keyspace.LEDGER, key, 0)) is None:
                    continue
                self._expired_page = key, item.sequence
                page = load_index_page(item.data)
            except (Damaged, Unreadable) as error:
                if isinstance(error, Damaged):
                    self._expired_page = key, error.sequence
                self._store.report_damage(
                    Keyspace.LEDGER, key, f"{error}; the ended runs that it listed are kept for ever"
                )
                return []
            self._next_expiry_us = await self._age_from_us(page, now_us) + self._keep_us
            if self._next_expiry_us > now_us:
                self._expired_page = None
                return []
            return page.rows
        self._next_expiry_us = None
        return []

    async def _age_from_us(self, first: IndexPage[Row], now_us: int) -> int:
        """A page from a clock that was ahead would hold up all others. It is at least as old as those behind it."""
        if first.written_at_us <= now_us:
            self._later_page_us = None
            return first.written_at_us
        for key in (self._packed, self._ended):
            if self._later_page_us is None:
                pages = index_pages(self._store, key)
                past = (page.written_at_us async for _, _, page in pages if page.written_at_us <= now_us)
                self._later_page_us = await anext(past, None)
        return min(now_us, self._later_page_us or now_us)

    async def _append(self, key: str, rows: list[Row], now_us: int) -> None:
        remaining = iter(rows)
        while page := list(islice(remaining, _PAGE_ROWS)):
            await self._append_page(key, dump(IndexPage(now_us, page)))

    async def _append_page(self, key: str, page: bytes) -> None:
        """Conditionally: a page that landed late, after a compaction, would list an ended run as running for ever."""
        while True:
            if key not in self._last_pages:
                try:
                    last = await self._store.read_last(Keyspace.LEDGER, key)
                    self._last_pages[key] = 0 if last is None else last.sequence
                except Damaged as damage:
                    self._last_pages[key] = damage.sequence
                await self._journal.confirm_checkpoints()
            with suppress(Conflict):
                self._last_pages[key] = await self._store.append(
                    Keyspace.LEDGER, key, page, after=self._last_pages.pop(key)
                )
                return
