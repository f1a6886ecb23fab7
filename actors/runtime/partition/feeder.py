"""Gives a run its events, results and timers in the order of their times. What must wait goes to the run's backlog.

Mostly nothing waits. There are two exceptions.

A run that works through an outage is behind the clock. If it makes a call, its later events wait for the result, as
most of them would have come after it. The result then counts as coming that long after the call, and not by the clock:
otherwise the run's time would leap to the present, and all the events would seem to have come at once. If it turns out
that no event follows, the result does count by the clock, so that a timer which it starts has its full time.

A run that completes hands the events that a `start_or_deliver` trigger brought, and that it left, to the next run of
its id. That one may also take just one, so it is given a few at a time, or as many as it takes to reach one that it
waits for. The portion grows with what the last run took, or runs that collect batches could fall behind for good.
"""

from collections.abc import Callable, Sequence

from callboard.actors.behaviours.messages import (
    Address,
    Cancel,
    Continue,
    Deliver,
    Event,
    Message,
    Recovered,
    Reply,
    Settled,
    Terminate,
    Wake,
)
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.router import client_of, source_of
from callboard.actors.runtime.partition.stepper import Stepper
from callboard.actors.runtime.protocol.records import Deferred, Dequeued, Enclosure, Entry, Expired, Happening, Resumed
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Held, Running

_PORTION = 16
_GROWTH = 4
_UNKNOWN = 1
"""As the time of a result: it counts as coming with the first event that has waited for it."""
_DIRECT, _RESULTS = "direct mail", "results of calls"
"""They stand as sources. No stream or subject has a space in its name."""

StartNext = Callable[[Batch, Slot, Event, int, bytes], bool]
"""Starts the next run for an event, given its time and its fallback, if it may."""


