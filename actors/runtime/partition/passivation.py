"""Runs that leave memory before they are filed.

They are new runs that went straight to sleep, as most that wait for long do, and, while there is no room for more live
runs, those that came to life for one message. All that a checkpoint wants of such a run is its record and its row.
Taking those at once, while its objects are still in the processor's cache, also costs less than doing it later.
"""

from collections import deque
from contextlib import suppress

from msgspec import Struct

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.protocol.partition_records import JournalRecord
from callboard.actors.runtime.protocol.records import Row, RunRecord
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Running
from callboard.actors.runtime.run.snapshot_policy import SMALL_SNAPSHOT
from callboard.actors.runtime.run.status import row_of

_KEPT_AWAKE = 64
"""The latest, whose next event may be on its way."""
_SOON_US = 10**6


class PassivatedRun(Struct, gc=False):
    record: RunRecord | None
    row: Row


class PassivatedRuns:
    def __init__(self, fold: Fold, slots: dict[str, Slot], catalog: Catalog) -> None:
        self._slots = slots
        self._fold = fold
        self._catalog = catalog
        self._latest: deque[tuple[str, int]] = deque()
        self._set_aside: dict[str, PassivatedRun] = {}

    def __len__(self) -> int:
        return len(self._set_aside)

    def note(self, record: JournalRecord, now_us: int, *, is_crowded: bool) -> None:
        """Call when that record is acknowledged, and before the next turn."""
        for run_id, touch in record.touches.items():
            if touch.is_busy or len(touch.entries) != 1 or 0 < (touch.wake_at_us or 0) <= now_us + _SOON_US:
                continue
            if not (touch.previous or touch.entries[0].digest) or (is_crowded and self._is_passing(run_id)):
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

    def record_of(self, run_id: str) -> RunRecord | None:
        """If that alone is the run as it is now."""
        if (passivated_run := self.get(run_id)) is None or (record := passivated_run.record) is None:
            return None
        return record if record.serial == passivated_run.row.serial else None

    def recall(self, run_id: str) -> Slot | None:
        if (record := self.record_of(run_id)) is None:
            return None
        del self._set_aside[run_id]
        slot = Slot(run_id, self._catalog, record)
        slot.snapshot_bytes = len(record.snapshot or b"")
        slot.loaded()
        return slot

    def clear(self) -> None:
        self._set_aside.clear()

    def _is_passing(self, run_id: str) -> bool:
        """It has had one message, and is cheap to bring back."""
        slot = self._slots.get(run_id)
        if slot is None or slot.steps != 1 or slot.lag or len(self._fold.tails[run_id].entries) != 1:
            return False
        state = slot.state
        return type(state) is Running and state.standing.can_be_stored and slot.snapshot_bytes <= SMALL_SNAPSHOT

    def _put_aside(self, slot: Slot) -> None:
        if slot.id not in self._fold.state.held:
            with suppress(Exception):  # The checkpoint will park it.
                self._set_aside[slot.id] = PassivatedRun(slot.record(), row_of(slot))
                self._slots.pop(slot.id).discard()
