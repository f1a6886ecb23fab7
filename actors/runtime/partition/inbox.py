"""A partition's mail, from its arrival until it is applied: each numbered piece counts once, and in order."""

from collections import deque
from typing import get_args

from msgspec import Struct, msgpack, structs

from callboard.actors.behaviours.messages import Settled
from callboard.actors.runtime.partition.attempts import Attempts
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.router import Router
from callboard.actors.runtime.partition.sequencer import Sequencer
from callboard.actors.runtime.protocol.mail import (
    OWN,
    PARTITION_SENDER,
    QUERIES,
    Answer,
    CatchUp,
    Claim,
    Content,
    Envelope,
    Flush,
    Forward,
    Gone,
    Holding,
    MailBatch,
    PassCursor,
    ReadProgress,
    RejoinAttempts,
    Route,
    RunContent,
    StopFamily,
    may_be_repeated,
)
from callboard.actors.runtime.protocol.partition_records import Caller, ClientCall, Delivery, RunCall, Sender

_HANDED_WAITING = 256
_HANDED_BYTES_WAITING = 16 * 1024 * 1024
_NOBODY = Sender()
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
    is_forwarded: bool = False


class Inbox:
    def __init__(
        self, environment: Environment, fold: Fold, sequencer: Sequencer, attempts: Attempts, router: Router
    ) -> None:
        self.flushes: list[ClientCall] = []
        """Clients that wait for a checkpoint."""
        self.mail_time_us = 0
        """When the broker stored the mail last applied, or when it was applied if that seems earlier."""
        self._arrivals: deque[Arrival] = deque()
        self._size = 0
        self._fold = fold
        self._sequencer = sequencer
        self._attempts = attempts
        self._router = router
        self._partitions = environment.partitions
        self._clock_skips = environment.clock_skips

    def __bool__(self) -> bool:
        return bool(self._arrivals)

    def add(self, arrival: Arrival) -> None:
        """Handed mail is dropped while much is waiting. It comes again by the stream."""
        if arrival.sequence or (len(self._arrivals) < _HANDED_WAITING and self._size < _HANDED_BYTES_WAITING):
            self._arrivals.append(arrival)
            self._size += arrival.size
            if isinstance(arrival.mail, MailBatch):
                self._sequencer.load_ahead(arrival.mail)

    def take(self, batch: Batch) -> None:
        while self._arrivals:
            arrival = self._arrivals[0]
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
            self._drop_first(batch)
            batch.record.mail_cursor, self.mail_time_us = arrival.sequence, min(arrival.stored_at_us, batch.now_us)
            batch.mail_consumed += 1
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
        self._drop_first(batch)
        return batch.room > 0

    def _drop_first(self, batch: Batch) -> None:
        size = self._arrivals.popleft().size
        self._size -= size
        batch.spend(size=size)

    def _highest_from(self, name: str, batch: Batch) -> int:
        in_batch = batch.record.senders.get(name)
        return self._fold.state.senders.get(name, _NOBODY).highest if in_batch is None else in_batch[0]

    def _take_envelopes(self, batch: Batch, arrival: Arrival, mail: MailBatch) -> bool:
        """False if the batch filled up first."""
        name, stored_at_us = mail.sender, arrival.stored_at_us
        sender = self._fold.state.senders.get(name, _NOBODY)
        if mail.confirmed:
            batch.record.confirmed.append((name, mail.confirmed))
        if not mail.envelopes:
            return True
        highest = self._highest_from(name, batch)
        is_client = not name.startswith(PARTITION_SENDER)
        # By the latest clock, so that one which is behind does not make a client look silent.
        heard_at_us = stored_at_us if self._clock_skips else max(stored_at_us, batch.now_us, sender.heard_at_us)
        batch.record.senders[name] = highest, heard_at_us  # A reply is given only to a client that is known.
        for envelope in mail.envelopes[arrival.applied :]:
            arrival.applied += 1
            if (number := envelope.number) > highest:
                highest = number
            elif (answer := sender.answers.get(number)) is not None:
                batch.tell(name, answer)
                continue
            elif not (is_client and may_be_repeated(envelope.content)):
                continue
            caller = ClientCall(name, number) if is_client else _partition_caller(envelope)
            if type(envelope.content) in _FOR_A_RUN:
                self._take_for_run(batch, envelope, caller, arrival)
            else:
                self._take_for_partition(batch, envelope.content, caller, stored_at_us)
            if batch.room <= 0:
                break
        batch.record.senders[name] = highest, heard_at_us
        return arrival.applied == len(mail.envelopes)

    def _take_for_run(self, batch: Batch, envelope: Envelope, caller: Caller, arrival: Arrival) -> None:
        content: RunContent = envelope.content  # type: ignore[assignment]
        stored_at_us, by = arrival.stored_at_us, envelope.by
        if envelope.routed is not None:
            stored_at_us, by = envelope.routed.stored_at_us, envelope.routed.via.by if envelope.routed.via else ""
            self._sequencer.note_routed(batch, envelope.run, envelope.routed)
        # A holder's result counts from when it arrives, as one from this node does.
        if type(content) in QUERIES or (type(content) is Settled and type(caller) is ClientCall):
            delivery = Delivery(envelope.run, content, caller, namespace=envelope.namespace)
        else:
            delivery = Delivery(
                envelope.run,
                content,
                caller,
                stored_at_us,
                arrival.is_forwarded,
                envelope.ancestry,
                by,
                envelope.namespace,
            )
        self._sequencer.deliver(batch, delivery)

    def _take_for_partition(self, batch: Batch, content: Content, caller: Caller, stored_at_us: int) -> None:
        if isinstance(content, Route):
            self._router.route_mail(batch, content, stored_at_us, caller)
        elif isinstance(content, Forward):
            if content.stored_at_us:
                self._take_forwarded(batch, content)
            else:
                self._router.forward(batch, content, stored_at_us, self._partitions)
        elif isinstance(content, PassCursor):
            self._router.cursors.take(batch, content)
        elif isinstance(content, Claim):
            claim = structs.replace(content, most=0) if self._sequencer.is_paused else content
            self._attempts.grant(batch, claim, caller)
        elif isinstance(content, StopFamily):
            batch.record.stopped_families[content.mark] = batch.now_us
        elif isinstance(content, RejoinAttempts):
            self._attempts.throttle.rejoin(batch)
            batch.answer(caller)
        elif isinstance(content, Holding):
            self._attempts.hold(batch, content)
        elif isinstance(content, Gone):
            for run_id in self._attempts.runs_left_by(batch, content):
                self._sequencer.deliver(batch, Delivery(run_id, content))
        elif isinstance(caller, ClientCall):
            if isinstance(content, CatchUp):
                self._sequencer.catch_ups.setdefault(caller, batch.now_us)
            elif isinstance(content, Flush):
                self.flushes.append(caller)
            elif isinstance(content, ReadProgress):
                batch.tell(caller.client, Answer(caller.number, msgpack.encode(self._router.progress())))
            else:
                batch.tell(caller.client, Answer(caller.number, msgpack.encode(self._fold.state.sources)))

    def _take_forwarded(self, batch: Batch, forward: Forward) -> None:
        """The two hops have each counted it once, so it is new unless it says otherwise. That holds even where the
        client has been forgotten meanwhile, or the store restored with other partitions."""
        client, call = forward.client, forward.call
        if client.startswith(PARTITION_SENDER):
            return
        highest = call.number if forward.is_repeat else call.number - 1
        # A query is not journaled, so a new owner may take it again, after calls that the client has made since.
        if forward.is_repeat or type(call.content) in QUERIES:
            highest = max(highest, self._highest_from(client, batch))
        batch.record.senders[client] = highest, 0
        mail = MailBatch(client, (call,), confirmed=forward.confirmed)
        self._take_envelopes(batch, Arrival(0, forward.stored_at_us, 0, mail, is_forwarded=True), mail)

    def _take_signals(self, batch: Batch, arrival: Arrival, mail: MailBatch) -> None:
        self._router.took_mail(arrival.stored_at_us)
        asker = mail.sender.removeprefix(PARTITION_SENDER)
        if asker.isdecimal() and int(asker) < self._partitions:
            for source, probe_us in _by_source(mail.probe_us, mail.stream_probes):
                self._router.take_probe(source, int(asker), probe_us)
        for source, tick_us in _by_source(mail.tick_us, mail.stream_ticks):
            self._sequencer.take_tick(batch, source, tick_us)


def _by_source(own_us: int, of_streams: dict[str, int]) -> list[tuple[str, int]]:
    return [(OWN, own_us), *of_streams.items()] if own_us else [*of_streams.items()]


def _partition_caller(envelope: Envelope) -> Caller:
    return envelope.routed if envelope.answer_to is None else RunCall(envelope.answer_to)
