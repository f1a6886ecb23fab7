"""Runs that are held: paused by an operator, or queued under a limit. Either kind keeps its mail.

A queued run has its start or retry as its first kept message, and a ticket with one of its gates. Mail between two
partitions arrives once and in order, and the booking is logged with the mail that it causes. So a crash neither loses a
ticket nor leaks a place. A verdict that no longer fits is answered by leaving.
"""

from collections.abc import Callable

from msgspec import structs

from callboard.actors.behaviours.messages import (
    CANCELLED,
    Booking,
    Cancel,
    Failure,
    Leave,
    Outcome,
    Retry,
    Start,
    Terminate,
    Verdict,
)
from callboard.actors.behaviours.quotas import TOKEN_BYTES, queue_full
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.feeder import Feeder
from callboard.actors.runtime.partition.stepper import Stepper
from callboard.actors.runtime.partition.throttle import Throttle
from callboard.actors.runtime.protocol.partition_records import Caller, ClientCall
from callboard.actors.runtime.protocol.records import Booked, Dropped, Enclosure, Paused, Unstarted
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.status import state_of, where_it_stands
from callboard.spec.program.refs import Ref
from callboard.spec.values import codec

STARTED, QUEUED = codec.encode(True), codec.encode("queued")
"""What a client hears of its start."""

Renew = Callable[[Start, Ref], Start]
"""Gives the start for the version that the reference selects now, if the input suits that."""


def _refuse(batch: Batch, slot: Slot, caller: Caller, error_type: str, rule: str) -> None:
    if slot.exists:
        batch.answer(caller, failure=Failure(error_type, f"{where_it_stands(slot)}; {rule}"))
    else:
        batch.answer(caller, failure=Failure("NoSuchRun", where_it_stands(slot)))


def _from_the_start(batch: Batch, booking: Booking) -> Booking:
    return structs.replace(booking, token=batch.random_bytes(TOKEN_BYTES), passed=0)


def hears_from_the_gate(booking: Booking | None, caller: Caller) -> ClientCall | None:
    """A client is told whether a queue with a stated length had room."""
    quota = booking and booking.next_quota
    return caller if quota and quota.max_queued is not None and type(caller) is ClientCall else None


