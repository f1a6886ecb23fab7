"""Works out what a checkpoint has to write, so that the journal can be trimmed and idle runs dropped."""

from collections.abc import Callable
from itertools import islice

from msgspec import Struct, structs

from callboard.actors.behaviours.gate import GATE_PREFIX
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.passivation import PassivatedRuns
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.records import (
    ClientCall,
    DeadLetter,
    Delivery,
    LogChunk,
    Row,
    RunRecord,
    Source,
    StorageState,
)
from callboard.actors.runtime.run.run_actor import parking_for
from callboard.actors.runtime.run.slot import CHUNK_COST, INLINE_BYTES, Filing, Slot
from callboard.actors.runtime.run.slot_states import Broken, Ended, Parked, Running
from callboard.actors.runtime.run.status import row_of

_FEWEST_TO_PACK = 8
_MOST_YOUNG = 200
_YOUNG_US = 500_000
_YOUNG_ENTRIES = 16
_YOUNG_BYTES = 2048


class RunWrite(Struct):
    run: str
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
    run_writes: list[RunWrite]
    live_rows: list[Row]
    ended_rows: list[Row]
    distant_timers: dict[int, dict[str, int]]
    dead_letters: list[DeadLetter]
    state: bytes
    flushes: list[ClientCall]
    is_first: bool
    """Of this owner. A deposed one may have written to the directory about the same runs."""
    position: int
    """For the directory's page; 0 if it needs none."""
    journal_sequence: int
    mail_cursor: int
    sources: dict[str, Source]


class Capturer:
    def __init__(self, fold: Fold, slots: dict[str, Slot], prompt: Callable[[Delivery], None]) -> None:
        self.passivated_runs = PassivatedRuns(fold, slots)
        self.is_first = bool(fold.tails)
        """Whether the next checkpoint has runs from the last owner."""
        self._fold = fold
        self._slots = slots
        self._prompt = prompt

    def missing_runs(self) -> list[str]:
        """Those to load before a capture: after a takeover, the ones that the last owner touched."""
        slots = self._slots
        return [run_id for run_id in self._fold.tails if run_id not in slots and not self.passivated_runs.get(run_id)]

    def capture(self, now_us: int, storage: StorageState, flushes: list[ClientCall], *, is_last: bool) -> Checkpoint:
        """Only while no record is on its way: runs in memory must be exactly as the journal has them."""
        fold, slots, state = self._fold, self._slots, self._fold.state
        is_first, self.is_first = self.is_first, False
        packs = sum(_was_short_lived(slots.get(run_id), tail) for run_id, tail in fold.tails.items()) >= _FEWEST_TO_PACK
        packs &= not is_first  # The last owner may have given some of these a key, which would be left behind.
        young = {} if flushes or is_last or is_first else self._young_runs(now_us)
        writes = [self._run_write(*filed, is_last, packs) for filed in fold.tails.items() if filed[0] not in young]
        self.passivated_runs.clear()
        live, ended = _rows_of(writes, storage, is_first)
        distant = fold.take_distant(now_us, storage.buckets)
        dead_letters, fold.dead_letters, fold.is_unsaved, state.takeovers = fold.dead_letters, [], bool(young), 0
        position = state.position if writes or storage.directory_position is None else 0
        storage.directory_position = position or storage.directory_position or 0
        encoded = dump(structs.replace(storage.within(state), carried=young))
        cursors = is_first, position, storage.journal_sequence, state.mail_cursor, dict(state.sources)
        return Checkpoint(now_us, writes, live, ended, distant, dead_letters, encoded, flushes, *cursors)

    def filed(self, write: RunWrite, filing: Filing) -> None:
        """A run that was loaded anew meanwhile has an older filing, which its next write finds out."""
        self._fold.tail_filed(write.run, len(write.tail.entries))
        if (slot := self._slots.get(write.run)) is not None and slot.filing is write.filing:
            slot.filing = filing
            if filing.was_misread or self._is_done_with(slot):
                self._slots.pop(slot.id).discard()

    def _young_runs(self, now_us: int) -> dict[str, LogChunk]:
        """Those that have just started and are at work. Most will have ended by the next checkpoint, and be packed."""
        fold, slots = self._fold, self._slots
        young: dict[str, LogChunk] = {}
        for run_id in islice(reversed(fold.state.busy), _MOST_YOUNG):
            tail = fold.tails.get(run_id)
            if tail is None or tail.previous or slots[run_id].filing.revision or len(tail.entries) > _YOUNG_ENTRIES:
                continue
            if tail.entries[0].time_us > now_us - _YOUNG_US and len(dump(tail)) <= _YOUNG_BYTES:
                young[run_id] = tail
        return young

    def _run_write(self, run_id: str, tail: LogChunk, is_last: bool, packs: bool) -> RunWrite:
        tail = LogChunk(tail.previous, tail.entries.copy())
        if (passivated_run := self.passivated_runs.get(run_id)) is not None:
            return RunWrite(run_id, Filing(), tail, passivated_run.row, dump(tail), passivated_run.record)
        slot = self._slots[run_id]
        row = None if slot.is_forgotten or slot.early else row_of(slot)
        write = RunWrite(run_id, slot.filing, tail, row, forgets=slot.is_forgotten)
        if packs and _was_short_lived(slot, tail):
            write.record = structs.replace(slot.record_at(slot.serial), first_entries=tail.entries)
            if len(packed := dump(write.record)) <= INLINE_BYTES:
                write.packed = packed
                return write
        write.encoded_tail, write.record = dump(tail), None
        if slot.is_forgotten or isinstance(slot.state, Parked | Broken):
            return write
        slot.replay_cost += len(write.encoded_tail) + CHUNK_COST
        if is_last or slot.wants_a_snapshot or slot.outcome is not None or slot.filing.revision == 0:
            try:
                write.record = slot.record()
            except Exception as error:
                self._prompt(Delivery(slot.id, parking_for(error, slot.id)))
        return write

    def _is_done_with(self, slot: Slot) -> bool:
        """It has ended, or it went to sleep as soon as it started, as most runs that wait for long do."""
        fold = self._fold
        if slot.id in fold.tails or slot.id in fold.state.held or slot.id in fold.state.busy or slot.lag:
            return False
        if type(slot.state) is not Running:
            return slot.parking is None
        # A large run is dear to load again, but a queue's page is there just to keep its contents out of memory.
        return slot.steps == 1 and (bool(slot.filing.first_entries) or slot.id.startswith(GATE_PREFIX))


def _was_short_lived(slot: Slot | None, tail: LogChunk) -> bool:
    """It has ended for good, and nothing of it has been filed."""
    if slot is None or tail.previous:
        return False
    filing = slot.filing
    is_filed = filing.revision or filing.log_sequence or filing.packed or filing.is_damaged
    return type(slot.state) is Ended and slot.state.actor is None and not (is_filed or slot.early)


def _rows_of(writes: list[RunWrite], storage: StorageState, is_first: bool) -> tuple[list[Row], list[Row]]:
    """Those for the list of live runs, which are counted in `storage`, and those for the list of ended ones."""
    live, ended = [], []
    for write in writes:
        if (row := write.row) is None:
            continue
        if has_ended := row.has_ended:
            ended.append(row)
        # A run that began and ended since the last checkpoint was never listed as live, unless that one was another
        # owner's and was cut short.
        if not has_ended or write.tail.previous or write.filing.revision or write.filing.is_damaged or is_first:
            live.append(row)
            storage.rows_ended += has_ended
            if has_ended or write.tail.previous:
                storage.rows_added += 1
            else:  # A run's first row makes no other out of date.
                storage.rows_compacted += 1
    return live, ended
