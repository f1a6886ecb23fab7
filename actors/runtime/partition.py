"""A partition as a pure state machine: things arrive, and `turn` makes one journal record of them.

Its driver stores the record, and only then lets the batch's effects out.
"""

from collections import OrderedDict, deque
from collections.abc import Callable

from msgspec import Struct

from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import Continue, Deliver, Recovered, Settled, Suspend, Wake
from callboard.actors.runtime.batch import Batch, Caller
from callboard.actors.runtime.fold import Fold
from callboard.actors.runtime.mail import PARTITION_SENDER, QUERIES, Envelope, Launch, MailBatch
from callboard.actors.runtime.records import ClientCall, Delivery, RunCall, Sender
from callboard.actors.runtime.residents import Residents
from callboard.actors.runtime.slot import Slot
from callboard.spec.limits import UNTAKEN_EVENTS

_OUTBOX_ROOM = 10_000
_NOBODY = Sender()


class Arrival(Struct):
    """A batch of mail, from when it is read until all of it is applied."""

    sequence: int
    stored_at_us: int
    size: int
    mail: MailBatch | str
    """Or why it is unreadable."""
    applied: int = 0


class Partition:
    def __init__(self, index: int, partitions: int, owner: str, fold: Fold, residents: Residents) -> None:
        self.index = index
        self.fold = fold
        self.residents = residents
        self.inbox: deque[Arrival] = deque()
        self.wanted = OrderedDict.fromkeys([*fold.state.held, *fold.state.busy])
        """Runs that should be loaded."""
        self.mail_time_us = 0
        """When the broker stored the mail last applied."""
        self.is_stopping = False
        self._partitions = partitions
        self._owner = owner
        self._prompts = deque(Delivery(run_id, Recovered()) for run_id in fold.state.busy)
        self._restless: dict[str, None] = {}
        """Runs that used up their turn."""
        self._releasable: list[str] = []
        self._holding: set[str] = set(fold.state.held)
        self._mail_complete_until_us = 0
        """No timer fires past this: mail that was stored before it is due may still be on its way."""

    # What arrives

    def receive(self, arrival: Arrival) -> None:
        self.inbox.append(arrival)
        if isinstance(arrival.mail, MailBatch):
            slots, generated = self.residents.slots, set()
            for envelope in arrival.mail.envelopes:
                if isinstance(envelope.content, (Open, Launch)) and envelope.content.rule == "generated":
                    generated.add(envelope.run)
                elif envelope.run not in slots and envelope.run not in generated:
                    self.wanted[envelope.run] = None

    def prompt(self, delivery: Delivery) -> None:
        """Something from this node itself, such as an activity's result."""
        self._prompts.append(delivery)

    def loaded(self, slot: Slot, now_us: int) -> None:
        slot.used_at_us = now_us
        self.residents.slots.setdefault(slot.id, slot)
        if slot.id in self._holding:
            self._releasable.append(slot.id)

    def begin_stopping(self) -> None:
        """From now on only results are taken, and they start nothing."""
        self.is_stopping = True
        self._prompts.extendleft(Delivery(run_id, Suspend()) for run_id in self.fold.state.busy)

    # What it does

    @property
    def is_computing(self) -> bool:
        return bool(self._restless)

    @property
    def has_work(self) -> bool:
        if self.is_stopping:
            return bool(self._prompts)
        if self._prompts or self.inbox or self._releasable or (self._restless and self._may_continue()):
            return True
        due_us = self.fold.next_due_us()
        return due_us is not None and due_us <= self._mail_complete_until_us

    def turn(self, now_us: int, consumed: Callable[[], None]) -> Batch:
        state = self.fold.state
        batch = Batch(state, self._owner, self.index, self._partitions, now_us)
        if not self.is_stopping:
            self._release(batch)
        # Each source gets at least one go, so that a flood in one cannot starve the others.
        while self._prompts:
            delivery = self._prompts.popleft()
            batch.spend(size=len(delivery.content.value) if type(delivery.content) is Settled else 0)
            self._deliver(batch, delivery)
            if batch.room <= 0:
                break
        if not self.is_stopping:
            self._take_mail(batch, consumed)
            self._fire_timers(batch)
            self._continue_runs(batch)
        for slot in batch.seal():
            if (run := slot.run) is not None and run.has_work:
                self._restless[slot.id] = None
            elif self._restless:
                self._restless.pop(slot.id, None)
        if batch.changes_anything:
            self.fold.apply(batch.record)
        else:
            self.fold.note_progress(batch.record)
        return batch

    def _deliver(self, batch: Batch, delivery: Delivery) -> None:
        slot = None if delivery.run in self._holding else self.residents.slot_for(delivery)
        if slot is not None:
            self.residents.deliver(batch, slot, delivery)
        elif (
            type(delivery.content) is Deliver
            and len(self.fold.state.held.get(delivery.run, ())) >= UNTAKEN_EVENTS.value
        ):
            batch.refuse(
                delivery.caller, "EventDeliveryError", UNTAKEN_EVENTS.exceeded_by("the mail waiting for the run")
            )
        else:
            batch.record.held.append(delivery)
            self._holding.add(delivery.run)
            if delivery.run not in self.residents.slots:
                self.wanted[delivery.run] = None

    def _release(self, batch: Batch) -> None:
        while self._releasable and batch.room > 0:
            run_id = self._releasable.pop()
            if run_id in self._holding and run_id not in batch.record.released:
                self._holding.remove(run_id)
                batch.record.released.append(run_id)
                for delivery in self.fold.state.held[run_id]:
                    self._deliver(batch, delivery)

    def _take_mail(self, batch: Batch, consumed: Callable[[], None]) -> None:
        while self.inbox:
            arrival = self.inbox[0]
            if isinstance(arrival.mail, str):
                batch.dead_letter(f"unreadable mail at sequence {arrival.sequence}: {arrival.mail}", None, None)
            elif not self._take_envelopes(batch, arrival, arrival.mail):
                return
            self.inbox.popleft()
            batch.record.mail_cursor, self.mail_time_us = arrival.sequence, arrival.stored_at_us
            batch.spend(size=arrival.size)
            consumed()
            if batch.room <= 0:
                return

    def _take_envelopes(self, batch: Batch, arrival: Arrival, mail: MailBatch) -> bool:
        """False if the batch filled up first."""
        name, stored_at_us = mail.sender, arrival.stored_at_us
        sender = self.fold.state.senders.get(name, _NOBODY)
        for number in mail.confirmed:
            sender.answers.pop(number, None)
        highest = batch.record.senders.get(name, (sender.highest, 0))[0]
        is_client = not name.startswith(PARTITION_SENDER)
        for envelope in mail.envelopes[arrival.applied :]:
            arrival.applied += 1
            is_new = envelope.number > highest
            highest = max(highest, envelope.number)
            batch.record.senders[name] = highest, stored_at_us
            if is_new or isinstance(envelope.content, QUERIES):
                caller = ClientCall(name, envelope.number) if is_client else _run_caller(envelope)
                self._deliver(batch, Delivery(envelope.run, envelope.content, caller, stored_at_us))
            elif (answer := sender.answers.get(envelope.number)) is not None:
                batch.tell(name, answer)
            if batch.room <= 0 and arrival.applied < len(mail.envelopes):
                return False
        complete_until_us = mail.tick_us or min(stored_at_us, batch.now_us) - 1
        self._mail_complete_until_us = max(self._mail_complete_until_us, min(complete_until_us, batch.now_us))
        return True

    def _fire_timers(self, batch: Batch) -> None:
        until_us = self._mail_complete_until_us
        while (run_id := self.fold.take_due(until_us)) is not None:
            batch.spend()
            self._deliver(batch, Delivery(run_id, Wake(until_us)))
            if batch.room <= 0:
                return

    def _continue_runs(self, batch: Batch) -> None:
        if not self._restless or not self._may_continue():
            return
        for run_id in list(self._restless):
            del self._restless[run_id]  # It goes to the back when the batch is sealed.
            self._deliver(batch, Delivery(run_id, Continue()))
            if batch.room <= 0:
                return

    def _may_continue(self) -> bool:
        """A run that sends without pause is held back while the outbox is full. Mail and results still flow."""
        return sum(map(len, self.fold.state.outbox.values())) < _OUTBOX_ROOM


def _run_caller(envelope: Envelope) -> Caller:
    return None if envelope.answer_to is None else RunCall(envelope.answer_to)
