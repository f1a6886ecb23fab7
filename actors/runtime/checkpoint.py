"""Moves what the journal holds to where it belongs, so that the journal can be trimmed and idle runs dropped."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from msgspec import Struct

from callboard.actors.runtime.archive import CHUNK_COST, Archive
from callboard.actors.runtime.formats import dump
from callboard.actors.runtime.journal import Journal
from callboard.actors.runtime.partition import Partition
from callboard.actors.runtime.records import DeadLetter, DeadLetters, Delivery, LogChunk, Parked, RunRecord
from callboard.actors.runtime.run_actor import reason_for
from callboard.actors.runtime.slot import Slot
from callboard.actors.runtime.timer_buckets import TimerBuckets
from callboard.bus.broker import Shelf
from callboard.bus.store import Store

DEAD_LETTERS = "dead-letters"

_WRITES_AT_ONCE = 16
_SMALLEST_SNAPSHOT = 4 * CHUNK_COST


class Pace(Struct, frozen=True):
    """A checkpoint is due when any of the first three is reached."""

    interval_sec: float = 2.0
    journal_bytes: int = 1024 * 1024
    runs: int = 1000
    idle_sec: float = 30.0
    """A run that has had no message for this long leaves memory."""
    residents: int = 4096
    """Per partition. Past this, the runs that were used longest ago leave sooner."""


class _Errand(Struct):
    run_id: str
    tail: LogChunk
    encoded_tail: bytes
    record: RunRecord | None


class Checkpoint(Struct):
    """Everything as it stood at one acknowledged record."""

    errands: list[_Errand]
    distant_timers: dict[int, dict[str, int]]
    dead_letters: list[DeadLetter]
    state: bytes
    journal_sequence: int
    mail_cursor: int


class Checkpointer:
    def __init__(self, store: Store, archive: Archive, journal: Journal, partition: Partition, pace: Pace) -> None:
        self.buckets = TimerBuckets(store, partition.index, partition.fold)
        self._store = store
        self._archive = archive
        self._journal = journal
        self._partition = partition
        self._pace = pace
        self._last_at = time.monotonic()
        self._state_bytes = 0
        self._saved_cursor = partition.fold.state.mail_cursor

    @property
    def backlog(self) -> float:
        """1 when a checkpoint is due. It takes longer with a large state, which each checkpoint writes whole."""
        pace = self._pace
        stretch = max(1.0, self._state_bytes / pace.journal_bytes)
        by_bytes = self._journal.bytes_since_checkpoint / pace.journal_bytes
        return max(by_bytes, len(self._partition.fold.tails) / pace.runs) / stretch

    @property
    def has_anything(self) -> bool:
        return self._journal.bytes_since_checkpoint > 0 or self._partition.fold.state.mail_cursor != self._saved_cursor

    @property
    def is_due(self) -> bool:
        interval_sec = self._pace.interval_sec * max(1.0, self._state_bytes / self._pace.journal_bytes)
        return self.has_anything and (time.monotonic() - self._last_at >= interval_sec or self.backlog >= 1)

    def capture(self, now_us: int, *, is_last: bool = False) -> Checkpoint:
        """Only while no record is on its way: runs in memory must be exactly as the journal has them."""
        partition, fold = self._partition, self._partition.fold
        errands = [self._errand(run_id, tail, is_last) for run_id, tail in fold.tails.items()]
        fold.forget_silent_clients(partition.mail_time_us)
        distant = self.buckets.take_distant(now_us)
        dead_letters, fold.dead_letters = fold.dead_letters, []
        state = dump(fold.state)
        self._last_at, self._state_bytes, self._saved_cursor = time.monotonic(), len(state), fold.state.mail_cursor
        self._journal.bytes_since_checkpoint = 0
        return Checkpoint(errands, distant, dead_letters, state, fold.state.journal_sequence, fold.state.mail_cursor)

    async def write(self, checkpoint: Checkpoint) -> None:
        writes: list[Callable[[], Awaitable[object]]] = [partial(self._save, errand) for errand in checkpoint.errands]
        writes += [partial(self.buckets.file, *bucket) for bucket in checkpoint.distant_timers.items()]
        if checkpoint.dead_letters:
            writes.append(
                partial(self._store.append, Shelf.LEDGER, DEAD_LETTERS, dump(DeadLetters(checkpoint.dead_letters)))
            )
        remaining = iter(writes)
        await asyncio.gather(*(_work_through(remaining) for _ in range(min(_WRITES_AT_ONCE, len(writes)))))
        await self._journal.save_state(checkpoint.state)
        await self._journal.trim(checkpoint.journal_sequence, checkpoint.mail_cursor)
        await self.buckets.trim()

    def drop_idle_runs(self, now_us: int) -> None:
        fold, slots = self._partition.fold, self._partition.residents.slots
        idle_since_us = now_us - round(self._pace.idle_sec * 1e6)
        resting = [slot for slot in slots.values() if slot.id not in fold.tails and slot.id not in fold.state.held]
        resting = [slot for slot in resting if slot.run is None or not slot.run.has_work]
        excess = len(slots) - self._pace.residents
        if excess > 0:
            resting.sort(key=lambda slot: slot.used_at_us)
        for rank, slot in enumerate(resting):
            if rank < excess or slot.used_at_us <= idle_since_us:
                del slots[slot.id]
        self._partition.residents.forget_watchers(fold.state.senders.__contains__)

    def _errand(self, run_id: str, tail: LogChunk, is_last: bool) -> _Errand:
        tail = LogChunk(tail.previous, tail.entries.copy())
        errand = _Errand(run_id, tail, dump(tail), None)
        slot = self._partition.residents.slots.get(run_id)
        if slot is None or slot.parked is not None or slot.broken is not None:
            return errand
        slot.replay_cost += len(errand.encoded_tail) + CHUNK_COST
        outweighs = slot.replay_cost > max(slot.filing.snapshot_bytes, _SMALLEST_SNAPSHOT)
        if is_last or outweighs or slot.outcome is not None or slot.filing.snapshot_bytes == 0:
            try:
                errand.record, slot.replay_cost = slot.record(), 0
            except Exception as error:
                self._partition.prompt(Delivery(run_id, Parked(reason_for(error, run_id))))
        return errand

    async def _save(self, errand: _Errand) -> None:
        fold, slots = self._partition.fold, self._partition.residents.slots
        slot = slots.get(errand.run_id)
        known = None if slot is None else slot.filing
        filing = await self._archive.save(errand.run_id, known, errand.tail, errand.encoded_tail, errand.record)
        fold.tail_filed(errand.run_id, len(errand.tail.entries))
        if slot is not None and slots.get(slot.id) is slot:
            slot.filing = filing
            if self._is_done_with(slot):
                del slots[slot.id]

    def _is_done_with(self, slot: Slot) -> bool:
        """It has ended, or it went to sleep as soon as it started, as most runs that wait for long do."""
        fold = self._partition.fold
        if slot.id in fold.tails or slot.id in fold.state.held or slot.id in fold.state.busy:
            return False
        return slot.parked is None and (
            slot.outcome is not None or (slot.steps == 1 and bool(slot.filing.first_entries))
        )


async def _work_through(writes: Iterator[Callable[[], Awaitable[object]]]) -> None:
    for write in writes:
        await write()
