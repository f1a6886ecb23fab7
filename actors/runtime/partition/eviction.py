"""Drops runs from memory: those that have been idle for long, and those used longest ago when there are too many."""

from callboard.actors.runtime.partition.dispatcher import Dispatcher
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.protocol.settings import Pace
from callboard.actors.runtime.run.slot import CHUNK_COST, Slot
from callboard.actors.runtime.run.slot_states import Running

_COSTLY_REPLAY = 256 * CHUNK_COST
"""A Python run with this much to replay stays in memory while there is room."""
_SLACK = 16
"""A sweep looks at every run, so the next waits until their number has grown by one part in this many."""


class Evictor:
    def __init__(self, fold: Fold, dispatcher: Dispatcher, pace: Pace, monotonic_sec: float) -> None:
        self._fold = fold
        self._dispatcher = dispatcher
        self._pace = pace
        self._swept_at = monotonic_sec
        self._crowded_at = pace.resident_runs

    def tend(self, now_us: int, monotonic_sec: float) -> None:
        """Call only while no record is on its way. A checkpoint may be, for it needs only runs that are not filed."""
        slots = self._dispatcher.slots
        if len(slots) > self._crowded_at or monotonic_sec - self._swept_at >= self._pace.interval_sec:
            self._sweep(now_us)
            self._dispatcher.stepper.waiters.forget_silent_watchers(monotonic_sec)
            self._swept_at, staying = monotonic_sec, max(len(slots), self._pace.resident_runs)
            self._crowded_at = staying + staying // _SLACK

    def _sweep(self, now_us: int) -> None:
        fold, slots = self._fold, self._dispatcher.slots
        idle_since_us = now_us - round(self._pace.idle_sec * 1e6)
        resting = [slot for slot in slots.values() if slot.id not in fold.tails and slot.id not in fold.state.held]
        resting = [slot for slot in resting if type(slot.state) is not Running or not slot.state.standing.has_work]
        resting = [slot for slot in resting if slot.lag is None or slot.lag.until_us <= now_us]
        excess = len(slots) - self._pace.resident_runs
        if excess > 0:
            resting.sort(key=lambda slot: slot.used_at_us)
        for rank, slot in enumerate(resting):
            if rank < excess or (slot.used_at_us <= idle_since_us and not _is_costly(slot)):
                slots.pop(slot.id).discard()


def _is_costly(slot: Slot) -> bool:
    state = slot.state
    return type(state) is Running and not state.standing.can_be_stored and slot.replay_cost > _COSTLY_REPLAY
