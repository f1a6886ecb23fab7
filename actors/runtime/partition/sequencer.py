"""Decides whether a delivery goes to its run now, or is journaled to wait: for a load, a tick, or a pause to end.

Timers and mail are kept in the order in which they really happened, also after an outage. A timer fires only when
ticks have shown that all mail and events from before it was due have arrived, of each source that could reach its run.
Mail that was stored after a timer was due waits for those ticks, while events that were published before it go past.
A run that no event could bear on waits for mail alone (`spec/program/listening.py`).
"""

from collections import OrderedDict
from heapq import heappop, heappush
from itertools import chain

from callboard.actors.behaviours.bulk.orders import JOB_PREFIX, PART_PREFIX
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import Deliver, Failure, Terminate, Wake
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.dispatcher import Dispatcher
from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.router import client_of, source_of
from callboard.actors.runtime.protocol.mail import (
    ONLY_MAIL,
    OWN,
    QUERIES,
    Answer,
    MailBatch,
    Routed,
)
from callboard.actors.runtime.protocol.partition_records import ClientCall, Delivery
from callboard.actors.runtime.protocol.records import Forgotten
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.triggers.watermarks import Watermarks
from callboard.spec.limits import UNTAKEN_EVENTS

_LOADS_AHEAD = 256
"""How many runs may be wanted for mail that has yet to have its turn."""
_LOADS_WAITING = 512
_TASKS_PER_LOAD = 64
_TAKEN_WHILE_PAUSED = QUERIES | {Terminate}


