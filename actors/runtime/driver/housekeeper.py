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
_Upkeep = Callable[[int, bool], Job | None]

_LOOK_AGAIN_SEC = 0.1
"""A lone request would take a twentieth longer if each turn looked for something to prune."""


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
        self._upkeep: tuple[_Upkeep, ...] = self._timers_job, self._index_job, self._cleaning_job, self._expiry_job
        self._look_at = 0.0
        self._owed: list[_Upkeep] = []
        """Each gets a go between two checkpoints, even while a checkpoint is always due."""

    @property
    def is_far_behind(self) -> bool:
        return self._checkpointer.is_far_behind

    @property
    def next_fetch_us(self) -> int | None:
        """When distant timers have to be fetched. None if there are none."""
        return self._buckets.next_fetch_us

    def next_job(self, now_us: int, *, may_prune: bool) -> Job | None:
        """Call only while no record is on its way, and no other job is running."""
        partition, checkpointer = self._partition, self._checkpointer
        if partition.is_flush_asked and not partition.is_unsaved:
            partition.checkpoint_skipped()
        is_pressing = partition.is_flush_asked or (self._is_urgent and not partition.is_forgetting)
        is_due = is_pressing or checkpointer.is_due
        if not (is_pressing or partition.is_forgetting):
            may_prune = may_prune and (is_due or time.monotonic() >= self._look_at)
            for upkeep in self._owed if is_due else self._upkeep:
                if (job := upkeep(now_us, may_prune)) is not None:
                    self._owed = [other for other in self._owed if other != upkeep]
                    self._look_at = 0
                    return job
            if may_prune:
                self._look_at = time.monotonic() + _LOOK_AGAIN_SEC
        if not is_due or (checkpoint := checkpointer.capture(now_us)) is None:
            return None
        self._is_urgent, self._active_at = self._is_urgent and partition.is_forgetting, time.monotonic()
        self._owed, self._look_at = list(self._upkeep), 0
        return self._checkpoint(checkpoint)

    def _timers_job(self, now_us: int, _: bool) -> Job | None:
        if (fetch_us := self.next_fetch_us) is None or fetch_us > now_us:
            return None
        self._is_urgent = True
        return self._fetch_timers(now_us)

    def _index_job(self, now_us: int, may_prune: bool) -> Job | None:
        is_idle = time.monotonic() - self._active_at > self._pace.interval_sec
        if may_prune and not self._compacting and self._index.should_compact(is_idle=is_idle):
            return self._compact(now_us)
        return self._index.pack() if may_prune and self._index.should_pack else None

    def _cleaning_job(self, now_us: int, may_prune: bool) -> Job | None:
        return self._cleaner.work(now_us) if may_prune and self._cleaner.has_work(now_us) else None

    def _expiry_job(self, now_us: int, may_prune: bool) -> Job | None:
        # A run that was forgotten before its end is in the list of live runs would stay there for good.
        is_due = self._index.may_have_expired(now_us) and not self._partition.has_inherited_runs
        return self._expire(now_us) if may_prune and is_due else None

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
