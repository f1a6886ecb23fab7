"""The runs that a partition has in memory, and what each kind of mail does to one."""

from collections.abc import Callable
from typing import assert_never

from callboard.actors.behaviours.calls import NOT_RETRYABLE
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.interpreter import upgrading
from callboard.actors.behaviours.messages import (
    Address,
    Cancel,
    Continue,
    Deliver,
    Failure,
    Recovered,
    Reply,
    Retry,
    Settled,
    Suspend,
    Terminate,
    Upgrade,
    Wake,
)
from callboard.actors.behaviours.world import Observer
from callboard.actors.runtime.admission import Admission, not_running
from callboard.actors.runtime.batch import Batch
from callboard.actors.runtime.fold import Fold
from callboard.actors.runtime.formats import dump
from callboard.actors.runtime.library import Library
from callboard.actors.runtime.mail import Answer, Inspect, MoveTo, ReadTail, Watch
from callboard.actors.runtime.records import Caller, ClientCall, Delivery, Forgotten, LogChunk, Parked
from callboard.actors.runtime.slot import Slot
from callboard.actors.runtime.status import status_of
from callboard.actors.runtime.stepper import Stepper
from callboard.spec import codec


class Residents:
    def __init__(
        self,
        fold: Fold,
        library: Library,
        random_bytes: Callable[[int], bytes],
        observer_of: Callable[[str], Observer],
        dedupe_sec: float,
    ) -> None:
        self.slots: dict[str, Slot] = {}
        self.stepper = Stepper(observer_of)
        self._fold = fold
        self._library = library
        self._admission = Admission(self.stepper, library, random_bytes, dedupe_sec)

    def slot_for(self, delivery: Delivery) -> Slot | None:
        """None if the run has to be loaded first."""
        slot, content = self.slots.get(delivery.run), delivery.content
        if slot is None and type(content) is Open and content.rule == "generated":
            slot = self.slots[delivery.run] = Slot(delivery.run, self._library)
        elif slot is not None and slot.lost_its_state and isinstance(content, (Retry, Terminate)):
            del self.slots[delivery.run]
            return None
        return slot

    def deliver(self, batch: Batch, slot: Slot, delivery: Delivery) -> None:
        stepper, content, caller = self.stepper, delivery.content, delivery.caller
        slot.used_at_us = batch.now_us
        if slot.broken is not None and slot.parked is None:
            stepper.park(batch, slot, slot.broken)
        match content:
            case Deliver():
                self._admission.deliver(batch, slot, content, caller)
            case Settled():
                stepper.attempt_ended(Address(slot.id, content.incarnation, content.operation, content.attempt))
                stepper.step(batch, slot, content)
            case Open():
                self._admission.open(batch, slot, content, caller)
            case Watch() | Inspect() | ReadTail():
                if isinstance(caller, ClientCall):
                    self._query(batch, slot, content, caller)
            case Wake():
                batch.touch(slot)  # Even if the timer is no longer the run's: this sets the one that is.
                stepper.fire_timers(batch, slot, content.until_us)
            case Reply():
                self._admission.reply(batch, slot, content)
            case Continue() | Suspend() | Recovered():
                batch.touch(slot)
                stepper.step(batch, slot, content)
            case Cancel() | Terminate():
                self._end(batch, slot, content, caller)
            case Retry():
                self._retry(batch, slot, content, caller)
            case MoveTo():
                self._move(batch, slot, content, caller)
            case Parked():
                if slot.run is not None:
                    stepper.park(batch, slot, content.reason)
            case Forgotten():
                if slot.serial == content.serial and slot.run is None and slot.parked is None and not slot.early:
                    stepper.note(batch, slot, content)
            case _:
                assert_never(content)

    def _query(self, batch: Batch, slot: Slot, query: Watch | Inspect | ReadTail, call: ClientCall) -> None:
        if not slot.exists:
            batch.tell(call.client, Answer(call.number, failure=Failure("NoSuchRun", not_running(slot)), refused=True))
        elif isinstance(query, Watch):
            self.stepper.watch(batch, slot, call, query)
        elif isinstance(query, Inspect):
            status = status_of(slot, with_variables=query.with_variables)
            batch.tell(call.client, Answer(call.number, codec.encode(status)))
        else:
            parts = (self._fold.tails.get(slot.id), batch.record.touches.get(slot.id))
            entries = [entry for part in parts if part for entry in part.entries if entry.serial > query.after]
            batch.tell(call.client, Answer(call.number, dump(LogChunk(0, entries))))

    def _end(self, batch: Batch, slot: Slot, order: Cancel | Terminate, caller: Caller) -> None:
        stepper = self.stepper
        if isinstance(order, Cancel) or slot.parked is None:
            if not stepper.step(batch, slot, order):
                batch.refuse(caller, Failure("NotRunning", not_running(slot)))
                return
        elif slot.actor is not None and slot.broken is None and slot.outcome is None:
            stepper.resume(batch, slot, first=order)
        else:
            for entry in slot.kept:
                stepper.discard(batch, slot, entry)
            stepper.note(batch, slot, order)
            stepper.stopped(batch, slot)
        batch.answer(caller)

    def _retry(self, batch: Batch, slot: Slot, retry: Retry, caller: Caller) -> None:
        run = None if slot.actor is None else slot.actor.run
        if retry.by is not None:  # A parent that is being retried: it hears from its child when that ends.
            if slot.outcome is not None and run is not None and run.parent == retry.by:
                self.stepper.step(batch, slot, retry)
            elif slot.outcome is not None and slot.outcome.state == "completed":
                batch.answer(caller, slot.outcome.output)
            elif slot.run is None and slot.parked is None:
                batch.refuse(caller, Failure(NOT_RETRYABLE, not_running(slot)))
            return
        if slot.broken is not None:
            slot.lost_its_state = True  # The next try reads the store again, in case it has been repaired.
            refusal = f"the run {slot.id!r} stays parked: {slot.broken}"
        elif slot.parked is not None:
            self.stepper.resume(batch, slot)
            refusal = slot.parked and f"the run {slot.id!r} is parked again: {slot.parked}"
        elif slot.outcome is None or slot.outcome.state != "failed":
            refusal = f"the run {slot.id!r} is running" if slot.run else not_running(slot)
            refusal += "; only a failed or parked run can be retried" if slot.exists else ""
        elif not self.stepper.step(batch, slot, retry):
            refusal = f"the run {slot.id!r} failed in a context or an output, and would fail there again"
        else:
            refusal = None
        batch.answer(caller, failure=Failure(NOT_RETRYABLE, refusal) if refusal else None)

    def _move(self, batch: Batch, slot: Slot, move: MoveTo, caller: Caller) -> None:
        """The answer is whether it has moved already."""
        program = self._library.resolve(move.ref, None)
        interpreter = None if slot.run is None else slot.run.interpreter
        if isinstance(program, Failure):
            refusal: str | None = program.message
        elif interpreter is None:
            refusal = "it is parked" if slot.parked else not_running(slot)
        else:
            upgrade = Upgrade(program, move.states)
            refusal = upgrading.misfit(interpreter, upgrade)
            if refusal is None and not move.dry_run:
                self.stepper.step(batch, slot, upgrade)
                refusal = interpreter.upgrade_refusal
        if refusal is None:
            batch.answer(caller, codec.encode(interpreter is not None and interpreter.upgrade is None))
        else:
            batch.refuse(caller, Failure("Misfit", refusal))
