"""The runs that a partition has in memory, and what each kind of mail does to one."""

from collections.abc import Callable
from typing import assert_never, cast

from msgspec import msgpack, structs

from callboard.actors.behaviours.effects import Open, StartAttempt
from callboard.actors.behaviours.messages import (
    Address,
    Cancel,
    Continue,
    Deliver,
    Failure,
    Message,
    Recovered,
    Reply,
    Settled,
    Start,
    Suspend,
    Wake,
)
from callboard.actors.behaviours.post import mailbox_full
from callboard.actors.behaviours.world import Observer
from callboard.actors.runtime.batch import Batch, Caller
from callboard.actors.runtime.library import Library
from callboard.actors.runtime.mail import Answer, Inspect, Launch, Resume, Watch
from callboard.actors.runtime.records import ClientCall, Delivery, Entry, Parked
from callboard.actors.runtime.run_actor import Step
from callboard.actors.runtime.slot import Slot
from callboard.actors.runtime.status import status_of
from callboard.spec import codec
from callboard.spec.limits import UNTAKEN_EVENTS

_STARTED, _WAS_RUNNING = codec.encode(True), codec.encode(False)
_PROMPTS = (Wake, Continue, Suspend, Recovered)
"""The partition's own. A parked run does not keep them: they are worked out again when it resumes."""


