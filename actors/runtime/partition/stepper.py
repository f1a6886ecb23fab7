"""Gives a run one message, and sees to what follows: effects to carry out, clients to tell, parking and ending."""

from collections.abc import Collection

from msgspec import structs

from callboard.actors.behaviours.effects import Effect, Open, Send, StartAttempt
from callboard.actors.behaviours.messages import (
    Address,
    Cancel,
    Continue,
    Deliver,
    Event,
    Failure,
    Message,
    Recovered,
    Reply,
    Retry,
    Settled,
    Start,
    Terminate,
    Wake,
)
from callboard.actors.behaviours.requests import ReturnAddress, return_address_of
from callboard.actors.runtime.partition.attempts import Attempts
from callboard.actors.runtime.partition.batch import TASKS_PER_MESSAGE, Batch, Order
from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.lifecycle import report_step, report_stop
from callboard.actors.runtime.partition.ready import Stopped, TakenStep
from callboard.actors.runtime.partition.waiters import Waiters
from callboard.actors.runtime.protocol.mail import Via, events_in
from callboard.actors.runtime.protocol.partition_records import RunCall
from callboard.actors.runtime.protocol.records import (
    Deferred,
    Dropped,
    Enclosure,
    Entry,
    Happening,
    Parking,
    decode_fallback,
)
from callboard.actors.runtime.run.actor_messages import Step
from callboard.actors.runtime.run.backlog import Lag
from callboard.actors.runtime.run.salvage import Salvage
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Absent, Running

POISON = Parking("node after node has died or hung while working on it", "other")

LONGEST_HOLD_US = 10 * 10**6
"""For which a run's events wait for a call that it made while it was behind the clock."""

_LATE_US = 500_000
"""A run that is less far behind the clock is only busy."""
_NEVER_TAKEN = "the run ended before taking it"
_PROMPTS = (Wake, Continue, Recovered)
"""The partition's own. A run that is parked or held does not keep them: they are worked out again when it resumes."""