class Feeder:
    def __init__(self, stepper: Stepper, start_next: StartNext) -> None:
        self._stepper = stepper
        self._start_next = start_next

    def event(self, batch: Batch, slot: Slot, deliver: Deliver, enclosure: Enclosure | None) -> None:
        at_us, lag = batch.mail_stored_at_us, slot.lag
        if slot.backlog is None and (lag is None or not 0 < at_us < lag.since_us):
            self._stepper.step(batch, slot, deliver, at_us, enclosure)
        else:
            source, client = source_of(batch.delivery), client_of(batch.delivery)
            senders = (_DIRECT if source is None else source, *filter(None, [client]))
            self._stepper.note(batch, slot, Deferred(deliver, at_us or batch.now_us, enclosure, senders))

    def result(self, batch: Batch, slot: Slot, result: Settled | Reply) -> bool:
        """False if there is no run to take it."""
        lag = slot.lag
        if lag is None or batch.now_us >= lag.until_us or not (lag.expects_events or slot.backlog):
            return self._stepper.step(batch, slot, result, batch.mail_stored_at_us)
        at_us = _UNKNOWN if lag.behind_us is None else batch.now_us - lag.behind_us
        self._stepper.note(batch, slot, Deferred(result, at_us, None, (_RESULTS,)))
        return True

    def go_on(self, batch: Batch, slot: Slot) -> None:
        """Another turn for a run that has yielded."""
        lag = slot.lag
        behind_us = lag.behind_us if lag is not None and batch.now_us < lag.until_us else None
        self._stepper.step(batch, slot, Continue(), 0 if behind_us is None else batch.now_us - behind_us)

    def fire_timers(self, batch: Batch, slot: Slot, until_us: int) -> None:
        """One turn's worth of those that are due by then. None if that time came from a clock that was ahead."""
        if (wake_at_us := slot.wake_at_us) is None or not wake_at_us <= until_us <= batch.now_us:
            return
        if slot.backlog is not None:
            self.feed(batch, slot, until_us)
        elif slot.is_running:
            self._stepper.step(batch, slot, Wake(until_us), wake_at_us)
            self.feed(batch, slot, until_us)
        else:
            for early in slot.early:
                if early.until_us <= until_us:
                    reason = f"no run {slot.id!r} was started within hold_sec"
                    batch.dead_letter(reason, slot.id, early.event, early.via)
            self._stepper.note(batch, slot, Expired(until_us))

    def catch_up(self, batch: Batch, slot: Slot, until_us: int) -> bool:
        """After an outage, timers that were due before a piece of mail was stored still come before it.

        False if they take more than a turn, as a short timeout in a loop can.
        """
        until_us, room = min(until_us, batch.now_us - 1), batch.room
        while (wake_at_us := slot.wake_at_us) is not None and wake_at_us <= until_us:
            if batch.has_spent_a_turn_since(room):
                return False
            self.fire_timers(batch, slot, until_us)
        return True

    def feed(self, batch: Batch, slot: Slot, complete_until_us: int) -> None:
        """As much of the backlog as is due. All mail that was stored by that time has arrived."""
        while (backlog := slot.backlog) is not None:
            if type(slot.state) is Held:
                backlog.wake_at_us = None
                return
            if type(slot.state) is not Running:
                self._give_first(batch, slot)
            elif not self._feed_one(batch, slot, slot.state, complete_until_us):
                return
            elif batch.room <= 0 and slot.is_running:
                backlog.wake_at_us = 1
                return

    def flush(self, batch: Batch, slot: Slot) -> None:
        """All of the backlog, ahead of a message that may not wait."""
        while slot.backlog is not None:
            self._give_first(batch, slot)

    def resume(self, batch: Batch, slot: Slot, first: Cancel | Terminate | None = None) -> None:
        """Give a run the mail that was kept for it while it was paused or parked."""
        stepper, kept, was_parked = self._stepper, slot.kept, slot.parking is not None
        stepper.note(batch, slot, Resumed())
        if first is not None:
            stepper.step(batch, slot, first)
        is_behind = False
        for entry in kept:
            message, at_us = entry.message, entry.caused_at_us or entry.time_us
            assert not isinstance(message, Happening)
            is_behind = is_behind or not self.catch_up(batch, slot, at_us - 1)
            if type(message) is Deliver and (is_behind or slot.backlog is not None or slot.lag is not None):
                stepper.note(batch, slot, Deferred(message, at_us, entry.enclosure, (_DIRECT,)))
            else:
                if is_behind:
                    self.flush(batch, slot)
                self._give(batch, slot, message, at_us, entry.enclosure)
            if not is_behind:
                self.feed(batch, slot, at_us - 1)
        if was_parked or (type(slot.state) is Running and slot.state.standing.is_busy):
            self.recover(batch, slot)

    def admit(self, batch: Batch, slot: Slot, messages: Sequence[Entry]) -> None:
        """Give a run whose turn has come what was kept while it was queued. All of it counts from now."""
        self._stepper.note(batch, slot, Resumed())
        for entry in messages:
            assert not isinstance(entry.message, Happening)
            # The next run of its id may be queued in turn, and then the backlog holds them without logging each again.
            if type(entry.message) is Deliver and (slot.backlog is not None or slot.held is not None):
                self._stepper.note(batch, slot, Deferred(entry.message, batch.now_us, entry.enclosure, (_DIRECT,)))
            else:
                self._give(batch, slot, entry.message, 0, entry.enclosure)

    def recover(self, batch: Batch, slot: Slot) -> None:
        """Tell a run which of its attempts are alive. One whose result is in the backlog is not lost."""
        waiting = (item.message for item in slot.backlog.items) if slot.backlog and slot.backlog.results else ()
        alive = [Address(slot.id, it.incarnation, it.operation, it.attempt) for it in waiting if type(it) is Settled]
        self._stepper.step(batch, slot, Recovered(tuple(alive)), _UNKNOWN if slot.lag or slot.backlog else 0)

    def _feed_one(self, batch: Batch, slot: Slot, running: Running, complete_until_us: int) -> bool:
        """False if there is something to wait for, and then the backlog says until when."""
        backlog, lag, due_us = slot.backlog, slot.lag, running.standing.wake_at_us
        assert backlog is not None
        first = backlog.items[0]
        if lag is not None and lag.until_us <= max(batch.now_us, complete_until_us):
            lag = slot.lag = None
        if not backlog.has_events:
            if lag is not None and complete_until_us < lag.since_us:
                backlog.wake_at_us = lag.since_us
                return False
            self._give_first(batch, slot, by_the_clock=True)
            return True
        if lag is not None and not backlog.results:
            backlog.wake_at_us = lag.until_us
            return False
        has_enough = self._has_enough(slot, running)
        if due_us is not None and (has_enough or due_us < min(first.caused_at_us, batch.now_us)):
            until_us = min(complete_until_us, batch.now_us if has_enough else first.caused_at_us - 1)
            if due_us <= until_us:
                self._stepper.step(batch, slot, Wake(until_us), due_us)
                return True
        elif not has_enough:
            self._give_first(batch, slot)
            return True
        backlog.wake_at_us = due_us
        return False

    def _has_enough(self, slot: Slot, running: Running) -> bool:
        backlog = slot.backlog
        assert backlog is not None
        portion = max(_PORTION, _GROWTH * slot.taken_by_last_run)
        if min(running.standing.untaken_events, len(backlog)) < portion or backlog.results:
            return False
        enclosure = backlog.items[0].enclosure
        return enclosure is not None and enclosure.fallback is not None and not slot.awaits(backlog.kinds.keys())

    def _give_first(self, batch: Batch, slot: Slot, *, by_the_clock: bool = False) -> None:
        assert slot.backlog is not None
        stepper, first = self._stepper, slot.backlog.items[0]
        at_us = 0 if by_the_clock else first.caused_at_us
        if at_us == _UNKNOWN and not first.is_left_over:
            at_us = next((item.caused_at_us for item in slot.backlog.items if type(item.message) is Deliver), 0)
        stepper.note(batch, slot, Dequeued())
        self._give(batch, slot, first.message, at_us, first.enclosure)

    def _give(self, batch: Batch, slot: Slot, message: Message, at_us: int, enclosure: Enclosure | None) -> None:
        if self._stepper.step(batch, slot, message, at_us, enclosure):
            return
        fallback = None if enclosure is None else enclosure.fallback
        if not (
            type(message) is Deliver and fallback and self._start_next(batch, slot, message.event, at_us, fallback)
        ):
            self._stepper.discard(batch, slot, message, enclosure)
