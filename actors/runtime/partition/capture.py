"""Works out what a checkpoint has to write, so that the journal can be trimmed and idle runs dropped."""

from collections.abc import Callable
from itertools import islice

from msgspec import Raw, Struct, structs

from callboard.actors.behaviours.quotas import GATE_PREFIX
from callboard.actors.runtime.partition.dispatcher import Dispatcher
from callboard.actors.runtime.partition.environment import FiledRuns
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.protocol.filing import RIDING_BYTES, LogEnd
from callboard.actors.runtime.protocol.formats import dump, each_encoded, encoded
from callboard.actors.runtime.protocol.partition_records import ClientCall, DeadLetter, Delivery, Source, StorageState
from callboard.actors.runtime.protocol.records import LIVE_STATES, LogChunk, Row, RunRecord
from callboard.actors.runtime.run.run_actor import parking_for
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Absent, Broken, Ended, Held, Parked
from callboard.actors.runtime.run.snapshot_policy import CHUNK_COST, YOUNG_STEPS
from callboard.actors.runtime.run.status import row_of

_MOST_YOUNG = 200
_YOUNG_US = 500_000
_YOUNG_BYTES = 2048
_KEEPING_MAIL = frozenset({Held, Parked, Broken})


class RunWrite(Struct, gc=False):
    run: str
    row: Row | None
    count: int
    """Of the entries in its tail."""
    previous: int
    entries: list[Raw]
    record: Raw | None = None
    has_ended: bool = False
    is_replayed: bool = True
    """Whether any of these entries comes after the run's latest record."""
    replays_earlier: bool = True
    """Whether entries that were filed before may."""
    forgets: bool = False
    is_staying: bool = False
    """It was in memory at an earlier checkpoint too."""
    log_end: LogEnd | None = None
    """Where its log ended when it was last filed, if its slot knows. Filing it puts the new end here."""


class Checkpoint(Struct):
    """Everything as it stood at one acknowledged record."""

    now_us: int
    run_writes: list[RunWrite]
    live_rows: list[Row]
    ended_rows: list[Row]
    distant_timers: dict[int, dict[str, int]]
    dead_letters: list[DeadLetter]
    state: Raw
    """The partition's. The fields that belong to its storage are filled in when all else is written."""
    flushes: list[ClientCall]
    journal_sequence: int
    mail_cursor: int
    sources: dict[str, Source]


class Capturer:
    def __init__(
        self,
        fold: Fold,
        dispatcher: Dispatcher,
        filed_runs: FiledRuns,
        prompt: Callable[[Delivery], None],
    ) -> None:
        self.is_first = bool(fold.tails)
        """Whether the next checkpoint has runs from the last owner."""
        self._fold = fold
        self._slots = dispatcher.slots
        self._passivated_runs = dispatcher.passivated_runs
        self._filed_runs = filed_runs
        self._prompt = prompt

    def missing_runs(self) -> list[str]:
        """Those to load before a capture: after a takeover, the ones that the last owner touched."""
        slots = self._slots
        return [run_id for run_id in self._fold.tails if run_id not in slots and not self._passivated_runs.get(run_id)]

    def capture(self, now_us: int, storage: StorageState, flushes: list[ClientCall], *, is_last: bool) -> Checkpoint:
        """Only while no record is on its way: runs in memory must be exactly as the journal has them."""
        fold, state = self._fold, self._fold.state
        is_first, self.is_first = self.is_first, False
        young = {} if flushes or is_last or is_first else self._young_runs(now_us)
        writes = [self._run_write(run_id, tail, is_last) for run_id, tail in fold.tails.items() if run_id not in young]
        self._passivated_runs.clear()
        live, ended = self._rows_of(writes, storage, is_first)
        distant = fold.take_distant(now_us, storage.buckets)
        dead_letters, fold.dead_letters, fold.is_unsaved, state.takeovers = fold.dead_letters, [], bool(young), 0
        saved = encoded(structs.replace(state, carried=young))
        cursors = storage.journal_sequence, state.mail_cursor, dict(state.sources)
        return Checkpoint(now_us, writes, live, ended, distant, dead_letters, saved, flushes, *cursors)

    def _young_runs(self, now_us: int) -> dict[str, LogChunk]:
        """Those that have just started and are at work. Most will have ended by the next checkpoint."""
        young: dict[str, LogChunk] = {}
        for run_id in islice(reversed(self._fold.state.busy), _MOST_YOUNG):
            tail = self._fold.tails.get(run_id)
            if tail is None or tail.previous or len(tail.entries) > YOUNG_STEPS:
                continue
            if tail.entries[0].time_us > now_us - _YOUNG_US and len(dump(tail)) <= _YOUNG_BYTES:
                young[run_id] = tail
        return young

    def _run_write(self, run_id: str, tail: LogChunk, is_last: bool) -> RunWrite:
        write = RunWrite(run_id, None, len(tail.entries), tail.previous, each_encoded(tail.entries))
        if (slot := self._slots.get(run_id)) is None:
            passivated_run = self._passivated_runs.get(run_id)
            assert passivated_run is not None
            write.row = passivated_run.row
            _add_record(write, passivated_run.record, tail)
            return write
        state = slot.state
        if type(state) is Absent and state.is_forgotten:
            write.forgets = True
            return write
        write.row, write.log_end = None if slot.early else row_of(slot), slot.log_end
        if type(state) in _KEEPING_MAIL:
            return write
        if not (is_last or type(state) is Ended):
            slot.replay_cost += sum(map(len, write.entries)) + CHUNK_COST
            write.is_staying = slot.steps > write.count
            if not slot.wants_a_snapshot(is_busy=run_id in self._fold.state.busy, is_staying=write.is_staying):
                return write
        try:
            _add_record(write, slot.record(), tail)
        except Exception as error:
            self._prompt(Delivery(slot.id, parking_for(error, slot.id)))
        if write.record is not None:
            slot.snapshot_bytes = len(write.record)
            if slot.snapshot_bytes > RIDING_BYTES and not write.is_replayed and _is_queue(slot):
                write.entries = []  # They would only be further copies of the inputs that have passed through it.
        return write

    def _rows_of(self, writes: list[RunWrite], storage: StorageState, is_first: bool) -> tuple[list[Row], list[Row]]:
        """Those for the list of live runs, which are counted in `storage`, and those for the list of ended ones."""
        live, ended = [], []
        for write in writes:
            if (row := write.row) is None:
                continue
            if has_ended := row.state not in LIVE_STATES:
                ended.append(row)
            # A run that began and ended since the last checkpoint was never listed as live, unless that one was another
            # owner's and was cut short.
            if not has_ended or write.previous or is_first or self._filed_runs.place_of(write.run) is not None:
                live.append(row)
                storage.rows_ended += has_ended
                if has_ended or write.previous:
                    storage.rows_added += 1
                else:  # A run's first row makes no other out of date.
                    storage.rows_compacted += 1
        return live, ended


def _add_record(write: RunWrite, record: RunRecord | None, tail: LogChunk) -> None:
    """A Python run's may be from the middle of its tail, or from before it."""
    if record is not None:
        write.record = encoded(record)
        write.is_replayed = record.serial < tail.entries[-1].serial
        write.replays_earlier = record.serial < tail.previous
        write.has_ended = record.outcome is not None and not write.is_replayed


def _is_queue(slot: Slot) -> bool:
    return slot.id.startswith(GATE_PREFIX) and slot.about is not None and slot.about.workflow is None
