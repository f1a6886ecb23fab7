"""The runs that a partition has in memory, and what each kind of mail does to one."""

import math
from typing import assert_never

from callboard.actors.behaviours.calls import CANNOT_RESUME
from callboard.actors.behaviours.effects import Open, OpenBooked
from callboard.actors.behaviours.messages import (
    Address,
    Cancel,
    Continue,
    Deliver,
    Failure,
    Pause,
    Recovered,
    Reply,
    Resume,
    Retry,
    Settled,
    Terminate,
    Upgrade,
    Verdict,
    Wake,
)
from callboard.actors.behaviours.world import Fault
from callboard.actors.runtime.partition.admission import Admission
from callboard.actors.runtime.partition.attempts import Attempts
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.passivation import PassivatedRuns
from callboard.actors.runtime.partition.stepper import Stepper
from callboard.actors.runtime.protocol.filing import Whereabouts
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import (
    QUERIES,
    Answer,
    Gone,
    Inspect,
    MoveTo,
    Query,
    Queueing,
    ReadTail,
    Rejoin,
    Routed,
    Steering,
    Watch,
)
from callboard.actors.runtime.protocol.partition_records import Caller, ClientCall, Delivery, Reconsider
from callboard.actors.runtime.protocol.records import Forgotten, Parking, RunRecord
from callboard.actors.runtime.run.actor_messages import Step
from callboard.actors.runtime.run.run_actor import parking_for
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Broken, Held, Parked, Running
from callboard.actors.runtime.run.status import (
    in_another_namespace,
    no_such_run,
    not_running,
    note_queue,
    state_of,
    status_of,
    where_it_stands,
)
from callboard.spec.values import codec

_NOTHING_TO_RESUME = (
    "a document that failed in a context or an output would fail there again, and Python code keeps nothing to go on "
    "from if it never began, failed under version 0.1, had been given over 16 MB, or failed just before a crash and "
    "came back under code that does not fit its history"
)
_Question = Watch | Inspect | Query | ReadTail
_RESUMING = frozenset({Retry, Terminate, Reconsider})


