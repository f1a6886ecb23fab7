"""A partition's work behind its journal, one job at a time: checkpoints, distant timers, retention, the index."""

import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from callboard.actors.runtime.driver.checkpoint import Checkpoint, Checkpointer
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.protocol.records import ClientCall, Delivery, Forgotten
from callboard.actors.runtime.protocol.settings import Pace
from callboard.actors.runtime.storage.run_index import RunIndex

Job = Coroutine[Any, Any, None]


class Housekeeper:
    def __init__(
        self,
        partition: Partition,
        checkpointer: Checkpointer,
        index: RunIndex,
        pace: Pace,
        compacting: set[int],
        after_checkpoint: Callable[[Checkpoint], Awaitable[None]],
    ) -> None:
        self.checkpointer = checkpointer
        self._partition = partition
        self._index = index
        self._pace = pace
        self._compacting = compacting
        """The node's partitions that are at it: one at most, for the memory that it takes."""
        self._after_checkpoint = after_checkpoint
        self._is_urgent = False
        """Timers or expired runs were fetched, and the next lot must wait until these are put away."""
        self._active_at = time.monotonic()

    def next_job(self, now_us: int, *, may_prune: bool) -> Job | None:
        """Call only while no record is on its way, and no other job is running."""
        partition, checkpointer, index = self._partition, self.checkpointer, self._index
        if partition.flushes and not partition.fold.is_unsaved:
            partition.flushed(partition.take_flushes())
        if partition.is_forgetting:
            if not checkpointer.is_due and not partition.flushes:
                return None
        elif self._is_urgent:
            partition.fold.is_unsaved = True
        if checkpointer.is_due or partition.flushes or self._is_urgent:
            if missing := checkpointer.missing_runs():
                partition.wanted.update(dict.fromkeys(missing))
                return None
            self._is_urgent, self._active_at = self._is_urgent and partition.is_forgetting, time.monotonic()
            return self._checkpoint(
                checkpointer.capture(now_us, files_all=bool(partition.flushes)), partition.take_flushes()
            )
        if (fetch_us := checkpointer.buckets.next_fetch_us) is not None and fetch_us <= now_us:
            self._is_urgent = True
            return checkpointer.buckets.fetch(now_us, partition.dispatcher.slots)
        if not may_prune:
            return None
        is_idle = time.monotonic() - self._active_at > self._pace.interval_sec
        if not self._compacting and index.should_compact(is_idle=is_idle):
            return self._compact(now_us)
        if index.should_pack:
            return index.pack()
        # A run that was forgotten before its end is in the list of live runs would stay there for good.
        if index.next_expiry_us is not None and index.next_expiry_us <= now_us and not checkpointer.has_inherited_runs:
            return self._expire(now_us)
        return None

    async def finish(self, now_us: int) -> None:
        """Snapshot every run that has changed. If that cannot be done at once, the journal still has it all."""
        checkpointer = self.checkpointer
        if (self._partition.fold.is_unsaved or self._is_urgent) and not checkpointer.missing_runs():
            await self._checkpoint(checkpointer.capture(now_us, is_last=True), [])

    async def _checkpoint(self, checkpoint: Checkpoint, flushes: list[ClientCall]) -> None:
        await self.checkpointer.write(checkpoint)
        self._partition.flushed(flushes)
        await self._after_checkpoint(checkpoint)

    async def _compact(self, now_us: int) -> None:
        """The buckets gain a timer no more often than the index gains a row, so they are due together."""
        if self._compacting:
            return
        self._compacting.add(self._partition.index)
        try:
            if await self.checkpointer.buckets.weed(await self._index.compact(now_us)):
                self._is_urgent = True
        finally:
            self._compacting.clear()

    async def _expire(self, now_us: int) -> None:
        for row in await self._index.next_expired(now_us):
            self._is_urgent = True
            self._partition.forget(Delivery(row.id, Forgotten(row.serial)))
