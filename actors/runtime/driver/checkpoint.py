"""Moves what the journal holds to where it belongs, so that the journal can be trimmed and idle runs dropped."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from msgspec import Struct, structs

from callboard.actors.runtime.driver.passivation import PassivatedRuns
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.records import DeadLetter, Delivery, LogChunk, Row, RunRecord, Source
from callboard.actors.runtime.protocol.settings import Pace
from callboard.actors.runtime.run.run_actor import parking_for
from callboard.actors.runtime.run.slot import Filing, Slot
from callboard.actors.runtime.run.slot_states import Broken, Ended, Parked
from callboard.actors.runtime.run.status import row_of
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.run_directory import OWN_KEY
from callboard.actors.runtime.storage.run_index import RunIndex
from callboard.actors.runtime.storage.run_store import CHUNK_COST, RIDING_BYTES, RunStore
from callboard.actors.runtime.storage.timer_buckets import TimerBuckets
from callboard.bus.broker import Conflict, Keyspace
from callboard.bus.store.store import Store

DEAD_LETTERS = "dead"

_WRITES_AT_ONCE = 2
"""The server makes them one by one anyway, and the loads of runs queue behind them."""
_HEAVY_BACKLOG = 4
_FEWEST_TO_PACK = 8
_MOST_YOUNG = 200
_YOUNG_US = 500_000
_YOUNG_ENTRIES = 16
_YOUNG_BYTES = 2048


class _RunWrite(Struct):
    run: str
    slot: Slot | None
    filing: Filing
    tail: LogChunk
    row: Row | None
    encoded_tail: bytes = b""
    record: RunRecord | None = None
    forgets: bool = False
    packed: bytes | None = None
    """The record with its entries, if it goes in a pack."""


class Checkpoint(Struct):
    """Everything as it stood at one acknowledged record."""

    now_us: int
    run_writes: list[_RunWrite]
    live_rows: list[Row]
    ended_rows: list[Row]
    distant_timers: dict[int, dict[str, int]]
    dead_letters: list[DeadLetter]
    state: bytes
    is_first: bool
    """Of this owner. A deposed one may have written to the directory about the same runs."""
    position: int
    """For the directory's page; 0 if it needs none."""
    journal_sequence: int
    mail_cursor: int
    sources: dict[str, Source]


