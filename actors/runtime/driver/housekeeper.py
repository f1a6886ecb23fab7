"""A partition's work behind its journal, one job at a time: checkpoints, distant timers, retention, the index."""

import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from callboard.actors.runtime.driver.checkpoint import Checkpointer
from callboard.actors.runtime.partition.capture import Checkpoint
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.protocol.settings import Pace
from callboard.actors.runtime.storage.cleaner import Cleaner
from callboard.actors.runtime.storage.run_index import RunIndex
from callboard.actors.runtime.storage.timer_buckets import TimerBuckets

Job = Coroutine[Any, Any, None]


class Housekeeper:
    def __init__(
        self,
        partition: Partition,
        checkpointer: Checkpointer,
        index: RunIndex,
        buckets: TimerBuckets,
        cleaner: Cleaner,
        pace: Pace,
        compacting: set[object],
        after_checkpoint: Callable[[Checkpoint], Awaitable[None]],
    ) -> None:
        self._checkpointer = checkpointer
        self._partition = partition
        self._index = index
        self._buckets = buckets
        self._cleaner = cleaner
        self._pace = pace
        self._compacting = compacting
        """The node's partitions that are at it: one at most, for the memory that it takes."""
        self._after_checkpoint = after_checkpoint
        self._is_urgent = False
        """Timers or expired runs were fetched, and the next lot must wait until these are put away."""
        self._active_at = time.monotonic()

    @property
    def is_far_behind(self) -> bool:
        return self._checkpointer.is_far_behind

    @property
    def next_fetch_us(self) -> int | None:
        """When distant timers have to be fetched. None if there are none."""
        return self._buckets.next_fetch_us

    def next_job(self, now_us: int, *, may_prune: bool) -> Job | None:
        """Call only while no record is on its way, and no other job is running."""
        partition, checkpointer, index = self._partition, self._checkpointer, self._index
        if partition.is_flush_asked and not partition.is_unsaved:
            partition.checkpoint_skipped()
        if checkpointer.is_due or partition.is_flush_asked or (self._is_urgent and not partition.is_forgetting):
            if (checkpoint := checkpointer.capture(now_us)) is None:
                return None
            self._is_urgent, self._active_at = self._is_urgent and partition.is_forgetting, time.monotonic()
            return self._checkpoint(checkpoint)
        if partition.is_forgetting:
            return None
        if (fetch_us := self.next_fetch_us) is not None and fetch_us <= now_us:
            self._is_urgent = True
            return self._fetch_timers(now_us)
        if not may_prune:
            return None
        is_idle = time.monotonic() - self._active_at > self._pace.interval_sec
        if not self._compacting and index.should_compact(is_idle=is_idle):
            return self._compact(now_us)
        if index.should_pack:
            return index.pack()
        # A run that was forgotten before its end is in the list of live runs would stay there for good.
        if index.may_have_expired(now_us) and not partition.has_inherited_runs:
            return self._expire(now_us)
        return self._cleaner.work(now_us) if self._cleaner.has_work(now_us) else None

    async def finish(self, now_us: int) -> None:
        """Snapshot every run that has changed. If that cannot be done at once, the journal still has it all."""
        if (self._partition.is_unsaved or self._is_urgent) and (
            last := self._checkpointer.capture(now_us, is_last=True)
        ):
            await self._checkpoint(last)

    async def _checkpoint(self, checkpoint: Checkpoint) -> None:
        await self._checkpointer.write(checkpoint)
        await self._after_checkpoint(checkpoint)

    async def _fetch_timers(self, now_us: int) -> None:
        self._partition.timers_fetched(await self._buckets.fetch(now_us, self._index.live_runs))

    async def _compact(self, now_us: int) -> None:
        """The buckets gain a timer no more often than the index gains a row, so they are due together."""
        if self._compacting:
            return
        self._compacting.add(self)
        try:
            if await self._buckets.weed(await self._index.compact(now_us)):
                self._is_urgent = True
        finally:
            self._compacting.clear()

    async def _expire(self, now_us: int) -> None:
        if rows := await self._index.next_expired(now_us):
            self._is_urgent = True
            self._partition.runs_expired(rows)