class Dispatcher:
    def __init__(self, environment: Environment, fold: Fold) -> None:
        self.slots: dict[str, Slot] = {}
        self.loading: set[str] = set()
        self.passivated_runs = PassivatedRuns(fold, self.slots, environment.catalog)
        self.attempts = Attempts(fold, environment.queue_of, environment.settings.pace.isolation_sec)
        self.stepper = Stepper(environment, self.attempts)
        self._fold = fold
        self._catalog = environment.catalog
        self._filed_runs = environment.filed_runs
        self._admission = Admission(
            self.stepper, self.attempts.throttle, environment.catalog, environment.settings.dedupe_sec
        )
        self.feeder = self._admission.feeder
        self._holds = self._admission.holds

    def needs_loading(self, run_id: str) -> bool:
        """Of a run that is not in memory."""
        if self._awaits_its_load(run_id):
            return True
        if run_id in self._fold.tails:
            return self.passivated_runs.record_of(run_id) is None
        return self._filed_runs.needs_loading(run_id)

    def _awaits_its_load(self, run_id: str) -> bool:
        state = self._fold.state
        return run_id in self.loading or run_id in state.busy or run_id in state.held

    def _recall(self, run_id: str) -> Slot | None:
        if self._awaits_its_load(run_id):
            return None
        return (self.passivated_runs if run_id in self._fold.tails else self._filed_runs).recall(run_id)

    def slot_for(self, delivery: Delivery) -> Slot | None:
        """None if the run has to be loaded first."""
        if (slot := self.slots.get(delivery.run)) is None:
            run_id, content = delivery.run, delivery.content
            if type(content) is Open and content.rule == "generated":
                slot = self.slots[run_id] = Slot(run_id, self._catalog)
            elif (slot := self._recall(run_id)) is not None:
                self.slots[run_id] = slot
        elif type(delivery.content) in _RESUMING and slot.must_be_reloaded:
            del self.slots[delivery.run]
            return None
        return slot

    def deliver(self, batch: Batch, slot: Slot, delivery: Delivery) -> None:
        content, caller = delivery.content, delivery.caller
        slot.used_at_us = batch.now_us
        if (delivery.namespace or self._catalog.namespaces) and _is_for_another_namespace(slot, delivery):
            _turn_away(batch, slot, delivery)
            return
        if type(slot.state) is Broken and slot.state.parking is None:
            self.stepper.park(batch, slot, slot.state.fault)
            self.feeder.flush(batch, slot)
        if type(content) is Settled:
            self._settle(batch, slot, content, caller)
        elif type(content) is Deliver:
            self._admission.deliver(batch, slot, content, caller)
        elif type(content) is Open:
            self._admission.open(batch, slot, content, caller)
        elif isinstance(content, _Question):
            if type(caller) is ClientCall:
                self._query(batch, slot, content, caller)
        elif isinstance(content, Wake):
            slot.woken_by_us = None
            batch.touch(slot)  # Even if the timer is no longer the run's: this sets the one that is.
            self.feeder.fire_timers(batch, slot, content.until_us)
        elif isinstance(content, Reply):
            self._admission.reply(batch, slot, content)
        elif isinstance(content, Continue):
            batch.touch(slot)
            self.feeder.go_on(batch, slot)
        elif isinstance(content, Recovered):
            batch.touch(slot)
            self.feeder.recover(batch, slot)
        elif isinstance(content, Steering):
            self._steer(batch, slot, content, caller)
        elif isinstance(content, Queueing):
            self._queue(batch, slot, content, caller)
        elif isinstance(content, Parking):
            if slot.is_running:
                self.stepper.park(batch, slot, content)
        elif isinstance(content, Gone):
            self._give_up_attempts(batch, slot, content)
        elif isinstance(content, Reconsider):
            self._reconsider(batch, slot)
        elif isinstance(content, Forgotten):
            if slot.serial == content.serial and not slot.is_running and not slot.keeps_mail and not slot.early:
                self.stepper.note(batch, slot, content)
        else:
            assert_never(content)

    def _steer(self, batch: Batch, slot: Slot, order: Steering, caller: Caller) -> None:
        if isinstance(order, Cancel | Terminate):
            self._end(batch, slot, order, caller)
        elif isinstance(order, Retry):
            self._retry(batch, slot, order, caller)
        elif isinstance(order, Pause):
            self._holds.pause(batch, slot, caller)
        elif isinstance(order, Resume):
            self._holds.resume(batch, slot, caller)
        else:
            self._move(batch, slot, order, caller)

    def _queue(self, batch: Batch, slot: Slot, content: Queueing, caller: Caller) -> None:
        if isinstance(content, OpenBooked):
            self._admission.open_booked(batch, slot, content)
        elif isinstance(content, Rejoin):
            self._holds.rejoin(batch, slot, caller)
        elif not isinstance(content, Verdict):
            self._admission.tell_gate(batch, slot, content)
        elif content.attempt is None:
            self._holds.take_verdict(batch, slot, content)
        elif (failure := self.attempts.take_verdict(batch, content.attempt, content)) is not None:
            self._settle(batch, slot, failure, None)

    def _settle(self, batch: Batch, slot: Slot, settled: Settled, caller: Caller) -> None:
        self.attempts.ended(batch, Address(slot.id, settled.incarnation, settled.operation, settled.attempt), caller)
        if (
            settled.failure is not None
            and slot.is_running
            and (family := slot.family)
            and family.parent
            and batch.is_stopped(family.marks)
        ):
            # Its cancel is on its way. It is not to fail, or try again, over a child that was stopped before it.
            self.feeder.flush(batch, slot)
            self.stepper.step(batch, slot, Cancel(family.parent))
        self.feeder.result(batch, slot, settled)

    def _give_up_attempts(self, batch: Batch, slot: Slot, gone: Gone) -> None:
        """A missed heartbeat fails an attempt. A holder that is known to be dead has only lost it."""
        lost = self.attempts.give_up(batch, slot.id, gone)
        for address, placement in lost.items():
            if placement.patience_sec is not None and math.isfinite(gone.silence_sec):
                failure = Failure("TimeoutError", f"its worker gave no heartbeat for {placement.patience_sec:g} s")
                settled = Settled(address.incarnation, address.operation, address.attempt, failure=failure)
                self.stepper.step(batch, slot, settled)
        if lost:
            self.feeder.recover(batch, slot)

    def _query(self, batch: Batch, slot: Slot, query: _Question, call: ClientCall) -> None:
        if not slot.exists:
            batch.tell(call.client, Answer(call.number, failure=Failure("NoSuchRun", not_running(slot)), refused=True))
        elif isinstance(query, Watch):
            self.stepper.waiters.watch(batch, slot, call)
        elif isinstance(query, Query):
            batch.tell(call.client, _answer_to(query, slot, call))
        elif isinstance(query, Inspect):
            try:
                status = status_of(slot, with_variables=query.with_variables)
            except Exception as error:  # It reads parts of the run that no step has yet found to be damaged.
                self.stepper.park(batch, slot, parking_for(error, slot.id))
                status = status_of(slot)
            if (booking := self.attempts.throttle.first_booking(slot.id)) is not None:
                note_queue(status, booking, "one of its calls")
            batch.tell(call.client, Answer(call.number, codec.encode(status)))
        else:
            parts = (self._fold.tails.get(slot.id), batch.record.touches.get(slot.id))
            entries = [entry for part in parts if part for entry in part.entries if entry.serial > query.after]
            batch.tell(call.client, Answer(call.number, dump(Whereabouts(self._filed_runs.place_of(slot.id), entries))))

    def _end(self, batch: Batch, slot: Slot, order: Cancel | Terminate, caller: Caller) -> None:
        stepper, refusal = self.stepper, None
        self.feeder.flush(batch, slot)
        if isinstance(order, Terminate) and (order.even_if_failed or not slot.has_failed):
            batch.stop_family(slot.family)  # Even if it has ended: its descendants may be ahead of their cancels.
        if isinstance(order, Terminate) and type(slot.state) is Parked and type(slot.state.before) is Held:
            self.feeder.resume(batch, slot)  # It stays held, and so takes no step.
        if isinstance(order, Terminate) and slot.parking is not None:
            if type(slot.state) is Parked and type(slot.state.before) is Running:
                self.feeder.resume(batch, slot, first=order)
            else:
                stepper.write_off(batch, slot, order)
        elif type(slot.state) is Held:
            self._holds.end(batch, slot, order)
        elif isinstance(order, Terminate) and slot.has_failed:
            if order.even_if_failed:
                stepper.write_off(batch, slot, order)
            else:
                refusal = f"{not_running(slot)}; to give it up, so that a trigger may start a new one, add --force"
        elif not stepper.step(batch, slot, order, batch.mail_stored_at_us):
            refusal = not_running(slot)
        error_type = "NotRunning" if slot.exists else "NoSuchRun"
        batch.answer(caller, failure=Failure(error_type, refusal) if refusal else None)

    def _reconsider(self, batch: Batch, slot: Slot) -> None:
        if slot.parking is not None and slot.parking.lacks_code:
            self._retry(batch, slot, Retry(), None)

    def _retry(self, batch: Batch, slot: Slot, retry: Retry, caller: Caller) -> None:
        if slot.booking is not None and self._holds.retry(batch, slot, retry, caller):
            return
        if retry.by is not None:  # A parent that is being retried: it hears from its child when that ends.
            if self.stepper.step(batch, slot, retry) or slot.is_running:
                return
            if slot.outcome is not None and slot.outcome.state == "completed":
                batch.answer(caller, slot.outcome.output)
            elif slot.outcome is not None and slot.outcome.state == "failed":
                batch.refuse(caller, slot.outcome.failure or CANNOT_RESUME)  # It would fail there again.
            else:
                batch.refuse(caller, CANNOT_RESUME)
            return
        refusal: str | None
        if (fault := slot.fault) is not None:
            slot.reload_at_next_try()
            refusal = f"the run {slot.id!r} stays parked: {fault.reason}"
        elif type(slot.state) is Parked:
            self.feeder.resume(batch, slot)
            refusal = _if_parked(slot, "is parked again")
            if state_of(slot) == "queued":  # It may have had to let its turn go.
                self._holds.queue_again(batch, slot)
        elif not slot.has_failed:
            refusal = where_it_stands(slot)
            refusal += "; only a failed or parked run can be retried" if slot.exists else ""
        elif not self.stepper.step(batch, slot, retry):
            refusal = f"the run {slot.id!r} cannot be retried: {_NOTHING_TO_RESUME}"
        else:
            refusal = _if_parked(slot, "is now parked")
        error_type = "NotRetryable" if slot.exists else "NoSuchRun"
        batch.answer(caller, failure=Failure(error_type, refusal) if refusal else None)

    def _move(self, batch: Batch, slot: Slot, move: MoveTo, caller: Caller) -> None:
        """The answer is whether it has moved already; in a dry run, whether it would at once."""
        if not move.dry_run:
            self.feeder.flush(batch, slot)
        program = self._catalog.resolve(move.ref, None)
        moved: bool | str
        if isinstance(program, Failure):
            moved = program.message
        elif not slot.has_begun:
            moved = f"it is {state_of(slot)}" if slot.keeps_mail else not_running(slot)
        elif (moved := slot.check_upgrade(upgrade := Upgrade(program, move.states))) is False:
            if move.dry_run:
                moved = self._dry_run(slot, Step(upgrade, batch.now_us, 0))
                batch.spend()
            else:
                self.stepper.step(batch, slot, upgrade, batch.mail_stored_at_us)
                moved = type(slot.state) is not Held and _has_moved(slot)
        if isinstance(moved, str):
            batch.refuse(caller, Failure("Misfit", moved))
        else:
            batch.answer(caller, codec.encode(moved))

    def _dry_run(self, slot: Slot, step: Step) -> bool | str:
        """Upgrade a copy of the run, and throw it away with its effects."""
        try:
            copy = Slot(slot.id, self._catalog, RunRecord(slot.id, about=slot.about, snapshot=slot.snapshot()))
        except Fault as fault:
            return str(fault)
        if copy.is_running:
            copy.take(step)
        moved = _has_moved(copy)
        copy.discard()
        return moved


