"""Drops runs from memory: those that have been idle for long, and those that do not fit in the partition's budget.

A small run costs little to bring back. So while there are too many, those that come to life for one message make way
at once, and the rest stay: a sweep over a large fleet then pushes out none of the runs that were there before it.
"""

from callboard.actors.runtime.partition.capture import RunWrite
from callboard.actors.runtime.partition.dispatcher import Dispatcher
from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.protocol.filing import RIDING_BYTES
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Ended, Running
from callboard.actors.runtime.run.snapshot_policy import CHUNK_COST, SMALL_SNAPSHOT

_ACTOR_BYTES = 7 * 1024
_BYTES_PER_STORED_BYTE = 6
"""Objects take about this much more room than their encoded form."""
_COSTLY_REPLAY = 256 * CHUNK_COST
"""A Python run with this much to replay stays in memory while there is room."""
_SLACK = 16
"""A sweep looks at every run, so the next waits until their number has grown by one part in this many."""
_RUNS_SWEPT_PER_SEC = 1000
"""Or else until a pause has passed, which is longer where there are many."""


class Evictor:
    def __init__(self, environment: Environment, fold: Fold, dispatcher: Dispatcher, monotonic_sec: float) -> None:
        self._fold = fold
        self._dispatcher = dispatcher
        self._pace = environment.settings.pace
        self._room = environment.room_for_runs
        self._swept_at = monotonic_sec
        self._usual_weight = _ACTOR_BYTES
        self._left_by_sweep = 0
        self._most_runs = self._room() // _ACTOR_BYTES

    def is_crowded(self) -> bool:
        return len(self._dispatcher.slots) > self._most_runs

    def tend(self, now_us: int, monotonic_sec: float) -> None:
        """Call only while no record is on its way. A checkpoint may be, for it needs only runs that are not filed."""
        staying = max(self._left_by_sweep, self._most_runs)
        pause_sec = min(self._left_by_sweep / _RUNS_SWEPT_PER_SEC, self._pace.idle_sec / 4)
        is_due = monotonic_sec - self._swept_at >= max(self._pace.interval_sec, pause_sec)
        if is_due or self._filed_count > staying + staying // _SLACK:
            self._sweep(now_us)
            self._dispatcher.stepper.waiters.forget_silent_watchers(monotonic_sec)
            self._swept_at, self._left_by_sweep = monotonic_sec, self._filed_count

    def note_filed(self, writes: list[RunWrite]) -> None:
        fold, slots = self._fold, self._dispatcher.slots
        self._most_runs = self._room() // self._usual_weight
        excess = len(slots) - self._most_runs
        for write in writes:
            if (slot := slots.get(run_id := write.run)) is None:
                continue
            slot.log_end = write.log_end
            if slot.lag or not _may_go(slot, write, excess > 0):
                continue
            if run_id not in fold.tails and run_id not in fold.state.held and run_id not in fold.state.busy:
                slots.pop(run_id).discard()
                excess -= 1

    @property
    def _filed_count(self) -> int:
        """Those that are not filed cannot leave, and checkpoints bound their number."""
        return len(self._dispatcher.slots) + len(self._dispatcher.passivated_runs) - len(self._fold.tails)

    def _sweep(self, now_us: int) -> None:
        fold, slots = self._fold, self._dispatcher.slots
        idle_since_us = now_us - round(self._pace.idle_sec * 1e6)
        filed = [slot for slot in slots.values() if slot.id not in fold.tails]
        weight = sum(map(_weight_of, filed))
        self._usual_weight = weight // len(filed) if filed else _ACTOR_BYTES
        self._most_runs = (room := self._room()) // self._usual_weight
        if (excess := weight - room) > 0:
            filed.sort(key=lambda slot: slot.used_at_us)
        for slot in filed:
            is_unwanted = excess > 0 or (slot.used_at_us <= idle_since_us and not _is_costly(slot))
            if is_unwanted and self._is_resting(slot, now_us):
                slots.pop(slot.id).discard()
                excess -= _weight_of(slot)

    def _is_resting(self, slot: Slot, now_us: int) -> bool:
        if slot.id in self._fold.state.held or (type(slot.state) is Running and slot.state.standing.has_work):
            return False
        return slot.lag is None or slot.lag.until_us <= now_us


def _may_go(slot: Slot, write: RunWrite, is_crowded: bool) -> bool:
    """Of a run that has just been filed."""
    if type(slot.state) is not Running:
        return type(slot.state) is Ended or slot.parking is None
    if slot.steps <= 1 and not write.previous:  # Most runs that go to sleep as soon as they start wait for long.
        return slot.snapshot_bytes + slot.replay_cost <= RIDING_BYTES
    return is_crowded and slot.steps == 1 and slot.snapshot_bytes <= SMALL_SNAPSHOT and not slot.replay_cost


def _weight_of(slot: Slot) -> int:
    """A Python function holds on to what it has been given since its snapshot."""
    is_function = type(slot.state) is Running and not slot.state.standing.can_be_stored
    return _ACTOR_BYTES + _BYTES_PER_STORED_BYTE * slot.snapshot_bytes + slot.replay_cost * is_function


def _is_costly(slot: Slot) -> bool:
    state = slot.state
    return type(state) is Running and not state.standing.can_be_stored and slot.replay_cost > _COSTLY_REPLAY