class Stepper:
    def __init__(self, environment: Environment, attempts: Attempts) -> None:
        self.condemned: str | None = None
        """A run whose step has brought nodes down. It is parked instead of being stepped."""
        self._clock_skips = environment.clock_skips
        """If so, a run that is ahead of the clock has skipped there under an earlier node, and keeps its time."""
        self._attempts = attempts
        self._order: Order = attempts.order
        self.waiters = Waiters()

    def step(
        self, batch: Batch, slot: Slot, message: Message, caused_at_us: int = 0, enclosure: Enclosure | None = None
    ) -> bool:
        """False if there is no run to take the message."""
        was_running = type(slot.state) is Running
        if not was_running or type(message) is Retry:
            if type(slot.state) is not Absent and slot.keeps_mail:
                self._keep(batch, slot, message, caused_at_us, enclosure)
                return True
            if not slot.takes(message):
                return False
        order = self._order
        if type(message) is Recovered:
            if (alive := self._attempts.alive(slot.id)) is None:
                return True
            message, order = Recovered((*alive, *message.alive)), self._attempts.order_for_recovery(slot.id)
        now_us = batch.now_us
        if self._clock_skips and type(slot.state) is Running:
            now_us = max(now_us, slot.state.standing.now_us)
        serial = batch.serial = batch.serial + 1
        step = Step(message, now_us, serial, caused_at_us, enclosure, None, batch.observer, batch.steps is not None)
        fault = POISON if slot.id == self.condemned else slot.take(step)
        batch.room -= TASKS_PER_MESSAGE + step.tasks_run
        if fault is not None:
            self.park(batch, slot, fault, step)
            return True
        batch.log(slot, step.entry)
        if batch.steps is not None:
            batch.steps.append(TakenStep(slot.id, slot.about, step))
        if step.news or not was_running:
            report_step(batch, slot, step)
        if step.effects:
            batch.carry_out(slot, step.effects, order, step.ties)
        if (slot.lag is not None or (caused_at_us and caused_at_us <= now_us - _LATE_US)) and not self._clock_skips:
            slot.lag = _lag_after(step, slot.lag)
        if step.outcome is not None and (was_running or type(message) is not Settled):
            self._ended(batch, slot, step)
        return True

    def _ended(self, batch: Batch, slot: Slot, step: Step) -> None:
        self.stopped(batch, slot)
        if slot.booking is not None:
            batch.leave(slot.booking, has_begun=True)
        family, message = slot.family, step.message
        # One that its parent has cancelled is covered by the mark of the run at which that began.
        is_cancelled = step.outcome is not None and step.outcome.state == "cancelled" and not step.can_retry
        if is_cancelled and family and (family.parent is None or (type(message) is Cancel and message.by is None)):
            batch.stop_family(family)
        for letter in reversed(step.left_over):
            self.note(batch, slot, Deferred(Deliver(letter.event), 1, Enclosure(letter.fallback), is_left_over=True))

    def note(self, batch: Batch, slot: Slot, message: Terminate | Happening) -> None:
        entry = Entry(batch.next_serial(), batch.now_us, message)
        batch.log(slot, entry)
        slot.note(entry)

    def park(self, batch: Batch, slot: Slot, parking: Parking, failed: Step | None = None) -> None:
        askers = failed.open_requests if failed is not None and failed.fault is not None else slot.open_requests()
        entry = Entry(batch.next_serial(), batch.now_us, parking)
        batch.log(slot, entry)
        slot.park(entry)
        slot.lag = None
        for asker in askers:
            self.waiters.say_it_is_parked(batch, slot, asker)
        if failed is not None:
            self._keep(batch, slot, failed.message, failed.caused_at_us, failed.enclosure, told=askers)
        self.stopped(batch, slot)

    def _keep(
        self,
        batch: Batch,
        slot: Slot,
        message: Message,
        caused_at_us: int,
        enclosure: Enclosure | None,
        told: Collection[ReturnAddress] = (),
    ) -> None:
        if isinstance(message, _PROMPTS):
            return
        serial, is_held = batch.next_serial(), slot.parking is None
        entry = Entry(serial, batch.now_us, message, caused_at_us=caused_at_us, enclosure=enclosure, is_held=is_held)
        batch.log(slot, entry)
        slot.note(entry)
        if is_held:
            return
        for event in message.events if type(message) is Start else events_in(message):
            if (asker := return_address_of(event)) is not None and asker not in told:
                self.waiters.say_it_is_parked(batch, slot, asker)

    def discard(self, batch: Batch, slot: Slot, message: object, enclosure: Enclosure | None) -> None:
        """Of a message that no run will take."""
        via = None if enclosure is None or enclosure.fallback is None else decode_fallback(enclosure.fallback).via
        if isinstance(message, Deliver | Start) or (isinstance(message, Reply) and not message.is_refusal):
            for event in message.events if isinstance(message, Start) else (message.event,):
                self._give_up(batch, slot, event, _NEVER_TAKEN, via)

    def _give_up(self, batch: Batch, slot: Slot, event: Event, reason: str, via: Via | None = None) -> None:
        batch.dead_letter(reason, slot.id, event, via)
        if event.asker is not None and (asker := return_address_of(event)) is not None:
            batch.refuse_request(asker, Failure("EventDeliveryError", reason, code=500))

    def write_off(self, batch: Batch, slot: Slot, order: Terminate | Dropped, *, tells_parent: bool = True) -> None:
        """End a run without stepping it: it has failed or is queued, or there is nothing in memory to step."""
        parent = None if slot.family is None else slot.family.parent
        if (identity := slot.identify()) is not None:
            parent = identity.parent
        if (salvage := slot.salvage) is not None:
            parent = parent or salvage.parent
            self._hand_over(batch, slot, salvage)
        for entry in (*(slot.held.kept if slot.held and slot.parking else ()), *slot.kept):
            if not (type(order) is Dropped and order.unstarted and order.unstarted.start is entry.message):
                self.discard(batch, slot, entry.message, entry.enclosure)
            parent = entry.message.parent if type(entry.message) is Start else parent
        if parent is not None and tells_parent:
            batch.answer(RunCall(parent), failure=order.outcome.failure)
        self._attempts.withdraw_all(batch, slot.id)
        if slot.booking is not None:
            batch.leave(structs.replace(slot.booking, passed=len(slot.booking.quotas)))  # Wherever it has got to.
        self.note(batch, slot, order)
        self.stopped(batch, slot)

    def _hand_over(self, batch: Batch, slot: Slot, salvage: Salvage) -> None:
        """Do for a run that cannot be rebuilt what it would have done at its end."""
        for event in salvage.untaken_events():
            if event.asker is None or not event.asker.is_input:
                self._give_up(batch, slot, event, _NEVER_TAKEN)
        for event in salvage.doubtful_events():
            self._give_up(batch, slot, event, "the run could not be rebuilt, so it is not known whether it took this")
        if slot.about is None or slot.about.workflow is not None:  # A queue's runs are not its to cancel.
            for child in salvage.children():
                batch.send(child.run, Cancel(Address(slot.id, salvage.incarnation, child.operation, child.attempt)))

    def stopped(self, batch: Batch, slot: Slot) -> None:
        """It has just ended, or been parked."""
        about, outcome = slot.about, slot.outcome
        if about is not None and (about.workflow is not None or outcome is None):
            if outcome is None:
                state, reason = "parked", slot.parking.reason if slot.parking else None
            else:
                state, reason = outcome.state, None if outcome.failure is None else str(outcome.failure)[:1000]
            batch.stopped.append(Stopped(slot.id, state, about, reason))
            report_stop(batch, slot, state, reason)
        self.waiters.tell_watchers(batch, slot)


def _lag_after(step: Step, before: Lag | None) -> Lag | None:
    """`feeder.py` says what this is for."""
    assert step.entry is not None
    assert step.standing is not None
    clock_us, message = step.entry.time_us, step.message
    if (behind_us := clock_us - step.standing.now_us) < _LATE_US or step.outcome is not None:
        return None
    if type(message) is Recovered and (before is None or before.calls > 0):
        return before  # It only repeats calls that are counted. But it may finish the work of a run that has yielded.
    calls = sum(map(_is_call, step.effects))
    if before is not None:
        calls += before.calls - (type(message) is Settled or type(message) is Reply)
    if calls <= 0 and not step.standing.has_work:
        return None
    if before is None or type(message) is Deliver:
        expects_events = type(message) is not Start or bool(message.events)
        return Lag(behind_us, clock_us, clock_us + min(behind_us, LONGEST_HOLD_US), calls, expects_events)
    return structs.replace(before, behind_us=behind_us, calls=calls)


def _is_call(effect: Effect) -> bool:
    if type(effect) is Send:
        return effect.answer_to is not None or type(effect.content) is Open
    return type(effect) is StartAttempt
