"""A partition as a pure state machine: things arrive, and `turn` makes one journal record of them.

Its driver stores the record, and only then lets the batch's effects out.

Timers and mail are kept in the order in which they really happened, also after an outage. A timer fires only when a
tick has shown that all mail and events from before it was due have arrived. And mail that was stored after a timer
was due waits for that tick, while events that were published before it go past. The router's mail says how far it has
got, which for this purpose is as good as a tick.

Any clock can be wrong for a while. So word that all has arrived up to some time counts only if this node's clock has
reached that time, and is forgotten if the clock goes back. Forgetting is always safe: it costs one more tick.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import get_args

from msgspec import Struct, msgpack, structs

from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import Continue, Deliver, Failure, Recovered, Settled, Terminate, Wake
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.dispatcher import Dispatcher
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.router import Router, source_of
from callboard.actors.runtime.protocol.mail import (
    PARTITION_SENDER,
    QUERIES,
    Answer,
    CatchUp,
    Claim,
    Content,
    Envelope,
    Flush,
    Gone,
    Holding,
    MailBatch,
    Route,
    Routed,
    RunContent,
    may_be_repeated,
)
from callboard.actors.runtime.protocol.records import (
    Caller,
    ClientCall,
    Delivery,
    Forgotten,
    Reconsider,
    RunCall,
    Sender,
)
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Running
from callboard.spec.limits import UNTAKEN_EVENTS

_OUTBOX_ROOM = 10_000
_LOADS_AHEAD = 256
"""How many runs may be wanted for mail that has yet to have its turn."""
_LOADS_WAITING = 512
_TASKS_PER_LOAD = 64
_NOBODY = Sender()
_TAKEN_WHILE_PAUSED = QUERIES | {Terminate}
_FOR_A_RUN = frozenset(get_args(RunContent))
"""Looking a type up is several times quicker than `isinstance`, which msgspec's metaclass has a say in."""


class Arrival(Struct):
    """A batch of mail, from when it is read until all of it is applied."""

    sequence: int
    """0 if it was handed in, and so is stored nowhere."""
    stored_at_us: int
    size: int
    mail: MailBatch | str
    """Or why it is unreadable."""
    applied: int = 0


