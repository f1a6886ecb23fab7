"""Gives runs their messages, and sees to what follows: attempts to track, watchers to tell, parking and resuming."""

from callboard.actors.behaviours.messages import (
    Continue,
    Deliver,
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
from callboard.actors.runtime.partition.attempts import Attempts
from callboard.actors.runtime.partition.batch import Batch, Order
from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.lifecycle import report_step, report_stop
from callboard.actors.runtime.partition.ready import Stopped, TakenStep
from callboard.actors.runtime.protocol.mail import Answer, Watch
from callboard.actors.runtime.protocol.records import ClientCall, Entry, Expired, Happening, Parking, Resumed, RunCall
from callboard.actors.runtime.run.actor_messages import Step
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Running

POISON = Parking("node after node has died or hung while working on it", "other")

_WATCH_SEC = 300
_PROMPTS = (Wake, Continue, Recovered)
"""The partition's own. A parked run does not keep them: they are worked out again when it resumes."""


class Stepper:
    def __init__(self, environment: Environment, attempts: Attempts) -> None:
        self.condemned: str | None = None
        """A run whose step has brought nodes down. It is parked instead of being stepped."""
        self._clock_skips = environment.clock_skips
        """If so, a run that is ahead of the clock has skipped there under an earlier node, and keeps its time."""
        self._observer_of = environment.observer_of
        self._attempts = attempts
        self._watchers: dict[str, dict[ClientCall, tuple[Watch, float]]] = {}

    def step(self, batch: Batch, slot: Slot, message: Message) -> bool:
        """False if there is no run to take the message."""
        state = slot.state
        was_running = type(state) is Running
        if not was_running and slot.parking is not None:
            if not isinstance(message, _PROMPTS):
                self.note(batch, slot, message, batch.mail_stored_at_us)
            return True
        if (not was_running or type(message) is Retry) and not slot.takes(message):
            return False
        order: Order = self._attempts.order
        if type(message) is Recovered:
            if (alive := self._attempts.alive(slot.id)) is None:
                return True
            message, order = Recovered(alive), self._attempts.order_for_recovery(slot.id)
        now_us, caused_at_us = batch.now_us, slot.wake_at_us or 0 if type(message) is Wake else batch.mail_stored_at_us
        if self._clock_skips and type(state) is Running:
            now_us = max(now_us, state.standing.now_us)
        step = Step(
            message,
            now_us,
            batch.next_serial(),
            caused_at_us,
            None,
            self._observer_of(slot.id),
            batch.steps is not None,
        )
        fault = POISON if slot.id == self.condemned else slot.take(step)
        batch.spend(tasks=step.tasks_run)
        if fault is not None:
            self.park(batch, slot, fault, message)
            return True
        assert step.entry is not None
        batch.log(slot, step.entry)
        if batch.steps is not None:
            batch.steps.append(TakenStep(slot.id, slot.about, step))
        if step.news or not was_running:
            report_step(batch, slot, step)
        if step.effects:
            batch.carry_out(slot.id, step.effects, order)
        if step.outcome is not None and (was_running or type(message) is not Settled):
            self.stopped(batch, slot)
        return True

    def note(self, batch: Batch, slot: Slot, message: Message | Happening, stored_at_us: int = 0) -> None:
        entry = Entry(batch.next_serial(), batch.now_us, message, caused_at_us=stored_at_us)
        batch.log(slot, entry)
        slot.note(entry)

    def fire_timers(self, batch: Batch, slot: Slot, until_us: int) -> None:
        """One turn's worth of those that are due by then. None if that time came from a clock that was ahead."""
        if (wake_at_us := slot.wake_at_us) is None or not wake_at_us <= until_us <= batch.now_us:
            return
        if slot.is_running:
            self.step(batch, slot, Wake(until_us))
            return
        for early in slot.early:
            if early.until_us <= until_us:
                batch.dead_letter(f"no run {slot.id!r} was started within hold_sec", slot.id, early.event, early.via)
        self.note(batch, slot, Expired(until_us))

    def catch_up(self, batch: Batch, slot: Slot, until_us: int) -> None:
        """After an outage, timers that were due before a piece of mail was stored still come before it."""
        until_us = min(until_us, batch.now_us - 1)
        while (wake_at_us := slot.wake_at_us) is not None and wake_at_us <= until_us:
            self.fire_timers(batch, slot, until_us)

    def park(self, batch: Batch, slot: Slot, parking: Parking, untaken: Message | None = None) -> None:
        entry = Entry(batch.next_serial(), batch.now_us, parking)
        batch.log(slot, entry)
        slot.park(entry)
        if untaken is not None:
            self.step(batch, slot, untaken)
        self.stopped(batch, slot)

    def resume(self, batch: Batch, slot: Slot, first: Message | None = None) -> None:
        """Give a parked run that has been loaded again the mail that was kept for it."""
        kept, own_mail_stored_at_us = slot.kept, batch.mail_stored_at_us
        self.note(batch, slot, Resumed())
        if first is not None:
            self.step(batch, slot, first)
        for entry in kept:
            assert not isinstance(entry.message, Happening)
            batch.mail_stored_at_us = entry.caused_at_us or entry.time_us
            self.catch_up(batch, slot, batch.mail_stored_at_us - 1)
            if not self.step(batch, slot, entry.message):
                self.discard(batch, slot, entry)
        batch.mail_stored_at_us = own_mail_stored_at_us
        self.step(batch, slot, Recovered())

    def discard(self, batch: Batch, slot: Slot, kept: Entry) -> None:
        message, reason = kept.message, "the run ended before taking it"
        if isinstance(message, Deliver | Reply | Start):
            for event in message.events if isinstance(message, Start) else (message.event,):
                batch.dead_letter(reason, slot.id, event)
                if (asker := event.asker) is not None:
                    refusal = Reply(asker.correlation_id, event, Failure("ServiceError", reason, code=500))
                    batch.send(asker.reply_to, refusal)

    def write_off(self, batch: Batch, slot: Slot, order: Terminate) -> None:
        """End a run without stepping it: it has failed, or there is nothing in memory to step."""
        parent = None if (identity := slot.identify()) is None else identity.parent
        for entry in slot.kept:
            self.discard(batch, slot, entry)
            parent = entry.message.parent if type(entry.message) is Start else parent
        if parent is not None:
            batch.answer(RunCall(parent), failure=order.outcome.failure)
        self._attempts.withdraw_all(batch, slot.id)
        self.note(batch, slot, order)
        self.stopped(batch, slot)

    def watch(self, batch: Batch, slot: Slot, call: ClientCall, watch: Watch) -> None:
        self._watchers.setdefault(slot.id, {})[call] = watch, batch.monotonic_sec
        if not slot.is_running:
            self._tell_watchers(batch, slot)

    def stopped(self, batch: Batch, slot: Slot) -> None:
        """It has just ended, or been parked."""
        about, outcome = slot.about, slot.outcome
        if about is not None and (about.workflow is not None or outcome is None):
            state, reason = "parked", None if slot.parking is None else slot.parking.reason
            if outcome is not None:
                state, reason = outcome.state, outcome.reason and outcome.reason[:1000]
            batch.stopped.append(Stopped(slot.id, state, about, reason))
            report_stop(batch, slot, state, reason)
        if slot.id in self._watchers:
            self._tell_watchers(batch, slot)

    def forget_watchers(self, monotonic_sec: float) -> None:
        """A client that still waits keeps asking."""
        since = monotonic_sec - _WATCH_SEC
        for run_id, watchers in list(self._watchers.items()):
            self._watchers[run_id] = {call: asked for call, asked in watchers.items() if asked[1] > since}
            if not self._watchers[run_id]:
                del self._watchers[run_id]

    def _tell_watchers(self, batch: Batch, slot: Slot) -> None:
        for call, (watch, asked_at) in self._watchers.pop(slot.id).items():
            if (parking := slot.parking) is None:
                assert slot.outcome is not None
                batch.tell(call.client, Answer(call.number, slot.outcome.output, slot.outcome.failure))
            elif watch.or_parked:
                error_type = "NondeterminismError" if parking.kind == "changed_code" else "Parked"
                batch.tell(call.client, Answer(call.number, failure=Failure(error_type, parking.reason)))
            else:
                self._watchers.setdefault(slot.id, {})[call] = watch, asked_at
