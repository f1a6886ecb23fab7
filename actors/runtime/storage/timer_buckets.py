"""Distant timers, kept in the store so that a run that sleeps for a year takes no memory.

A bucket is about a sixteenth as wide as it is far away. When its time nears, its timers come back to the partition,
and those that are still distant go to narrower buckets. So there are never more than a few hundred.

A filed timer is not withdrawn when its run moves it or ends. Now and then the buckets are weeded instead. A run that
puts its timer off files no new one until the old one has woken it.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice

from callboard.actors.runtime.protocol.formats import Unreadable, dump
from callboard.actors.runtime.protocol.records import TimerPage, load_timer_page
from callboard.actors.runtime.storage.reading import Confirm, not_an_owner
from callboard.bus.broker import Damaged, Keyspace
from callboard.bus.store.store import Store

TIMERS = "timers"
_LEAD_US = 30 * 10**6
_PAGE_TIMERS = 5000
_TIMERS_PER_FETCH = 20_000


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
            sequence, timers = await self._next_page(start_us)
            if isinstance(timers, Exception):
                lost[self._key(start_us)], timers = timers, {}
            if not sequence:
                del self._buckets[start_us]
                continue
            for run_id, due_us in timers.items():
                fetched[run_id] = min(due_us, fetched.get(run_id, due_us))
            self._buckets[start_us] = self._read[start_us] = sequence
        if lost:
            await self._confirm()
            fetched |= dict.fromkeys(await live_runs(), now_us)
        for key, error in lost.items():
            self._store.report_damage(Keyspace.LEDGER, key, f"{error}; each run is asked for its timers")
        return fetched

    async def _next_page(self, start_us: int) -> tuple[int, dict[str, int] | Exception]:
        """Its sequence, which is 0 if there is none, and its timers or why they are lost."""
        key, after, sequence = self._key(start_us), self._buckets[start_us], 0
        try:
            if (item := await self._store.read_next(Keyspace.LEDGER, key, after)) is not None:
                sequence = item.sequence
                return sequence, load_timer_page(item.data).timers
            if not after:  # A bucket is saved only once its first page is stored.
                raise Unreadable("its pages are missing")
        except (Damaged, Unreadable) as error:
            return error.sequence if isinstance(error, Damaged) else sequence, error
        return 0, {}

    async def weed(self, ended: dict[str, int]) -> bool:
        """Keep each run's earliest timer, unless it was filed before the run's sequence in `ended`.

        True if there is now something to trim.
        """
        buckets = self._buckets
        kept = defaultdict[int, dict[str, int]](dict)
        last_pages: dict[int, int] = {}
        filed: Counter[int] = Counter()
        async for key, item in self._store.scan(Keyspace.LEDGER, f"{TIMERS}.{self._partition}", keeps_damaged=True):
            try:
                start_us, timers = int(key.rpartition(".")[2]), load_timer_page(item.data).timers
            except Unreadable:
                return False  # Trimming it would hide the loss from `fetch`.
            last_pages[start_us] = item.sequence
            filed[start_us] += len(timers)
            if item.sequence > buckets.get(start_us, item.sequence):  # Or else a crash has left the page behind.
                bucket = kept[start_us]
                for run_id, due_us in timers.items():
                    if item.sequence > ended.get(run_id, 0) and due_us < bucket.get(run_id, due_us + 1):
                        bucket[run_id] = due_us
        _keep_earliest(kept.values())
        for start_us in last_pages:
            if len(timers := kept.pop(start_us, {})) < filed[start_us]:
                await self.file(start_us, timers)
                buckets[start_us] = self._read[start_us] = last_pages[start_us]
                if not timers:
                    del buckets[start_us]
        return bool(self._read)

    async def trim(self) -> None:
        """Once the state that no longer needs those pages is saved, which a deposed owner cannot do."""
        while self._read:
            start_us, sequence = self._read.popitem()
            await self._store.trim(Keyspace.LEDGER, self._key(start_us), sequence + 1)

    def _key(self, start_us: int) -> str:
        return f"{TIMERS}.{self._partition}.{start_us}"


def _keep_earliest(buckets: Iterable[dict[str, int]]) -> None:
    """Of a run's timers in several buckets."""
    bucket_of: dict[str, dict[str, int]] = {}
    for bucket in buckets:
        for run_id in bucket.keys() & bucket_of.keys():
            later = bucket if bucket_of[run_id][run_id] <= bucket[run_id] else bucket_of[run_id]
            del later[run_id]
        bucket_of |= dict.fromkeys(bucket, bucket)