class Partition:
    def __init__(
        self, index: int, partitions: int, owner: str, fold: Fold, dispatcher: Dispatcher, router: Router | None
    ) -> None:
        self.index = index
        self.fold = fold
        self.dispatcher = dispatcher
        self.router = router
        self.inbox: deque[Arrival] = deque()
        self.wanted = OrderedDict.fromkeys([*fold.state.held, *fold.state.busy])
        """Runs that should be loaded."""
        self.mail_time_us = 0
        """When the broker stored the mail last applied, or when it was applied if that seems earlier."""
        self.complete_until_us = 0
        """The time of the latest tick."""
        self.catch_ups: dict[ClientCall, int] = {}
        self.flushes: list[ClientCall] = []
        self.results: deque[Delivery] = deque()
        """Of the attempts on this node."""
        self.clock_skips = False
        """If so, the broker's timestamps lag behind the runs' time, and say nothing of mail's place among timers."""
        self.is_paused = False
        """Runs can be looked at and terminated, and all else waits."""
        self.is_short_of_room: Callable[[], bool] = lambda: False
        """While the store is nearly full, stored events are not routed. All else goes on, since it frees room."""
        self.is_isolating = False
        """Only the suspect is loaded or stepped. See `driver/poison.py`."""
        self.suspect: str | None = None
        self._partitions = partitions
        self._owner = owner
        self._prompts = deque[Delivery]()
        self._has_recovered = False
        self._flushed: list[ClientCall] = []
        self._forgetting: set[str] = set()
        self._runnable: dict[str, None] = {}
        """Runs that used up their turn."""
        self._releasable: list[str] = []
        self._holding: dict[str, set[str]] = {run_id: set() for run_id in fold.state.held}
        """Runs whose mail waits, and the sources of the events that this owner has put there."""
        self._deferred: dict[str, int] = {}
        """Runs whose mail waits for a tick, and when the first of it was stored."""
        self._routed_until_us = 0
        self._now_us = 0
        self._recover()
        self.reconsider()

    # What arrives

    def receive(self, arrival: Arrival) -> None:
        self.inbox.append(arrival)
        if isinstance(arrival.mail, MailBatch):
            dispatcher, slots, new = self.dispatcher, self.dispatcher.slots, {""}
            for envelope in arrival.mail.envelopes:
                if envelope.run not in slots and envelope.run not in new:
                    # Whether a start's id is in use is found out in its turn, since it hardly ever is.
                    is_start = type(envelope.content) is Open and envelope.content.rule in ("generated", "new", "once")
                    if is_start or dispatcher.is_unused(envelope.run):
                        new.add(envelope.run)
                    elif len(self.wanted) < _LOADS_AHEAD:
                        self.wanted[envelope.run] = None

    def note_time(self, now_us: int) -> None:
        if now_us < self._now_us:
            self.complete_until_us = self._routed_until_us = 0
            self.catch_ups = dict.fromkeys(self.catch_ups, now_us)
            self._releasable += self._deferred  # The timers that their mail waits for may no longer be due.
        self._now_us = now_us
        if self.router is not None:
            self.router.note_time(now_us)

    def prompt(self, delivery: Delivery) -> None:
        """Something from this node itself, which a successor would work out again."""
        self._prompts.append(delivery)

    def forget(self, delivery: Delivery) -> None:
        self._forgetting.add(delivery.run)
        self._prompts.append(delivery)

    def loaded(self, slot: Slot, now_us: int) -> None:
        slot.used_at_us = now_us
        self.dispatcher.slots.setdefault(slot.id, slot)
        if slot.id in self._holding:
            self._releasable.append(slot.id)

    def take_flushes(self) -> list[ClientCall]:
        flushes, self.flushes = self.flushes, []
        return flushes

    def flushed(self, calls: list[ClientCall]) -> None:
        self._flushed += calls

    def reconsider(self) -> None:
        self._prompts.extend(Delivery(run_id, Reconsider()) for run_id in self.fold.state.lacking)

    def release_all(self) -> None:
        """After a pause or a spell of isolation."""
        self._releasable += [run_id for run_id in self.fold.state.held if run_id in self.dispatcher.slots]

    def next_suspect(self) -> str | None:
        return next((run_id for run_id in self.fold.state.held if run_id not in self._deferred), None)

    # What it does

    @property
    def is_computing(self) -> bool:
        return bool(self._runnable)

    @property
    def is_forgetting(self) -> bool:
        return bool(self._forgetting)

    @property
    def has_work(self) -> bool:
        if self.results or self._prompts or self._flushed or (self._releasable and not self.is_isolating):
            return True
        if (self.inbox and self._may_load_more()) or (self.router is not None and self.router.must_adopt):
            return True
        if self.is_paused:
            return False
        if (self._runnable or self._has_events_to_route()) and self._outbox_has_room():
            return True
        due_us = self.fold.next_due_us()
        return due_us is not None and due_us <= self.complete_until_us and self._may_load_more()

    def turn(self, now_us: int, consumed: Callable[[], None]) -> Batch:
        self.note_time(now_us)
        batch = Batch(self.fold.state, self._owner, self.index, self._partitions, now_us)
        self._release(batch, self._releasable if not self.is_isolating else [self.suspect] if self.suspect else [])
        # Each source gets at least one go, so that a flood in one cannot starve the others.
        for source in (self._prompts, self.results):
            while source:
                delivery = source.popleft()
                batch.spend(size=len(delivery.content.value) if type(delivery.content) is Settled else 0)
                self._deliver(batch, delivery)
                if batch.room <= 0:
                    break
        if self.router is not None and self.router.must_adopt:
            self.router.adopt(batch)
        if self._may_load_more():
            self._take_mail(batch, consumed)
            if not self.is_paused:
                self._fire_timers(batch)
        if not self.is_paused and (self._runnable or self.router is not None) and self._outbox_has_room():
            self._route_and_continue(batch)
        while self._flushed:
            call = self._flushed.pop()
            batch.tell(call.client, Answer(call.number))
        for slot in batch.seal():
            if type(slot.state) is Running and slot.state.standing.has_work:
                self._runnable[slot.id] = None
            elif self._runnable:
                self._runnable.pop(slot.id, None)
        if batch.must_be_stored:
            self.fold.apply(batch.record)
        else:
            self.fold.note_progress(batch.record)
        if not self._has_recovered:
            self._recover()
        return batch

    def _recover(self) -> None:
        if not self.fold.state.awaited:
            self._has_recovered = True
            self._prompts.extend(Delivery(run_id, Recovered()) for run_id in self.fold.state.busy)

    def _deliver(self, batch: Batch, delivery: Delivery) -> None:
        run_id = delivery.run
        is_queued = run_id in self._holding and not self._overtakes(delivery)
        if self.is_paused:
            is_queued = type(delivery.content) not in _TAKEN_WHILE_PAUSED
        if self.is_isolating and run_id != self.suspect:
            is_queued = True
        slot = None if is_queued else self.dispatcher.slot_for(delivery)
        if slot is None or (delivery.stored_at_us and not self.is_paused and not self._catch_up(batch, slot, delivery)):
            self._hold(batch, delivery)
            return
        if type(delivery.content) is Forgotten:
            self._forgetting.discard(run_id)
        batch.mail_stored_at_us = 0 if self.clock_skips else delivery.stored_at_us
        self.dispatcher.deliver(batch, slot, delivery)
        batch.mail_stored_at_us = 0

    def _overtakes(self, delivery: Delivery) -> bool:
        """Whether it goes past the run's mail that waits for a tick."""
        deferred_since_us = self._deferred.get(delivery.run)
        if deferred_since_us is None or type(delivery.content) is Wake:
            return False
        if not isinstance(delivery.caller, Routed):
            return not delivery.stored_at_us
        is_first_of_its_source = source_of(delivery.caller) not in self._holding[delivery.run]
        return is_first_of_its_source and delivery.stored_at_us <= deferred_since_us

    def _catch_up(self, batch: Batch, slot: Slot, delivery: Delivery) -> bool:
        """Fire the run's timers that come before this mail. False if it has to wait for a tick first."""
        before_us = min(delivery.stored_at_us, batch.now_us) - 1
        if (wake_at_us := slot.wake_at_us) is None or wake_at_us > before_us:
            return True
        known_until_us = max(self.complete_until_us, self._routed_until_us - 1)
        self.dispatcher.stepper.catch_up(batch, slot, min(before_us, known_until_us))
        if (wake_at_us := slot.wake_at_us) is None or wake_at_us > before_us:
            return True
        batch.touch(slot)  # So that the timer is set, and brings the tick.
        self._deferred[slot.id] = before_us
        return False

    def _hold(self, batch: Batch, delivery: Delivery) -> None:
        is_full = len(self.fold.state.held.get(delivery.run, ())) > UNTAKEN_EVENTS.value
        if is_full and type(delivery.content) is Deliver and delivery.run not in batch.record.released:
            failure = Failure(
                "EventDeliveryError", UNTAKEN_EVENTS.exceeded_by("the mail waiting for the run"), code=429
            )
            batch.refuse(delivery.caller, failure, delivery.run, delivery.content.event)
            return
        batch.record.held.append(delivery)
        sources = self._holding.setdefault(delivery.run, set())
        if isinstance(delivery.caller, Routed):
            sources.add(source_of(delivery.caller))
        if delivery.run not in self.dispatcher.slots:
            self.wanted[delivery.run] = None
            batch.spend(tasks=_TASKS_PER_LOAD)

    def _release(self, batch: Batch, releasable: list[str]) -> None:
        released: set[str] = set()
        while releasable and batch.room > 0:
            run_id = releasable.pop()
            if run_id in self._holding and run_id not in released:
                released.add(run_id)
                del self._holding[run_id]
                self._deferred.pop(run_id, None)
                batch.record.released.append(run_id)
                for delivery in _oldest_first(self.fold.state.held[run_id]):
                    self._deliver(batch, delivery)

    def _take_mail(self, batch: Batch, consumed: Callable[[], None]) -> None:
        while self.inbox:
            arrival = self.inbox[0]
            if not arrival.sequence:
                if not self._take_handed(batch, arrival):
                    return
                continue
            if isinstance(arrival.mail, str):
                batch.dead_letter(f"unreadable mail at sequence {arrival.sequence}: {arrival.mail}", None, None)
            elif self._take_envelopes(batch, arrival, arrival.mail):
                self._take_signals(batch, arrival, arrival.mail)
            else:
                return
            self.inbox.popleft()
            batch.record.mail_cursor, self.mail_time_us = arrival.sequence, min(arrival.stored_at_us, batch.now_us)
            batch.spend(size=arrival.size)
            consumed()
            if batch.room <= 0:
                return

    def _take_handed(self, batch: Batch, arrival: Arrival) -> bool:
        """False if the batch is full. Mail that would leave a gap is dropped, and comes again by the stream."""
        mail = arrival.mail
        if isinstance(mail, MailBatch) and mail.envelopes and not mail.sender.startswith(PARTITION_SENDER):
            highest = self._highest_from(mail.sender, batch)
            is_next = arrival.applied or mail.envelopes[0].number == highest + 1
            if is_next and not self._take_envelopes(batch, arrival, mail):
                return False
        self.inbox.popleft()
        return batch.room > 0

    def _highest_from(self, name: str, batch: Batch) -> int:
        in_batch = batch.record.senders.get(name)
        return self.fold.state.senders.get(name, _NOBODY).highest if in_batch is None else in_batch[0]

    def _take_envelopes(self, batch: Batch, arrival: Arrival, mail: MailBatch) -> bool:
        """False if the batch filled up first."""
        name, stored_at_us = mail.sender, arrival.stored_at_us
        sender = self.fold.state.senders.get(name, _NOBODY)
        if mail.confirmed:
            batch.record.confirmed.append((name, mail.confirmed))
        highest = self._highest_from(name, batch)
        is_client = not name.startswith(PARTITION_SENDER)
        # By the latest clock, so that one which is behind does not make a client look silent.
        heard_at_us = stored_at_us if self.clock_skips else max(stored_at_us, batch.now_us, sender.heard_at_us)
        for envelope in mail.envelopes[arrival.applied :]:
            arrival.applied += 1
            is_new = envelope.number > highest
            if is_new:
                highest = envelope.number
            batch.record.senders[name] = highest, heard_at_us
            if not is_new and (answer := sender.answers.get(envelope.number)) is not None:
                batch.tell(name, answer)
            elif is_new or (is_client and may_be_repeated(envelope.content)):
                caller = ClientCall(name, envelope.number) if is_client else _partition_caller(envelope)
                if type(envelope.content) in _FOR_A_RUN:
                    self._take_for_run(batch, envelope, caller, stored_at_us)
                else:
                    self._take_for_partition(batch, envelope.content, caller, stored_at_us)
            if batch.room <= 0 and arrival.applied < len(mail.envelopes):
                return False
        return True

    def _take_for_run(self, batch: Batch, envelope: Envelope, caller: Caller, stored_at_us: int) -> None:
        content: RunContent = envelope.content  # type: ignore[assignment]
        if envelope.routed is not None:
            stored_at_us = envelope.routed.stored_at_us
            if self._routed_until_us < envelope.routed.complete_until_us <= batch.now_us:
                self._routed_until_us = envelope.routed.complete_until_us
            if self._deferred.get(envelope.run, self._routed_until_us) < self._routed_until_us:
                self._releasable.append(envelope.run)
        # A holder's result counts from when it arrives, as one from this node does.
        is_timeless = type(content) in QUERIES or (type(content) is Settled and type(caller) is ClientCall)
        self._deliver(batch, Delivery(envelope.run, content, caller, 0 if is_timeless else stored_at_us))

    def _take_for_partition(self, batch: Batch, content: Content, caller: Caller, stored_at_us: int) -> None:
        if isinstance(content, Route):
            if self.router is not None:
                self.router.route_mail(batch, content, stored_at_us)
        elif isinstance(content, Claim):
            claim = structs.replace(content, most=0) if self.is_paused else content
            self.dispatcher.attempts.grant(batch, claim, caller)
        elif isinstance(content, Holding):
            self.dispatcher.attempts.hold(batch, content)
        elif isinstance(content, Gone):
            for run_id in self.dispatcher.attempts.runs_left_by(batch, content):
                self._deliver(batch, Delivery(run_id, content))
        elif isinstance(caller, ClientCall):
            if isinstance(content, CatchUp):
                self.catch_ups.setdefault(caller, batch.now_us)
            elif isinstance(content, Flush):
                self.flushes.append(caller)
            else:
                batch.tell(caller.client, Answer(caller.number, msgpack.encode(self.fold.state.sources)))

    def _take_signals(self, batch: Batch, arrival: Arrival, mail: MailBatch) -> None:
        if self.router is not None:
            self.router.took_mail(arrival.stored_at_us)
            asker = mail.sender.removeprefix(PARTITION_SENDER)
            if mail.probe_us and asker.isdecimal() and int(asker) < self._partitions:
                self.router.take_probe(int(asker), mail.probe_us)
        if 0 < mail.tick_us <= batch.now_us:
            self.complete_until_us = max(self.complete_until_us, mail.tick_us)
            self._releasable += self._deferred
            for call in [call for call, asked_at_us in self.catch_ups.items() if asked_at_us <= mail.tick_us]:
                del self.catch_ups[call]
                batch.tell(call.client, Answer(call.number))

    def _fire_timers(self, batch: Batch) -> None:
        until_us = self.complete_until_us
        while (run_id := self.fold.take_due(until_us)) is not None:
            batch.spend()
            self._deliver(batch, Delivery(run_id, Wake(until_us)))
            if batch.room <= 0:
                return

    def _route_and_continue(self, batch: Batch) -> None:
        if self.router is not None and not self.is_short_of_room():
            self.router.route_stored(batch)
        for run_id in list(self._runnable):
            del self._runnable[run_id]  # It goes to the back when the batch is sealed.
            self._deliver(batch, Delivery(run_id, Continue()))
            if batch.room <= 0:
                return

    def _has_events_to_route(self) -> bool:
        return self.router is not None and self.router.has_events and not self.is_short_of_room()

    def _may_load_more(self) -> bool:
        """If not, mail and timers wait where they are: a flood would bring runs into memory faster than they leave."""
        return len(self.wanted) < _LOADS_WAITING or self.is_isolating

    def _outbox_has_room(self) -> bool:
        """While it is full, triggers and runs that compute without pause are held back, but not mail or results."""
        return sum(map(len, self.fold.state.outbox.values())) < _OUTBOX_ROOM


def _partition_caller(envelope: Envelope) -> Caller:
    return envelope.routed if envelope.answer_to is None else RunCall(envelope.answer_to)


def _oldest_first(held: list[Delivery]) -> list[Delivery]:
    """Events move ahead of what was stored later. All else stays behind whatever arrived before it.

    The events of one source keep their order, since the broker's clock may have gone back between two of them.
    """
    times: list[int] = []
    latest_us, latest_of_source = 0, dict[str, int]()
    for delivery in held:
        time_us = latest_us = max(latest_us, delivery.stored_at_us)
        if isinstance(delivery.caller, Routed):
            source = source_of(delivery.caller)
            time_us = latest_of_source[source] = max(delivery.stored_at_us, latest_of_source.get(source, 0))
        times.append(time_us)
    return [held[index] for index in sorted(range(len(held)), key=times.__getitem__)]