def _is_for_another_namespace(slot: Slot, delivery: Delivery) -> bool:
    """A start is left to admission, which goes by the workflow that it names."""
    caller, content = delivery.caller, delivery.content
    namespace = caller.via.home if type(caller) is Routed and caller.via is not None else delivery.namespace
    if not namespace or not slot.exists or type(content) is Open:
        return False
    if slot.about is None:  # It is damaged. A trigger's event is kept for it, but nobody is shown it on a guess.
        return type(caller) is not Routed
    return slot.about.namespace != namespace


def _turn_away(batch: Batch, slot: Slot, delivery: Delivery) -> None:
    """A client gets just what it would if there were no such run."""
    caller, content, absent = delivery.caller, delivery.content, no_such_run(slot.id)
    if type(content) is Deliver:
        reason = in_another_namespace(slot.id) if type(caller) is Routed else absent
        batch.refuse(caller, Failure("EventDeliveryError", reason, code=404), slot.id, content.event)
    elif type(content) in QUERIES and type(caller) is ClientCall:
        batch.tell(caller.client, Answer(caller.number, failure=Failure("NoSuchRun", absent), refused=True))
    else:
        batch.refuse(caller, Failure("NoSuchRun", absent))


def _answer_to(query: Query, slot: Slot, call: ClientCall) -> Answer:
    answer = slot.answer(query.name)
    if answer is None:
        if type(slot.state) is Held:
            reason = f"{where_it_stands(slot)}, and answers no query until it has begun"
            return Answer(call.number, failure=Failure("NotRunning", reason), refused=True)
        reason = _if_parked(slot, "is parked, and answers no query until it goes on") or not_running(slot)
        return Answer(call.number, failure=Failure("Parked", reason), refused=True)
    if isinstance(answer, Failure):
        return Answer(call.number, failure=answer, refused=bool(answer.code))
    return Answer(call.number, answer)


def _has_moved(slot: Slot) -> bool | str:
    """Or why it does not fit."""
    if (parking := slot.parking or slot.fault) is not None:
        return parking.reason
    described = slot.describe("summary")
    return described is None or described.upgrade_refusal or not described.is_upgrading


def _if_parked(slot: Slot, how: str) -> str | None:
    return None if slot.parking is None else f"the run {slot.id!r} {how}: {slot.parking.reason}"
