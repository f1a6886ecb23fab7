"""Says when a checkpoint is due, and writes it."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from callboard.actors.runtime.partition.capture import Checkpoint
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.settings import Pace
from callboard.actors.runtime.storage.dead_letters import DeadLetterStore
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.run_index import RunIndex
from callboard.actors.runtime.storage.run_store import RunStore
from callboard.actors.runtime.storage.run_writer import several_at_once
from callboard.actors.runtime.storage.timer_buckets import TimerBuckets
from callboard.bus.store.store import Store

_HEAVY_BACKLOG = 4
_MOST_UNFILED = 2.5
"""Times the runs that make a checkpoint due."""


class Checkpointer:
    def __init__(
        self,
        store: Store,
        partition: Partition,
        journal: Journal,
        run_store: RunStore,
        index: RunIndex,
        buckets: TimerBuckets,
        pace: Pace,
    ) -> None:
        self._dead_letters = DeadLetterStore(store)
        self._partition = partition
        self._storage = run_store.state
        self._journal = journal
        self._run_store = run_store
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
        most_runs = _MOST_UNFILED * self._pace.runs * self._stretch
        return self.backlog > _HEAVY_BACKLOG or self._partition.unfiled_runs > most_runs

    @property
    def is_due(self) -> bool:
        has_waited = time.monotonic() - self._last_at >= self._pace.interval_sec * self._stretch
        return self._run_store.is_unsaved or (self._partition.is_unsaved and (has_waited or self.backlog >= 1))

    def capture(self, now_us: int, *, is_last: bool = False) -> Checkpoint | None:
        """As `Partition.capture`."""
        self._storage.journal_sequence = self._journal.sequence
        if (checkpoint := self._partition.capture(now_us, self._storage, is_last=is_last)) is not None:
            self._last_at, self._stretch = time.monotonic(), max(1.0, len(checkpoint.state) / self._pace.journal_bytes)
            self._journal.bytes_since_checkpoint = 0
        return checkpoint

    async def write(self, checkpoint: Checkpoint) -> None:
        jobs: list[Callable[[], Awaitable[object]]] = [
            partial(self._file_runs, checkpoint),
            partial(self._index.add, checkpoint.live_rows, checkpoint.ended_rows, checkpoint.now_us),
            *(partial(self._buckets.file, *bucket) for bucket in checkpoint.distant_timers.items()),
            partial(self._dead_letters.file, checkpoint.dead_letters),
        ]
        await several_at_once(job() for job in jobs)
        await self._journal.save_state(dump(self._storage.within(checkpoint.state)))
        await self._journal.trim(checkpoint.journal_sequence, checkpoint.mail_cursor)
        await self._buckets.trim()
        await self._run_store.trim()
        self._partition.checkpoint_saved(checkpoint)

    async def _file_runs(self, checkpoint: Checkpoint) -> None:
        await self._run_store.file(checkpoint.run_writes, checkpoint.now_us)
        self._partition.runs_filed(checkpoint)
        await self._run_store.save_directory()
