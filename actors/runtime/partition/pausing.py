"""An operator's pause. The run keeps its mail and its timers wait; at the end it catches up as after an outage."""

from callboard.actors.behaviours.messages import Cancel, Failure, Terminate
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.feeder import Feeder
from callboard.actors.runtime.partition.stepper import Stepper
from callboard.actors.runtime.protocol.records import Caller, Paused
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.status import state_of, where_it_stands


def _refuse(batch: Batch, slot: Slot, caller: Caller, error_type: str, rule: str) -> None:
    if slot.exists:
        batch.answer(caller, failure=Failure(error_type, f"{where_it_stands(slot)}; {rule}"))
    else:
        batch.answer(caller, failure=Failure("NoSuchRun", where_it_stands(slot)))


class Pausing:
    def __init__(self, stepper: Stepper, feeder: Feeder) -> None:
        self._stepper = stepper
        self._feeder = feeder

    def pause(self, batch: Batch, slot: Slot, caller: Caller) -> None:
        state = state_of(slot)
        if state == "paused":
            batch.answer(caller)
        elif state != "running":
            _refuse(batch, slot, caller, "NotRunning", "only a running or queued run can be paused")
        elif slot.about is None or slot.about.workflow is None:
            _refuse(batch, slot, caller, "NotRunning", "it is one of the engine's own, and those cannot be paused")
        else:
            self._stepper.note(batch, slot, Paused())
            self._feeder.flush(batch, slot)
            batch.answer(caller)

    def resume(self, batch: Batch, slot: Slot, caller: Caller) -> None:
        if state_of(slot) == "paused":
            self._feeder.resume(batch, slot)
            batch.answer(caller)
        else:
            _refuse(batch, slot, caller, "NotPaused", "only a paused run can be resumed")

    def end(self, batch: Batch, slot: Slot, order: Cancel | Terminate) -> None:
        """The order goes ahead of the kept mail, which would otherwise set off what the pause has held back."""
        if isinstance(order, Terminate) or order.by in (None, slot.family and slot.family.parent):
            self._feeder.resume(batch, slot, first=order)
