"""Distant timers, kept in the store so that a run that sleeps for a year takes no memory.

A bucket is about a sixteenth as wide as it is far away. When its time nears, its timers come back to the partition,
and those that are still distant go to narrower buckets. So there are never more than a few hundred.

A filed timer is not withdrawn when its run moves it or ends. Now and then the buckets are weeded instead. A run that
puts its timer off files no new one until the old one has woken it.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from itertools import islice

from callboard.actors.runtime.protocol.formats import Unreadable, dump
from callboard.actors.runtime.protocol.partition_records import TimerPage, load_timer_page
from callboard.actors.runtime.storage.reading import Confirm, not_an_owner
from callboard.bus.broker import Damaged, Item, Keyspace
from callboard.bus.store.store import Store

TIMERS = "timers"
_LEAD_US = 30 * 10**6
_PAGE_TIMERS = 5000
_TIMERS_PER_FETCH = 20_000
_MARK = dump(TimerPage({}))


class TimerBuckets:
    """Only the checkpointer uses this, so filing and fetching never overlap."""

    def __init__(self, store: Store, partition: int, buckets: dict[int, int], confirm: Confirm = not_an_owner) -> None:
        """`buckets` is saved with the partition's state, and kept up to date here."""
        self._store = store
        self._partition = partition
        self._buckets = buckets
        self._confirm = confirm
        self._read: dict[int, int] = {}

    @property
    def next_fetch_us(self) -> int | None:
        buckets = self._buckets
        return min(buckets) - _LEAD_US if buckets else None

    async def file(self, start_us: int, timers: dict[str, int]) -> None:
        remaining = iter(timers.items())
        while page := dict(islice(remaining, _PAGE_TIMERS)):
            await self._store.append(Keyspace.LEDGER, self._key(start_us), dump(TimerPage(page)))

    async def fetch(self, now_us: int, live_runs: Callable[[], Awaitable[set[str]]]) -> dict[str, int]:
        """Some of the timers whose time is near, each run's earliest.

        A page that is lost might have named any run, so all are woken in its place, and each says when it is due.
        """
        fetched: dict[str, int] = {}
        lost: dict[str, Exception] = {}
        while len(fetched) < _TIMERS_PER_FETCH and (fetch_us := self.next_fetch_us) is not None and fetch_us <= now_us:
            start_us = fetch_us + _LEAD_US
            sequence, timers, is_last = await self._next_page(start_us)
            if isinstance(timers, Exception):
                lost[self._key(start_us)], timers = timers, {}
            for run_id, due_us in timers.items():
                fetched[run_id] = min(due_us, fetched.get(run_id, due_us))
            self._buckets[start_us] = self._read[start_us] = sequence
            if is_last:
                del self._buckets[start_us]
        if lost:
            await self._confirm()
            fetched |= dict.fromkeys(await live_runs(), now_us)
        for key, error in lost.items():
            self._store.report_damage(Keyspace.LEDGER, key, f"{error}; each run is asked for its timers")
        return fetched

    async def _next_page(self, start_us: int) -> tuple[int, dict[str, int] | Exception, bool]:
        """Its sequence, its timers or why they are lost, and whether it is the mark that ends the bucket."""
        after = self._buckets[start_us]
        try:
            found = await self._store.read_next_or_mark(Keyspace.LEDGER, self._key(start_us), after, _MARK)
        except Damaged as error:
            return error.sequence, error, False
        # A bucket is saved only once its first page is stored, so a mark cannot be the first item.
        at_a_mark: dict[str, int] | Exception = {} if after else Unreadable("its pages are missing")
        if not isinstance(found, Item):
            return found, at_a_mark, True
        try:
            return found.sequence, at_a_mark if found.data == _MARK else load_timer_page(found.data).timers, False
        except Unreadable as error:
            return found.sequence, error, False

    async def weed(self, ended: dict[str, int]) -> bool:
        """Keep each run's earliest timer, unless it was filed before the run's sequence in `ended`.

        True if there is now something to trim.
        """
        earliest: dict[str, int] = {}
        last_pages: dict[int, int] = {}
        filed = 0
        try:  # Twice, a page at a time, so that only one mapping has all the runs.
            async for start_us, sequence, timers in self._pages():
                last_pages[start_us], filed = sequence, filed + (len(timers) or 1)
                for run_id, due_us in self._current(start_us, sequence, timers, ended):
                    if due_us < earliest.get(run_id, due_us + 1):
                        earliest[run_id] = due_us
            if filed == len(earliest):
                return bool(self._read)
            refiled = await self._refile(earliest, ended)
        except Unreadable:
            return False  # Trimming it would hide the loss from `fetch`.
        for start_us, sequence in last_pages.items():
            self._buckets[start_us] = self._read[start_us] = sequence
            if start_us not in refiled:
                del self._buckets[start_us]
        return True

    async def _refile(self, earliest: dict[str, int], ended: dict[str, int]) -> Collection[int]:
        """Gives the buckets that those timers are in."""
        kept = defaultdict[int, dict[str, int]](dict)
        async for start_us, sequence, timers in self._pages():
            for run_id, due_us in self._current(start_us, sequence, timers, ended):
                if earliest.get(run_id) == due_us:
                    kept[start_us][run_id] = earliest.pop(run_id)
            if len(kept.get(start_us, ())) >= _PAGE_TIMERS:
                await self.file(start_us, kept[start_us])
                kept[start_us] = {}
        if earliest:
            raise Unreadable("a page has gone since it was read")
        for bucket in kept.items():
            await self.file(*bucket)
        return kept.keys()

    async def _pages(self) -> AsyncIterator[tuple[int, int, dict[str, int]]]:
        """Each with its bucket's start and its sequence."""
        async for key, item in self._store.scan(Keyspace.LEDGER, f"{TIMERS}.{self._partition}", keeps_damaged=True):
            yield int(key.rpartition(".")[2]), item.sequence, load_timer_page(item.data).timers

    def _current(
        self, start_us: int, sequence: int, timers: dict[str, int], ended: dict[str, int]
    ) -> list[tuple[str, int]]:
        if sequence <= self._buckets.get(start_us, sequence):  # It has been read, or a crash has left it behind.
            return []
        return [timer for timer in timers.items() if sequence > ended.get(timer[0], 0)]

    async def trim(self) -> None:
        """Once the state that no longer needs those pages is saved, which a deposed owner cannot do."""
        while self._read:
            start_us, sequence = self._read.popitem()
            await self._store.trim(Keyspace.LEDGER, self._key(start_us), sequence + 1)

    def _key(self, start_us: int) -> str:
        return f"{TIMERS}.{self._partition}.{start_us}"