class Checkpointer:
    def __init__(
        self,
        store: Store,
        run_store: RunStore,
        pack_store: PackStore,
        journal: Journal,
        partition: Partition,
        index: RunIndex,
        pace: Pace,
    ) -> None:
        self.buckets = TimerBuckets(store, partition.index, partition.fold)
        self.passivated_runs = PassivatedRuns(partition)
        self._store = store
        self._run_store = run_store
        self._pack_store = pack_store
        self._journal = journal
        self._partition = partition
        self._index = index
        self._pace = pace
        self._last_at = time.monotonic()
        self._is_first = bool(partition.fold.tails)
        self._stretch = 1.0
        """Each checkpoint writes the partition's state whole, so they are rarer while that is large."""

    @property
    def backlog(self) -> float:
        """1 when a checkpoint is due."""
        by_bytes = self._journal.bytes_since_checkpoint / self._pace.journal_bytes
        return max(by_bytes, len(self._partition.fold.tails) / self._pace.runs) / self._stretch

    @property
    def is_far_behind(self) -> bool:
        """Runs that are not filed cannot leave memory, so their number has a bound of its own."""
        most_runs = max(self._pace.resident_runs, self._pace.runs) * self._stretch
        return self.backlog > _HEAVY_BACKLOG or len(self._partition.fold.tails) > most_runs

    @property
    def has_inherited_runs(self) -> bool:
        """Until this owner's first checkpoint. The last one's may have been cut short while listing them."""
        return self._is_first

    @property
    def is_due(self) -> bool:
        has_waited = time.monotonic() - self._last_at >= self._pace.interval_sec * self._stretch
        return self._partition.fold.is_unsaved and (has_waited or self.backlog >= 1)

    def missing_runs(self) -> list[str]:
        """Those to load before a capture: after a takeover, the ones that the last owner touched."""
        slots = self._partition.dispatcher.slots
        return [
            run_id
            for run_id in self._partition.fold.tails
            if run_id not in slots and not self.passivated_runs.get(run_id)
        ]

    def capture(self, now_us: int, *, is_last: bool = False, files_all: bool = True) -> Checkpoint:
        """Only while no record is on its way: runs in memory must be exactly as the journal has them."""
        partition, fold = self._partition, self._partition.fold
        slots, state = partition.dispatcher.slots, fold.state
        packs = sum(_was_short_lived(slots.get(run_id), tail) for run_id, tail in fold.tails.items()) >= _FEWEST_TO_PACK
        packs &= not self._is_first  # The last owner may have given some of these a key, which would be left behind.
        young = {} if files_all or self._is_first else self._young_runs(now_us)
        run_writes = [self._run_write(*filed, is_last, packs) for filed in fold.tails.items() if filed[0] not in young]
        self.passivated_runs.clear()
        live, ended, newcomers = [], [], 0
        for run_write in run_writes:
            if (row := run_write.row) is None:
                continue
            if row.has_ended:
                ended.append(row)
            # A run that began and ended since the last checkpoint was never listed as live, unless that one was
            # another owner's and was cut short.
            if (
                not row.has_ended
                or run_write.tail.previous
                or run_write.filing.revision
                or run_write.filing.is_damaged
                or self._is_first
            ):
                live.append(row)
                newcomers += not (row.has_ended or run_write.tail.previous)
        is_first, self._is_first, state.takeovers = self._is_first, False, 0
        self._index.count(live, newcomers)
        fold.forget_silent_clients(partition.mail_time_us)
        distant = self.buckets.take_distant(now_us)
        dead_letters, fold.dead_letters, fold.is_unsaved = fold.dead_letters, [], bool(young)
        position = state.position if run_writes or self._pack_store.must_be_saved else 0
        state.directory_position = position or state.directory_position or 0
        encoded = dump(structs.replace(state, carried=young))
        self._last_at, self._stretch = time.monotonic(), max(1.0, len(encoded) / self._pace.journal_bytes)
        self._journal.bytes_since_checkpoint = 0
        cursors = is_first, position, state.journal_sequence, state.mail_cursor, dict(state.sources)
        return Checkpoint(now_us, run_writes, live, ended, distant, dead_letters, encoded, *cursors)

    async def write(self, checkpoint: Checkpoint) -> None:
        writes: list[Callable[[], Awaitable[object]]] = [
            partial(self._index.add, checkpoint.live_rows, checkpoint.ended_rows, checkpoint.now_us),
            partial(self._pack, [run_write for run_write in checkpoint.run_writes if run_write.packed]),
            *(
                partial(self._save, run_write, checkpoint)
                for run_write in checkpoint.run_writes
                if not run_write.packed
            ),
            *(partial(self.buckets.file, *bucket) for bucket in checkpoint.distant_timers.items()),
            *(partial(self._file_dead_letter, letter) for letter in checkpoint.dead_letters),
        ]
        remaining = (write() for write in writes)
        await asyncio.gather(*(work_through(remaining) for _ in range(min(_WRITES_AT_ONCE, len(writes)))))
        if checkpoint.position:
            await self._pack_store.save(checkpoint.position)
        await self._journal.save_state(checkpoint.state)
        await self._journal.trim(checkpoint.journal_sequence, checkpoint.mail_cursor)
        await self.buckets.trim()
        await self._pack_store.trim()

    def _young_runs(self, now_us: int) -> dict[str, LogChunk]:
        """Those that have just started and are at work. Most will have ended by the next checkpoint, and be packed."""
        fold, slots = self._partition.fold, self._partition.dispatcher.slots
        young: dict[str, LogChunk] = {}
        for run_id in islice(reversed(fold.state.busy), _MOST_YOUNG):
            tail = fold.tails.get(run_id)
            if tail is None or tail.previous or slots[run_id].filing.revision or len(tail.entries) > _YOUNG_ENTRIES:
                continue
            if tail.entries[0].time_us > now_us - _YOUNG_US and len(dump(tail)) <= _YOUNG_BYTES:
                young[run_id] = tail
        return young

    def _run_write(self, run_id: str, tail: LogChunk, is_last: bool, packs: bool) -> _RunWrite:
        tail = LogChunk(tail.previous, tail.entries.copy())
        if (passivated_run := self.passivated_runs.get(run_id)) is not None:
            return _RunWrite(run_id, None, Filing(), tail, passivated_run.row, dump(tail), passivated_run.record)
        slot = self._partition.dispatcher.slots[run_id]
        row = None if slot.is_forgotten or slot.early else row_of(slot)
        run_write = _RunWrite(run_id, slot, slot.filing, tail, row, forgets=slot.is_forgotten)
        if packs and _was_short_lived(slot, tail):
            run_write.record = structs.replace(slot.record_at(slot.serial), first_entries=tail.entries)
            if len(packed := dump(run_write.record)) <= RIDING_BYTES:
                run_write.packed = packed
                return run_write
        run_write.encoded_tail, run_write.record = dump(tail), None
        if slot.is_forgotten or isinstance(slot.state, Parked | Broken):
            return run_write
        slot.replay_cost += len(run_write.encoded_tail) + CHUNK_COST
        if is_last or slot.wants_a_snapshot or slot.outcome is not None or slot.filing.revision == 0:
            try:
                run_write.record = slot.record()
            except Exception as error:
                self._partition.prompt(Delivery(slot.id, parking_for(error, slot.id)))
        return run_write

    async def _pack(self, run_writes: list[_RunWrite]) -> None:
        await self._pack_store.pack((run_write.run, run_write.packed) for run_write in run_writes if run_write.packed)
        for run_write in run_writes:
            self._filed(run_write, Filing(packed=run_write.record))

    async def _save(self, run_write: _RunWrite, checkpoint: Checkpoint) -> None:
        run_id, place = run_write.run, None if run_write.forgets else OWN_KEY
        if run_write.forgets:
            filing = await self._run_store.forget(run_id, run_write.filing)
        else:
            filing = await self._run_store.save(
                run_id, run_write.filing, run_write.tail, run_write.encoded_tail, run_write.record, checkpoint.now_us
            )
        if checkpoint.is_first or self._pack_store.place_of(run_id) != place:
            self._pack_store.note(run_id, place)
        self._filed(run_write, filing)

    def _filed(self, run_write: _RunWrite, filing: Filing) -> None:
        """A run that was loaded anew meanwhile has an older filing, which its next write finds out."""
        slot, slots = run_write.slot, self._partition.dispatcher.slots
        self._partition.fold.tail_filed(run_write.run, len(run_write.tail.entries))
        if slot is not None and slots.get(slot.id) is slot:
            slot.filing = filing
            if filing.was_misread or self._is_done_with(slot):
                slots.pop(slot.id).discard()

    async def _file_dead_letter(self, letter: DeadLetter) -> None:
        with suppress(Conflict):  # A checkpoint that was cut short has filed it.
            await self._store.append(Keyspace.LEDGER, f"{DEAD_LETTERS}.{letter.id}", dump(letter), after=0)

    def _is_done_with(self, slot: Slot) -> bool:
        """It has ended, or it went to sleep as soon as it started, as most runs that wait for long do."""
        fold = self._partition.fold
        if slot.id in fold.tails or slot.id in fold.state.held or slot.id in fold.state.busy:
            return False
        return slot.parking is None and (not slot.is_running or (slot.steps == 1 and bool(slot.filing.first_entries)))


def _was_short_lived(slot: Slot | None, tail: LogChunk) -> bool:
    """It has ended for good, and nothing of it has been filed."""
    if slot is None or tail.previous:
        return False
    filing = slot.filing
    is_filed = filing.revision or filing.log_sequence or filing.packed or filing.is_damaged
    return type(slot.state) is Ended and slot.state.actor is None and not (is_filed or slot.early)


async def work_through(writes: Iterator[Awaitable[object]]) -> None:
    """Several of these on one generator make that many writes at once."""
    for write in writes:
        await write
