"""New runs that went straight to sleep, as most that wait for long do.

A flood of them need not stay in memory until it is filed. All that a checkpoint wants of one is its record and its
row, and its tail rebuilds it if it is woken.
"""

from collections import deque
from contextlib import suppress

from msgspec import Struct

from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.protocol.records import JournalRecord, Row, RunRecord
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.status import row_of

_KEPT_AWAKE = 64
"""The latest, whose first event may be on its way."""
_SOON_US = 10**6


class PassivatedRun(Struct, gc=False):
    record: RunRecord | None
    row: Row


class PassivatedRuns:
    def __init__(self, fold: Fold, slots: dict[str, Slot]) -> None:
        self._slots = slots
        self._fold = fold
        self._latest: deque[tuple[str, int]] = deque()
        self._set_aside: dict[str, PassivatedRun] = {}

    def note(self, record: JournalRecord, now_us: int) -> None:
        """Call when that record is acknowledged, and before the next turn."""
        for run_id, touch in record.touches.items():
            if touch.is_busy or touch.previous or len(touch.entries) != 1 or touch.entries[0].digest:
                continue
            if touch.wake_at_us is None or touch.wake_at_us > now_us + _SOON_US:
                self._latest.append((run_id, touch.entries[0].serial))
        while len(self._latest) > _KEPT_AWAKE:
            run_id, serial = self._latest.popleft()
            slot = self._slots.get(run_id)
            if slot is not None and slot.is_running and slot.serial == serial and run_id in self._fold.tails:
                self._put_aside(slot)

    def get(self, run_id: str) -> PassivatedRun | None:
        """Unless it has been woken since."""
        passivated_run = self._set_aside.get(run_id)
        if (
            passivated_run is None
            or run_id in self._slots
            or passivated_run.row.serial != self._fold.tails[run_id].entries[-1].serial
        ):
            return None
        return passivated_run

    def clear(self) -> None:
        self._set_aside.clear()

    def _put_aside(self, slot: Slot) -> None:
        if slot.id not in self._fold.state.held:
            with suppress(Exception):  # The checkpoint will park it.
                self._set_aside[slot.id] = PassivatedRun(slot.record(), row_of(slot))
                self._slots.pop(slot.id).discard()