class Sequencer:
    def __init__(self, environment: Environment, fold: Fold, dispatcher: Dispatcher) -> None:
        self.wanted = OrderedDict.fromkeys([*fold.state.held, *fold.state.busy])
        """Runs that should be loaded."""
        self.forgetting: set[str] = set()
        """Runs that have expired, and have yet to be told."""
        self.watermarks = Watermarks(environment.catalog.triggers.reach)
        self.catch_ups: dict[ClientCall, int] = {}
        """Clients that wait for a tick from every source, and for what time."""
        self.is_paused = False
        """Runs can be looked at and terminated, also in bulk, and all else waits."""
        self.is_isolating = False
        """Only the suspect is loaded or stepped."""
        self.suspect: str | None = None
        self._fold = fold
        self._dispatcher = dispatcher
        self._catalog = environment.catalog
        self._clock_skips = environment.clock_skips
        self._releasable: list[str] = []
        self._holding: dict[str, set[str]] = {run_id: set() for run_id in fold.state.held}
        """Runs whose mail waits, and the sources and clients of what this owner has put there."""
        self._deferred: dict[str, int] = {}
        """Runs whose mail waits for a tick, and when the first of it was stored."""
        self._deferred_for: dict[str, dict[str, None]] = {}
        """The same runs, under each source that they wait for."""
        self._stalled: dict[str, list[tuple[int, str]]] = {}
        """For each source, a heap of the timers that are due and wait for it."""
        self._unexamined: dict[str, int] = {}
        """Those of them whose runs are being loaded, to see whether they depend on events at all."""
        self._now_us = 0

    @property
    def has_mail_to_release(self) -> bool:
        return bool(self._releasable) and not self.is_isolating

    @property
    def has_due_timers(self) -> bool:
        due_us = self._fold.next_due_us()
        return due_us is not None and due_us <= self.watermarks.of_mail

    @property
    def awaited_sources(self) -> list[str]:
        return [source for waiting in (self._stalled, self._deferred_for) for source, some in waiting.items() if some]

    @property
    def may_load_more(self) -> bool:
        """If not, mail and timers wait where they are: a flood would bring runs into memory faster than they leave."""
        return len(self.wanted) < _LOADS_WAITING or self.is_isolating

    def next_suspect(self) -> str | None:
        """A run whose mail waits for a tick has its turn again when one has come."""
        held = (run_id for run_id in self._fold.state.held if run_id not in self._deferred)
        ticked = (run_id for run_id in self._releasable if run_id in self._deferred)
        return next(chain(held, ticked), None)

    def load_ahead(self, mail: MailBatch) -> None:
        slots, new = self._dispatcher.slots, {""}
        for envelope in mail.envelopes:
            if envelope.run not in slots and envelope.run not in new:
                # Whether a start's id is in use is found out in its turn, since it hardly ever is.
                is_start = type(envelope.content) is Open and envelope.content.rule in ("generated", "new", "once")
                if is_start or not self._dispatcher.needs_loading(envelope.run):
                    new.add(envelope.run)
                elif len(self.wanted) < _LOADS_AHEAD:
                    self.wanted[envelope.run] = None

    def note_loaded(self, run_id: str) -> None:
        if (due_us := self._unexamined.pop(run_id, None)) and self._dispatcher.slots[run_id].ignores_events():
            self._fold.put_back((due_us, run_id))
        if run_id in self._holding:
            self._releasable.append(run_id)

    def note_time(self, now_us: int) -> None:
        marks, reach = self.watermarks, self._catalog.triggers.reach
        if now_us < self._now_us:
            marks.forget()
            self.catch_ups = dict.fromkeys(self.catch_ups, now_us)
        if now_us < self._now_us or marks.reach is not reach:
            # The timers may no longer be due, or wait for other sources.
            marks.reach = reach
            self._releasable += self._deferred
            for timer in chain.from_iterable(self._stalled.values()):
                self._fold.put_back(timer)
            self._stalled, self._deferred_for = {}, {}
        self._now_us = now_us

    def note_routed(self, batch: Batch, run_id: str, routed: Routed) -> None:
        if routed.complete_until_us <= batch.now_us:
            self.watermarks.note_routed(routed)
        if run_id in self._deferred and self._deferred[run_id] <= self.watermarks.of_run(run_id):
            self._releasable.append(run_id)

    def take_tick(self, batch: Batch, source: str, tick_us: int) -> None:
        if tick_us > batch.now_us:
            return
        if source == OWN:
            self.take_tick(batch, ONLY_MAIL, tick_us)
        self.watermarks.note_tick(source, tick_us)
        stalled = self._stalled.get(source)
        while stalled and stalled[0][0] <= tick_us:
            self._fold.put_back(heappop(stalled))
        for run_id in self._deferred_for.pop(source, ()):
            if not any(run_id in runs for runs in self._deferred_for.values()):
                self._releasable.append(run_id)

    @property
    def caught_up(self) -> list[ClientCall]:
        if not self.catch_ups:
            return []
        until_us = min(self.watermarks.ticked.get(source, 0) for source in self.watermarks.reach.sources)
        return [call for call, asked_at_us in self.catch_ups.items() if asked_at_us <= until_us]

    def answer_catch_ups(self, batch: Batch) -> None:
        for call in self.caught_up:
            del self.catch_ups[call]
            batch.tell(call.client, Answer(call.number))

    def release_all(self) -> None:
        """After a pause or a spell of isolation."""
        self._releasable += [run_id for run_id in self._fold.state.held if run_id in self._dispatcher.slots]

    def deliver(self, batch: Batch, delivery: Delivery) -> None:
        may_have_to_wait = delivery.run in self._holding or self.is_paused or self.is_isolating
        if (may_have_to_wait and self._has_to_wait(delivery)) or (slot := self._dispatcher.slot_for(delivery)) is None:
            self._hold(batch, delivery)
            return
        if delivery.stored_at_us:
            if not self.is_paused and not self._catch_up(batch, slot, delivery):
                self._hold(batch, delivery)
                return
            if not self._clock_skips:
                batch.mail_stored_at_us = delivery.stored_at_us + batch.broker_behind_us
        elif type(delivery.content) is Forgotten:
            self.forgetting.discard(delivery.run)
        batch.delivery, batch.by = delivery, delivery.by
        self._dispatcher.deliver(batch, slot, delivery)
        batch.mail_stored_at_us, batch.by = 0, ""
        if slot.backlog is not None:
            self._feed(batch, slot, delivery)

    def _has_to_wait(self, delivery: Delivery) -> bool:
        run_id = delivery.run
        if self.is_isolating and run_id != self.suspect:
            return True
        if self.is_paused and not run_id.startswith((JOB_PREFIX, PART_PREFIX)):
            return type(delivery.content) not in _TAKEN_WHILE_PAUSED
        return run_id in self._holding and not self._overtakes(delivery)

    def _feed(self, batch: Batch, slot: Slot, delivery: Delivery) -> None:
        if type(delivery.content) not in QUERIES and not self.is_paused:
            batch.touch(slot)
            self._dispatcher.feeder.feed(batch, slot, min(self._complete_until(slot.id), batch.now_us))

    def _complete_until(self, run_id: str) -> int:
        """All that could change the run's course, and was stored by then, has arrived."""
        until_us, mail_us = self.watermarks.of_run(run_id), self.watermarks.of_mail
        return mail_us if until_us < mail_us and self._ignores_events(run_id) else until_us

    def _ignores_events(self, run_id: str) -> bool:
        return (slot := self._dispatcher.slots.get(run_id)) is not None and slot.ignores_events()

    def _overtakes(self, delivery: Delivery) -> bool:
        """Whether it goes past the run's mail that waits for a tick."""
        deferred_since_us = self._deferred.get(delivery.run)
        if deferred_since_us is None or type(delivery.content) is Wake:
            return False
        if (source := source_of(delivery)) is None:
            return not delivery.stored_at_us
        is_first_of_its_senders = self._holding[delivery.run].isdisjoint((source, client_of(delivery)))
        return is_first_of_its_senders and delivery.stored_at_us <= deferred_since_us

    def _catch_up(self, batch: Batch, slot: Slot, delivery: Delivery) -> bool:
        """Fire the run's timers that come before this mail. False if it has to wait for a tick first."""
        marks, wake_at_us = self.watermarks, slot.wake_at_us
        is_risky = marks.unheard_sources and self._may_pass_events(slot, delivery)
        if not is_risky and (wake_at_us is None or wake_at_us >= delivery.stored_at_us):
            return True
        before_us = min(delivery.stored_at_us, batch.now_us) - 1
        if is_risky and (unheard := marks.unheard(slot.id, before_us)):
            self._defer(slot.id, before_us, unheard)
            return False
        if wake_at_us is None or wake_at_us > before_us:
            return True
        if not self._dispatcher.feeder.catch_up(batch, slot, min(before_us, self._complete_until(slot.id))):
            self._releasable.append(slot.id)  # It needs another turn, and perhaps no tick.
        if (wake_at_us := slot.wake_at_us) is None or wake_at_us > before_us:
            return True
        batch.touch(slot)  # So that the timer is set.
        sources = [ONLY_MAIL] if slot.ignores_events() else marks.behind(slot.id, wake_at_us) or [OWN]
        self._defer(slot.id, before_us, sources)
        return False

    def _defer(self, run_id: str, before_us: int, sources: list[str]) -> None:
        self._deferred[run_id] = before_us
        for source in sources:
            self._deferred_for.setdefault(source, {})[run_id] = None

    def _may_pass_events(self, slot: Slot, delivery: Delivery) -> bool:
        """Whether it would take the run's time past events from an outage that the router has yet to pass on."""
        if slot.about is None or slot.about.workflow not in slot.catalog.triggers.fed_workflows or self._clock_skips:
            return False
        return type(delivery.content) is Deliver and type(delivery.caller) is not Routed and slot.is_running

    def _hold(self, batch: Batch, delivery: Delivery) -> None:
        is_full = len(self._fold.state.held.get(delivery.run, ())) > UNTAKEN_EVENTS.value
        if is_full and type(delivery.content) is Deliver and delivery.run not in batch.record.released:
            failure = Failure(
                "EventDeliveryError", UNTAKEN_EVENTS.exceeded_by("the mail waiting for the run"), code=429
            )
            batch.refuse(delivery.caller, failure, delivery.run, delivery.content.event)
            return
        batch.record.held.append(delivery)
        sources = self._holding.setdefault(delivery.run, set())
        if (source := source_of(delivery)) is not None:
            sources.add(source)
        if client := client_of(delivery):
            sources.add(client)
        if delivery.run not in self._dispatcher.slots:
            self.wanted[delivery.run] = None
            batch.spend(tasks=_TASKS_PER_LOAD)

    def release(self, batch: Batch) -> None:
        """Deliver the mail that has nothing more to wait for."""
        releasable = self._releasable
        if self.is_isolating:
            releasable = [self.suspect] if self.suspect else []
            if self.suspect in self._releasable:
                self._releasable = [run_id for run_id in self._releasable if run_id != self.suspect]
        released: set[str] = set()
        while releasable and batch.room > 0:
            run_id = releasable.pop()
            if run_id in self._holding and run_id not in released:
                released.add(run_id)
                del self._holding[run_id]
                if self._deferred.pop(run_id, None) is not None:
                    for runs in self._deferred_for.values():
                        runs.pop(run_id, None)
                batch.record.released.append(run_id)
                for delivery in _oldest_first(self._fold.state.held[run_id]):
                    self.deliver(batch, delivery)

    def fire_timers(self, batch: Batch) -> None:
        marks = self.watermarks
        while (timer := self._fold.next_due(marks.of_mail)) is not None:
            due_us, run_id = timer
            if (until_us := self._complete_until(run_id)) < due_us:
                self._stall(batch, due_us, run_id)
            else:
                self._fold.set_timer(run_id, None)
                batch.spend()
                self.deliver(batch, Delivery(run_id, Wake(until_us)))
            if batch.room <= 0:
                return

    def _stall(self, batch: Batch, due_us: int, run_id: str) -> None:
        marks = self.watermarks
        heappush(self._stalled.setdefault(marks.behind(run_id, due_us)[0], []), (due_us, run_id))
        batch.room -= 1
        # A fleet whose timers are all due after an outage is not to be loaded twice.
        if run_id not in self._dispatcher.slots and not marks.reach.is_in_a_fleet(run_id):
            self._unexamined[run_id], self.wanted[run_id] = due_us, None
            batch.spend(tasks=_TASKS_PER_LOAD)


def _oldest_first(held: list[Delivery]) -> list[Delivery]:
    """Events move ahead of what was stored later. All else stays behind whatever arrived before it.

    The events of one source keep their order, since the broker's clock may have gone back between two of them. So does
    all that one client has sent.
    """
    places: list[int] = []
    latest_us, latest_of = 0, dict[str | None, int]()
    for delivery in held:
        place_us = latest_us = max(latest_us, delivery.stored_at_us)
        source, client = source_of(delivery), client_of(delivery)
        if source is not None:
            place_us = latest_of[source] = max(
                delivery.stored_at_us, latest_of.get(source, 0), latest_of.get(client, 0)
            )
        if client:
            latest_of[client] = place_us
        places.append(place_us)
    return [held[index] for index in sorted(range(len(held)), key=places.__getitem__)]
