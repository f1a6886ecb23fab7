"""The runs that a partition has in memory, and what each kind of mail does to one."""

import math
from collections.abc import Callable
from typing import assert_never

from callboard.actors.behaviours.calls import CANNOT_RESUME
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
    Terminate,
    Upgrade,
    Wake,
)
from callboard.actors.behaviours.run import Run
from callboard.actors.behaviours.world import Fault, Observer
from callboard.actors.runtime.admission import Admission, not_running
from callboard.actors.runtime.attempts import Attempts, QueueOf
from callboard.actors.runtime.batch import Batch
from callboard.actors.runtime.fold import Fold
from callboard.actors.runtime.formats import dump
from callboard.actors.runtime.library import Library
from callboard.actors.runtime.mail import Answer, Gone, Inspect, MoveTo, ReadTail, Watch
from callboard.actors.runtime.records import Caller, ClientCall, Delivery, Forgotten, LogChunk, Parked, Reconsider
from callboard.actors.runtime.registry import Registry
from callboard.actors.runtime.run_actor import RunActor, Step, reason_for
from callboard.actors.runtime.slot import Slot
from callboard.actors.runtime.status import status_of
from callboard.actors.runtime.stepper import Stepper
from callboard.spec import codec


class Residents:
    def __init__(
        self,
        fold: Fold,
        library: Library,
        registry: Registry,
        random_bytes: Callable[[int], bytes],
        observer_of: Callable[[str], Observer],
        queue_of: QueueOf,
        dedupe_sec: float,
    ) -> None:
        self.slots: dict[str, Slot] = {}
        self.loading: set[str] = set()
        self.registry = registry
        self.attempts = Attempts(fold, queue_of)
        self.stepper = Stepper(observer_of, self.attempts)
        self._fold = fold
        self._library = library
        self._admission = Admission(self.stepper, library, random_bytes, dedupe_sec)

    def is_unused(self, run_id: str) -> bool:
        """Whether nothing is stored under the id."""
        return run_id not in self._fold.tails and run_id not in self.loading and self.registry.place_of(run_id) is None

    def slot_for(self, delivery: Delivery) -> Slot | None:
        """None if the run has to be loaded first."""
        slot, content = self.slots.get(delivery.run), delivery.content
        if slot is None and ((type(content) is Open and content.rule == "generated") or self.is_unused(delivery.run)):
            slot = self.slots[delivery.run] = Slot(delivery.run, self._library)
        elif slot is not None and slot.lost_its_state and isinstance(content, (Retry, Terminate, Reconsider)):
            del self.slots[delivery.run]
            return None
        return slot

    def deliver(self, batch: Batch, slot: Slot, delivery: Delivery) -> None:
        stepper, content, caller = self.stepper, delivery.content, delivery.caller
        slot.used_at_us = batch.now_us
        if slot.broken is not None and slot.parked is None:
            stepper.park(batch, slot, slot.broken)
        # The commonest go by their exact type, which takes a fraction of the time of a `match`.
        if type(content) is Settled:
            address = Address(slot.id, content.incarnation, content.operation, content.attempt)
            self.attempts.ended(batch, address, caller)
            stepper.step(batch, slot, content)
        elif type(content) is Deliver:
            self._admission.deliver(batch, slot, content, caller)
        elif type(content) is Open:
            self._admission.open(batch, slot, content, caller)
        else:
            self._deliver_rarer(batch, slot, delivery)

    def _deliver_rarer(self, batch: Batch, slot: Slot, delivery: Delivery) -> None:
        stepper, content, caller = self.stepper, delivery.content, delivery.caller
        match content:
            case Watch() | Inspect() | ReadTail():
                if isinstance(caller, ClientCall):
                    self._query(batch, slot, content, caller)
            case Wake():
                batch.touch(slot)  # Even if the timer is no longer the run's: this sets the one that is.
                stepper.fire_timers(batch, slot, content.until_us)
            case Reply():
                self._admission.reply(batch, slot, content)
            case Continue() | Recovered():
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
            case Gone():
                self._give_up_attempts(batch, slot, content)
            case Reconsider():
                if slot.is_lacking:
                    self._retry(batch, slot, Retry(), None)
            case Forgotten():
                if slot.serial == content.serial and slot.run is None and slot.parked is None and not slot.early:
                    stepper.note(batch, slot, content)
            case Settled() | Deliver() | Open():
                raise AssertionError(content)
            case _:
                assert_never(content)

    def _give_up_attempts(self, batch: Batch, slot: Slot, gone: Gone) -> None:
        """A missed heartbeat fails an attempt. A holder that is known to be dead has only lost it."""
        lost = self.attempts.give_up(batch, slot.id, gone)
        for address, keeping in lost.items():
            if keeping.patience_sec is not None and math.isfinite(gone.silence_sec):
                failure = Failure("TimeoutError", f"its worker gave no heartbeat for {keeping.patience_sec:g} s")
                settled = Settled(address.incarnation, address.operation, address.attempt, failure=failure)
                self.stepper.step(batch, slot, settled)
        if lost:
            self.stepper.step(batch, slot, Recovered())

    def _query(self, batch: Batch, slot: Slot, query: Watch | Inspect | ReadTail, call: ClientCall) -> None:
        if not slot.exists:
            batch.tell(call.client, Answer(call.number, failure=Failure("NoSuchRun", not_running(slot)), refused=True))
        elif isinstance(query, Watch):
            self.stepper.watch(batch, slot, call, query)
        elif isinstance(query, Inspect):
            try:
                status = status_of(slot, with_variables=query.with_variables)
            except Exception as error:  # It reads parts of the run that no step has yet found to be damaged.
                self.stepper.park(batch, slot, reason_for(error, slot.id))
                status = status_of(slot)
            batch.tell(call.client, Answer(call.number, codec.encode(status)))
        else:
            parts = (self._fold.tails.get(slot.id), batch.record.touches.get(slot.id))
            lists = [part.entries for part in parts if part]
            if slot.filing.packed is not None:  # A client cannot tell which pack it is in.
                lists.insert(0, slot.filing.packed.first_entries)
            entries = [entry for some in lists for entry in some if entry.serial > query.after]
            batch.tell(call.client, Answer(call.number, dump(LogChunk(0, entries))))

    def _end(self, batch: Batch, slot: Slot, order: Cancel | Terminate, caller: Caller) -> None:
        stepper, refusal = self.stepper, None
        if isinstance(order, Terminate) and slot.parked is not None:
            if slot.actor is not None and slot.broken is None and slot.outcome is None:
                stepper.resume(batch, slot, first=order)
            else:
                stepper.write_off(batch, slot, order)
        elif isinstance(order, Terminate) and slot.outcome is not None and slot.outcome.state == "failed":
            if order.even_if_failed:
                stepper.write_off(batch, slot, order)
            else:
                refusal = f"{not_running(slot)}; to give it up, so that a trigger may start a new one, add --force"
        elif not stepper.step(batch, slot, order):
            refusal = not_running(slot)
        error_type = "NotRunning" if slot.exists else "NoSuchRun"
        batch.answer(caller, failure=Failure(error_type, refusal) if refusal else None)

    def _retry(self, batch: Batch, slot: Slot, retry: Retry, caller: Caller) -> None:
        if retry.by is not None:  # A parent that is being retried: it hears from its child when that ends.
            if self.stepper.step(batch, slot, retry) or slot.run is not None:
                return
            if slot.outcome is not None and slot.outcome.state == "completed":
                batch.answer(caller, slot.outcome.output)
            elif slot.outcome is not None and slot.outcome.state == "failed":
                batch.refuse(caller, slot.outcome.failure or CANNOT_RESUME)  # It would fail there again.
            else:
                batch.refuse(caller, CANNOT_RESUME)
            return
        refusal: str | None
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
            refusal = slot.parked and f"the run {slot.id!r} is now parked: {slot.parked}"
        error_type = "NotRetryable" if slot.exists else "NoSuchRun"
        batch.answer(caller, failure=Failure(error_type, refusal) if refusal else None)

    def _move(self, batch: Batch, slot: Slot, move: MoveTo, caller: Caller) -> None:
        """The answer is whether it has moved already; in a dry run, whether it would at once."""
        program, run = self._library.resolve(move.ref, None), slot.run
        moved: bool | str
        if isinstance(program, Failure):
            moved = program.message
        elif run is None or run.interpreter is None:
            moved = "it is parked" if slot.parked else not_running(slot)
        elif run.interpreter.main.frames[0].state.program == program:
            moved = True  # Mapping its state a second time could move it on to another.
        elif reason := upgrading.wrong_kind(run.interpreter, upgrade := Upgrade(program, move.states)):
            moved = reason
        elif move.dry_run:
            moved = self._rehearse(run, Step(upgrade, batch.now_us, 0))
            batch.spend()
        else:
            self.stepper.step(batch, slot, upgrade)
            moved = slot.parked or _has_moved(run)
        if isinstance(moved, str):
            batch.refuse(caller, Failure("Misfit", moved))
        else:
            batch.answer(caller, codec.encode(moved))

    def _rehearse(self, run: Run, step: Step) -> bool | str:
        """Upgrade a copy of the run, and throw it away with its effects."""
        try:
            understudy = RunActor.spawn(run.core.id, self._library, run.snapshot())
        except Fault as fault:
            return str(fault)
        understudy.take(step)
        return str(understudy.fault) if understudy.run is None else _has_moved(understudy.run)


def _has_moved(run: Run) -> bool | str:
    """Or why it does not fit."""
    assert run.interpreter is not None
    return run.interpreter.upgrade_refusal or run.interpreter.upgrade is None