class Residents:
    def __init__(
        self, library: Library, random_bytes: Callable[[int], bytes], observer_of: Callable[[str], Observer]
    ) -> None:
        self.slots: dict[str, Slot] = {}
        self._library = library
        self._random_bytes = random_bytes
        self._observer_of = observer_of
        self._attempts: dict[str, set[Address]] = {}
        """Those that this owner started, and whose results have not been applied."""
        self._watchers: dict[str, dict[ClientCall, Watch]] = {}

    def slot_for(self, delivery: Delivery) -> Slot | None:
        """None if the run has to be loaded first."""
        slot, content = self.slots.get(delivery.run), delivery.content
        if slot is None and isinstance(content, (Open, Launch)) and content.rule == "generated":
            slot = self.slots[delivery.run] = Slot(delivery.run, self._library)
        elif slot is not None and slot.lost_its_state and isinstance(content, Resume):
            del self.slots[delivery.run]
            return None
        return slot

    def deliver(self, batch: Batch, slot: Slot, delivery: Delivery) -> None:
        slot.used_at_us = batch.now_us
        if slot.broken is not None and slot.parked is None:
            self._park(batch, slot, slot.broken)
        if delivery.stored_at_us:
            self._catch_up(batch, slot, delivery.stored_at_us)
        content, caller = delivery.content, delivery.caller
        match content:
            case Deliver():
                if self._offer(batch, slot, content, caller) and not content.is_request:
                    batch.answer(caller)
            case Settled():
                self._attempt_ended(Address(slot.id, content.incarnation, content.operation, content.attempt))
                self._step(batch, slot, content)
            case Open() | Launch():
                self._open(batch, slot, content, caller)
            case Watch() | Inspect():
                if isinstance(caller, ClientCall):
                    self._query(batch, slot, content, caller)
            case Wake():
                self._wake(batch, slot, content)
            case Reply():
                if not batch.reply_to_client(content) and not self._step(batch, slot, content):
                    batch.dead_letter("the run that asked has ended", slot.id, content.event)
            case Cancel():
                self._cancel(batch, slot, content, caller)
            case Continue() | Suspend() | Recovered():
                batch.touch(slot)
                self._step(batch, slot, content)
            case Resume():
                self._resume(batch, slot, caller)
            case Parked():
                if slot.run is not None:
                    self._park(batch, slot, content.reason)
            case _:
                assert_never(content)

    def forget_watchers(self, is_known: Callable[[str], bool]) -> None:
        for run_id, watchers in list(self._watchers.items()):
            self._watchers[run_id] = {call: watch for call, watch in watchers.items() if is_known(call.client)}
            if not self._watchers[run_id]:
                del self._watchers[run_id]

    def _step(self, batch: Batch, slot: Slot, message: Message) -> bool:
        """False if there is no run to take the message."""
        if slot.parked is not None:
            self._keep(batch, slot, message)
            return True
        if slot.actor is None and type(message) is not Start:
            return False
        if type(message) is Recovered:
            message = Recovered(tuple(self._attempts.get(slot.id, ())))
        step = Step(message, batch.now_us, batch.next_serial())
        fault = slot.take(step, self._observer_of(slot.id))
        batch.spend(tasks=step.tasks_run)
        if fault is not None:
            self._park(batch, slot, fault)
            self._keep(batch, slot, message)
            return True
        assert step.entry is not None
        batch.log(slot, step.entry)
        if step.effects:
            first = len(batch.attempts)
            batch.carry_out(slot.id, step.effects)
            for attempt in batch.attempts[first:]:
                if type(attempt) is StartAttempt:
                    self._attempts.setdefault(slot.id, set()).add(attempt.address)
                else:
                    self._attempt_ended(attempt.address)
        if slot.outcome is not None:
            self._tell_watchers(batch, slot)
        return True

    def _attempt_ended(self, address: Address) -> None:
        if (attempts := self._attempts.get(address.run)) is not None:
            attempts.discard(address)
            if not attempts:
                del self._attempts[address.run]

    def _catch_up(self, batch: Batch, slot: Slot, stored_at_us: int) -> None:
        """After an outage, timers that were due before a piece of mail was stored still come before it."""
        until_us = min(stored_at_us, batch.now_us) - 1
        while (wake_at_us := slot.wake_at_us) is not None and wake_at_us <= until_us:
            self._step(batch, slot, Wake(until_us))

    def _wake(self, batch: Batch, slot: Slot, wake: Wake) -> None:
        batch.touch(slot)  # Even if the timer is no longer the run's: this sets the one that is.
        if (wake_at_us := slot.wake_at_us) is not None and wake_at_us <= wake.until_us:
            self._step(batch, slot, wake)

    def _offer(self, batch: Batch, slot: Slot, deliver: Deliver, caller: Caller) -> bool:
        run = slot.run
        if run is None and slot.parked is None:
            refusal = _not_running(slot)
        elif (len(slot.kept) if run is None else len(run.core.mailbox)) >= UNTAKEN_EVENTS.value:
            refusal = mailbox_full(slot.id)
        else:
            return self._step(batch, slot, deliver)
        batch.refuse(caller, "EventDeliveryError", refusal)
        return False

    def _open(self, batch: Batch, slot: Slot, request: Open | Launch, caller: Caller) -> None:
        events = request.start.events if isinstance(request, Open) else request.events
        if request.rule != "entity" and slot.exists:
            batch.refuse(caller, "AlreadyStarted", f"a run with the id {slot.id!r} exists")
            return
        if slot.actor is not None or slot.parked is not None:
            if all(self._offer(batch, slot, Deliver(event), caller) for event in events):
                batch.answer(caller, _WAS_RUNNING)
            return
        incarnation = self._random_bytes(12)
        if isinstance(request, Open):
            start = structs.replace(request.start, incarnation=incarnation)
        elif isinstance(found := self._library.resolve(request.ref, None), Failure):
            batch.answer(caller, failure=found)
            return
        else:
            start = Start(found, request.input, request.lineage, events, incarnation=incarnation)
        batch.answer(caller, _STARTED)
        self._step(batch, slot, start)

    def _cancel(self, batch: Batch, slot: Slot, cancel: Cancel, caller: Caller) -> None:
        if self._step(batch, slot, cancel):
            batch.answer(caller)
        else:
            batch.refuse(caller, "NotRunning", _not_running(slot))

    def _query(self, batch: Batch, slot: Slot, query: Watch | Inspect, call: ClientCall) -> None:
        if not slot.exists:
            batch.tell(call.client, Answer(call.number, failure=Failure("NoSuchRun", _not_running(slot)), refused=True))
        elif isinstance(query, Inspect):
            batch.tell(call.client, Answer(call.number, msgpack.encode(status_of(slot))))
        else:
            self._watchers.setdefault(slot.id, {})[call] = query
            if slot.run is None:
                self._tell_watchers(batch, slot)

    def _tell_watchers(self, batch: Batch, slot: Slot) -> None:
        for call, watch in self._watchers.pop(slot.id, {}).items():
            if slot.parked is None:
                assert slot.outcome is not None
                batch.tell(call.client, Answer(call.number, slot.outcome.output, slot.outcome.failure))
            elif watch.or_parked:
                batch.tell(call.client, Answer(call.number, failure=Failure("Parked", slot.parked)))
            else:
                self._watchers.setdefault(slot.id, {})[call] = watch

    def _park(self, batch: Batch, slot: Slot, reason: str) -> None:
        batch.log(slot, Entry(batch.next_serial(), batch.now_us, Parked(reason)))
        slot.parked, slot.actor = reason, None
        slot.lost_its_state = slot.broken is None
        self._tell_watchers(batch, slot)

    def _keep(self, batch: Batch, slot: Slot, message: Message) -> None:
        if not isinstance(message, _PROMPTS):
            slot.kept.append(Entry(batch.next_serial(), batch.now_us, message))
            batch.log(slot, slot.kept[-1])

    def _resume(self, batch: Batch, slot: Slot, caller: Caller) -> None:
        if slot.parked is None:
            batch.refuse(caller, "NotParked", f"the run {slot.id!r} is not parked")
            return
        if slot.broken is not None:
            slot.lost_its_state = True  # The next try reads the store again, in case it has been repaired.
            batch.refuse(caller, "Parked", f"the run {slot.id!r} stays parked: {slot.broken}")
            return
        kept, slot.kept, slot.parked = slot.kept, [], None
        batch.log(slot, Entry(batch.next_serial(), batch.now_us, Resume()))
        for entry in kept:
            self._catch_up(batch, slot, entry.time_us)
            if not self._step(batch, slot, cast("Message", entry.message)) and isinstance(
                entry.message, Deliver | Reply
            ):
                batch.dead_letter("the run ended before taking it", slot.id, entry.message.event)
        self._step(batch, slot, Recovered())
        batch.answer(caller)


def _not_running(slot: Slot) -> str:
    if slot.outcome is None:
        return f"there is no run {slot.id!r}"
    return f"the run {slot.id!r} has ended ({slot.outcome.state})"