class Holds:
    def __init__(self, stepper: Stepper, feeder: Feeder, throttle: Throttle, renew: Renew) -> None:
        self._stepper = stepper
        self._feeder = feeder
        self._throttle = throttle
        self._renew = renew

    # Pauses

    def pause(self, batch: Batch, slot: Slot, caller: Caller) -> None:
        state = state_of(slot)
        if state == "paused":
            batch.answer(caller)
        elif state not in ("running", "queued"):
            _refuse(batch, slot, caller, "NotRunning", "only a running or queued run can be paused")
        elif slot.about is None or slot.about.workflow is None:
            _refuse(batch, slot, caller, "NotRunning", "it is one of the engine's own, and those cannot be paused")
        else:
            if state == "queued" and slot.booking is not None:
                batch.leave(slot.booking)
            self._stepper.note(batch, slot, Paused())
            self._feeder.flush(batch, slot)
            self._throttle.step_aside(batch, slot.id)
            batch.answer(caller)

    def resume(self, batch: Batch, slot: Slot, caller: Caller) -> None:
        if state_of(slot) != "paused":
            _refuse(batch, slot, caller, "NotPaused", "only a paused run can be resumed")
            return
        if slot.has_begun:
            self._go_on(batch, slot)
        else:
            self.queue_again(batch, slot)
        batch.answer(caller)

    def end(self, batch: Batch, slot: Slot, order: Cancel | Terminate) -> None:
        """The order goes ahead of the kept mail, which would otherwise set off what was held back."""
        first = None if slot.has_begun else slot.kept[0]
        start = first.message if first is not None and type(first.message) is Start else None
        parent = start.parent if start is not None else slot.family and slot.family.parent
        if isinstance(order, Cancel) and order.by not in (None, parent):
            return
        if first is None:
            self._go_on(batch, slot, order)
        elif isinstance(order, Terminate):
            self._stepper.write_off(batch, slot, order)
        elif not order.may_resume:
            self._stepper.write_off(batch, slot, Dropped(CANCELLED))
        elif start is None:
            self._call_off_retry(batch, slot)
        else:  # Its parent may be retried. The news of its end might then come after the word to go on.
            dropped = Dropped(CANCELLED, Unstarted(start, first.enclosure))
            self._stepper.write_off(batch, slot, dropped, tells_parent=False)

    def _go_on(self, batch: Batch, slot: Slot, first: Cancel | Terminate | None = None) -> None:
        self._feeder.resume(batch, slot, first)
        self._throttle.get_back_in_line(batch, slot.id)

    # Queues

    def book(
        self,
        batch: Batch,
        slot: Slot,
        booking: Booking | None,
        *,
        has_ticket: bool = False,
        client_call: ClientCall | None = None,
    ) -> None:
        """Just before the run is given its start or retry, which it keeps if it has a gate to pass."""
        self._stepper.note(batch, slot, Booked(booking))
        if booking is None:
            return
        if booking.next_quota is None:
            batch.begun(booking)
        elif not has_ticket:
            batch.join(slot.id, booking, client_call=client_call)

    def retry(self, batch: Batch, slot: Slot, retry: Retry, caller: Caller) -> bool:
        """False if this is not a retry that has to queue."""
        unstarted = slot.unstarted
        if slot.booking is None or slot.outcome is None or (retry.by is None and not slot.has_failed):
            return False
        if not (slot.takes(retry) if unstarted is None else retry.by in (None, unstarted.start.parent)):
            return False
        booking = structs.replace(_from_the_start(batch, slot.booking), since_us=batch.now_us)
        client_call = hears_from_the_gate(booking, caller)
        self._stepper.note(batch, slot, Booked(booking))
        batch.join(slot.id, booking, client_call=client_call, had_a_place=retry.by is not None)
        message, enclosure = (retry, None) if unstarted is None else (unstarted.start, unstarted.enclosure)
        self._stepper.step(batch, slot, message, 0, enclosure)
        if retry.by is None and client_call is None:
            batch.answer(caller)
        return True

    def queue_again(self, batch: Batch, slot: Slot) -> None:
        """Of a run that has left its queue, or may have. It gets its old place."""
        assert slot.booking is not None
        batch.leave(slot.booking)
        self._stepper.note(batch, slot, Booked(booking := _from_the_start(batch, slot.booking)))
        batch.join(slot.id, booking, had_a_place=True)

    def rejoin(self, batch: Batch, slot: Slot, caller: Caller) -> None:
        if state_of(slot) == "queued" and slot.booking is not None:
            batch.join(slot.id, slot.booking, had_a_place=True)
        batch.answer(caller)

    def take_verdict(self, batch: Batch, slot: Slot, verdict: Verdict) -> None:
        booking, state, refusal = slot.booking, state_of(slot), None
        if booking is not None and state == "queued" and booking.awaits(verdict):
            if verdict.answer == "go":
                self._pass(batch, slot, structs.replace(booking, passed=booking.passed + 1))
            elif verdict.answer == "full":
                self._turn_away(batch, slot, refusal := queue_full(booking.quotas[booking.passed]))
        elif booking is None or booking.token != verdict.token or (state == "parked" and slot.held is not None):
            batch.send(verdict.gate, Leave(verdict.token))
        if verdict.client_call is not None:
            batch.answer(ClientCall(*verdict.client_call), STARTED if verdict.answer == "go" else QUEUED, refusal)

    def _pass(self, batch: Batch, slot: Slot, booking: Booking) -> None:
        if booking.next_quota is not None:
            self.book(batch, slot, booking)
            return
        first, *others = slot.kept
        if type(first.message) is Start:
            batch.started += 1
            if booking.ref is not None:
                first = structs.replace(first, message=self._renew(first.message, booking.ref))
        batch.begun(booking)
        self._feeder.admit(batch, slot, [first, *others])

    def _turn_away(self, batch: Batch, slot: Slot, failure: Failure) -> None:
        first = slot.kept[0]
        if type(first.message) is not Start:
            self._call_off_retry(batch, slot)
            return
        # Its events become dead letters, and those who asked hear of that.
        enclosure = first.enclosure and Enclosure(ancestry=first.enclosure.ancestry)
        unstarted = Unstarted(structs.replace(first.message, events=()), enclosure)
        self._stepper.write_off(batch, slot, Dropped(Outcome("failed", failure=failure), unstarted))

    def _call_off_retry(self, batch: Batch, slot: Slot) -> None:
        """It lies as it did before."""
        assert slot.booking is not None
        batch.leave(slot.booking)
        self._feeder.admit(batch, slot, [entry for entry in slot.kept if type(entry.message) is not Retry])
        self._stepper.waiters.tell_watchers(batch, slot)
