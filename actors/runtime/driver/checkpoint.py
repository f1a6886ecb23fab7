"""Says when a checkpoint is due, and writes it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from callboard.actors.runtime.partition.capture import Checkpoint, RunWrite
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.protocol.records import StorageState
from callboard.actors.runtime.protocol.settings import Pace
from callboard.actors.runtime.run.slot import Filing
from callboard.actors.runtime.storage.dead_letters import DeadLetterStore
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.run_directory import OWN_KEY
from callboard.actors.runtime.storage.run_index import RunIndex
from callboard.actors.runtime.storage.run_store import RunStore
from callboard.actors.runtime.storage.timer_buckets import TimerBuckets
from callboard.bus.store.store import Store

_WRITES_AT_ONCE = 2
"""The server makes them one by one anyway, and the loads of runs queue behind them."""
_HEAVY_BACKLOG = 4


class Checkpointer:
    def __init__(
        self,
        store: Store,
        partition: Partition,
        storage: StorageState,
        journal: Journal,
        run_store: RunStore,
        pack_store: PackStore,
        index: RunIndex,
        buckets: TimerBuckets,
        pace: Pace,
    ) -> None:
        self._dead_letters = DeadLetterStore(store)
        self._partition = partition
        self._storage = storage
        self._journal = journal
        self._run_store = run_store
        self._pack_store = pack_store
        self._index = index
        self._buckets = buckets
        self._pace = pace
        self._last_at = time.monotonic()
        self._stretch = 1.0
        """Each checkpoint writes the partition's state whole, so they are rarer while that is large."""

    @property
    def backlog(self) -> float:
        """1 when a checkpoint is due."""
        pace = self._pace
        most_bytes = min(pace.journal_bytes * self._stretch, pace.most_journal_bytes)
        by_runs = self._partition.unfiled_runs / pace.runs / self._stretch
        return max(self._journal.bytes_since_checkpoint / most_bytes, by_runs)

    @property
    def is_far_behind(self) -> bool:
        """Runs that are not filed cannot leave memory, so their number has a bound of its own."""
        most_runs = max(self._pace.resident_runs, self._pace.runs) * self._stretch
        return self.backlog > _HEAVY_BACKLOG or self._partition.unfiled_runs > most_runs

    @property
    def is_due(self) -> bool:
        has_waited = time.monotonic() - self._last_at >= self._pace.interval_sec * self._stretch
        return self._partition.is_unsaved and (has_waited or self.backlog >= 1)

    def capture(self, now_us: int, *, is_last: bool = False) -> Checkpoint | None:
        """As `Partition.capture`."""
        self._storage.journal_sequence = self._journal.sequence
        if self._pack_store.must_be_saved:
            self._storage.directory_position = None
        if (checkpoint := self._partition.capture(now_us, self._storage, is_last=is_last)) is not None:
            self._last_at, self._stretch = time.monotonic(), max(1.0, len(checkpoint.state) / self._pace.journal_bytes)
            self._journal.bytes_since_checkpoint = 0
        return checkpoint

    async def write(self, checkpoint: Checkpoint) -> None:
        jobs: list[Callable[[], Awaitable[object]]] = [
            partial(self._index.add, checkpoint.live_rows, checkpoint.ended_rows, checkpoint.now_us),
            partial(self._pack, [write for write in checkpoint.run_writes if write.packed]),
            *(partial(self._save, write, checkpoint) for write in checkpoint.run_writes if not write.packed),
            *(partial(self._buckets.file, *bucket) for bucket in checkpoint.distant_timers.items()),
            partial(self._dead_letters.file, checkpoint.dead_letters),
        ]
        remaining = (job() for job in jobs)
        await asyncio.gather(*(work_through(remaining) for _ in range(min(_WRITES_AT_ONCE, len(jobs)))))
        if checkpoint.position:
            await self._pack_store.save(checkpoint.position)
        await self._journal.save_state(checkpoint.state)
        await self._journal.trim(checkpoint.journal_sequence, checkpoint.mail_cursor)
        await self._buckets.trim()
        await self._pack_store.trim()
        self._partition.checkpoint_saved(checkpoint)

    async def _pack(self, writes: list[RunWrite]) -> None:
        await self._pack_store.pack((write.run, write.packed) for write in writes if write.packed)
        for write in writes:
            self._partition.run_filed(write, Filing(packed=write.record))

    async def _save(self, write: RunWrite, checkpoint: Checkpoint) -> None:
        run_id, place = write.run, None if write.forgets else OWN_KEY
        if write.forgets:
            filing = await self._run_store.forget(run_id, write.filing)
        else:
            filing = await self._run_store.save(
                run_id, write.filing, write.tail, write.encoded_tail, write.record, checkpoint.now_us
            )
        if checkpoint.is_first or self._pack_store.place_of(run_id) != place:
            self._pack_store.note(run_id, place)
        self._partition.run_filed(write, filing)


async def work_through(writes: Iterator[Awaitable[object]]) -> None:
    """Several of these on one generator make that many writes at once."""
    for write in writes:
        await write
