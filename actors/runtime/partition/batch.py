"""One journal record in the making, and the effects that wait for its acknowledgement."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec import structs

from callboard.actors.behaviours.code.context import QUEUED_CALL
from callboard.actors.behaviours.effects import CancelAttempt, Effect, Note, Open, Send, StartAttempt
from callboard.actors.behaviours.messages import (
    CLIENT_CORRELATION,
    REPLY_TOPIC,
    Address,
    Begun,
    Booking,
    Continue,
    Deliver,
    Event,
    Failure,
    Join,
    Leave,
    Pause,
    Reply,
    Resume,
    Retry,
    Settled,
    Start,
    Ticket,
    Upgrade,
)
from callboard.actors.behaviours.own_programs import call_in
from callboard.actors.behaviours.quotas import room_in
from callboard.actors.behaviours.requests import ReturnAddress, return_address_of
from callboard.actors.behaviours.ties import Ties
from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.ready import Ready, Stopped, TakenStep
from callboard.actors.runtime.protocol.mail import (
    ONCE_CORRELATION,
    Answer,
    Content,
    Envelope,
    MoveTo,
    Routed,
    StopFamily,
    Via,
    events_in,
    partition_of,
)
from callboard.actors.runtime.protocol.partition_records import (
    Caller,
    ClientCall,
    DeadLetter,
    Delivery,
    JournalRecord,
    PartitionState,
    RunCall,
    Touch,
)
from callboard.actors.runtime.protocol.records import Deferred, Early, Entry, Family, Paused, Resumed, decode_fallback
from callboard.actors.runtime.run.family import has_any, mark_of
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Broken, Ended, Held, Running
from callboard.actors.runtime.run.watchdog import THREAD
from callboard.spec.program.refs import DEFAULT_NAMESPACE
from callboard.spec.values.codec import EMPTY_MAPPING, NULL, Payload

_ROOM = 40_000
"""How much a batch may do before it is stored, counted in tasks. It bounds the record, and how long others wait."""
TASKS_PER_MESSAGE = 16
BYTES_PER_TASK = 16
_LOGGED_AS = frozenset({(Paused, Pause), (Resumed, Resume), (Resumed, Retry), (Upgrade, MoveTo)})
_NO_DELIVERY = Delivery("", Continue())


def _stands_for(logged: object, asked: object) -> bool:
    """One delivery can make several entries, such as those of mail that had been waiting."""
    if type(logged) is Start:
        return type(asked) is Open
    if isinstance(logged, Deferred | Deliver | Early):
        message = logged.message if type(logged) is Deferred else logged
        return any(event is getattr(message, "event", None) for event in events_in(asked))
    return logged is asked or (type(logged), type(asked)) in _LOGGED_AS


def _made_in(namespace: str, effect: Effect) -> Effect:
    """An activity uses its run's namespace. That is added after the step, so that no digest depends on it."""
    if type(effect) is StartAttempt:
        return structs.replace(effect, namespace=namespace)
    if type(effect) is Send and type(request := effect.content) is Open and request.start.program == QUEUED_CALL:
        return structs.replace(effect, content=structs.replace(request, start=call_in(namespace, request.start)))
    return effect


class Batch:
    __slots__ = (
        *("_partition", "_partitions", "_state", "_touched", "attempts", "by", "delivery", "mail_consumed"),
        *("monotonic_sec", "now_us", "offers", "random_bytes", "record", "replies", "revoked", "room", "serial"),
        *("broker_behind_us", "observer", "mail_stored_at_us", "started", "steps", "stopped"),
    )

    def __init__(self, environment: Environment, state: PartitionState, now_us: int, monotonic_sec: float) -> None:
        self.record = JournalRecord(state.position + 1, state.owner, state.mail_cursor)
        self.now_us = now_us
        self.monotonic_sec = monotonic_sec
        self.random_bytes = environment.random_bytes
        self.observer = environment.observer()
        self.delivery = _NO_DELIVERY
        """The one that is being applied."""
        self.by = ""
        """Who is behind that delivery, until an entry has the name."""
        self.mail_stored_at_us = 0
        """Of that, by this node's clock. 0 if it is no mail."""
        self.broker_behind_us = max(now_us - (environment.brokers_time_us() or now_us), 0)
        """Without this, a broker with a slow clock would make all mail look old, and its timers fire early."""
        self.serial = state.serial
        self.room = _ROOM
        # `Ready` says what these are.
        self.attempts: list[StartAttempt | CancelAttempt] = []
        self.replies: dict[str, list[Answer]] = {}
        self.offers: dict[str, None] = {}
        self.revoked: dict[str, list[Address]] = {}
        self.stopped: list[Stopped] = []
        self.steps: list[TakenStep] | None = [] if environment.reports_steps() else None
        self.mail_consumed = 0
        self.started = 0
        self._state = state
        self._partition = environment.index
        self._partitions = environment.partitions
        self._touched: list[Slot] = []
        """In the order of the record's touches."""
        THREAD.watchdog.batch = self  # Slow steps use up its room too.

    def _changes_anything(self) -> bool:
        """If not, it need not be stored: ticks, queries and events that no trigger takes can be read again."""
        record = self.record
        if record.touches or record.answers or record.mail or record.held or record.released or record.dead_letters:
            return True
        if record.catalog is not None and (record.sources or record.catalog != self._state.catalog):
            return True
        if record.placements or record.suspicions or record.accounted_for or self._state.suspect is not None:
            return True
        return bool(record.stopped_families or record.throttled)

    def spend(self, tasks: int = 0, size: int = 0) -> None:
        self.room -= TASKS_PER_MESSAGE + tasks + size // BYTES_PER_TASK

    @contextmanager
    def share(self, fraction: float) -> Iterator[None]:
        """Meanwhile it has only that much of the room that is left."""
        kept = int(max(self.room, 0) * (1 - fraction))
        self.room -= kept
        yield
        self.room += kept

    def has_spent_a_turn_since(self, room: int) -> bool:
        return room - self.room >= _ROOM

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def touch(self, slot: Slot) -> None:
        """The record is to say where the run stands, though it may have no entry."""
        self.log(slot, None)

    def log(self, slot: Slot, entry: Entry | None) -> None:
        if (touch := self.record.touches.get(slot.id)) is None:
            touch = self.record.touches[slot.id] = Touch(0 if type(slot.state) is Broken else slot.serial, [])
            self._touched.append(slot)
        if entry is not None:
            if self.by and _stands_for(entry.message, self.delivery.content):
                entry, self.by = structs.replace(entry, by=self.by), ""
            touch.entries.append(entry)
            slot.serial = entry.serial

    def carry_out(self, slot: Slot, effects: Sequence[Effect], order: "Order", ties: Ties | None) -> None:
        attached = {child.run for child in ties.children} if ties else ()
        namespace = slot.about.namespace if slot.about is not None else ""
        if namespace != DEFAULT_NAMESPACE and namespace:
            effects = [_made_in(namespace, effect) for effect in effects]
        for effect in effects:
            if type(effect) is StartAttempt:
                order(self, effect)
            elif isinstance(effect, Send):
                is_child = type(effect.content) is Open and effect.to in attached
                ancestry = slot.family.marks if is_child and slot.family is not None else b""
                self.send(effect.to, effect.content, effect.answer_to, None, ancestry, effect.by)
            elif not isinstance(effect, Note):
                order(self, effect)
            elif effect.kind == "dead_letter":
                via = None if effect.fallback is None else decode_fallback(effect.fallback).via
                self.dead_letter(effect.text, slot.id, effect.event, via, namespace=namespace)

    def send(
        self,
        to: str,
        content: Content,
        answer_to: Address | None = None,
        routed: Routed | None = None,
        ancestry: bytes = b"",
        by: str = "",
    ) -> None:
        receiver = self._partition if to in self.record.touches else partition_of(to, self._partitions)
        if receiver == self._partition and type(content) is Reply and self.reply_to_client(content):
            return
        self.send_to_partition(receiver, to, content, answer_to, routed, ancestry, by)

    def send_to_partition(
        self,
        receiver: int,
        to: str,
        content: Content,
        answer_to: Address | None = None,
        routed: Routed | None = None,
        ancestry: bytes = b"",
        by: str = "",
    ) -> None:
        envelopes = self.record.mail.setdefault(receiver, [])
        number = envelopes[-1].number if envelopes else self._state.last_sent.get(receiver, 0)
        envelopes.append(Envelope(number + 1, to, content, answer_to, routed, ancestry, by))

    def join(
        self,
        run_id: str,
        booking: Booking,
        attempt: Address | None = None,
        client_call: ClientCall | None = None,
        *,
        had_a_place: bool = False,
    ) -> None:
        """Put a ticket in the queue of the booking's next gate. `max_queued` holds only for a newcomer."""
        quota = booking.quotas[booking.passed]
        ticket = Ticket(
            booking.token, run_id, quota.running, quota.per_sec, booking.priority, booking.since_us, attempt
        )
        call = None if client_call is None else (client_call.client, client_call.number)
        self.send(quota.gate, Join(ticket, quota, None if had_a_place else room_in(quota), call))

    def begun(self, booking: Booking) -> None:
        for quota in booking.quotas:
            if quota.per_sec is not None:
                self.send(quota.gate, Begun(booking.token))

    def leave(self, booking: Booking, *, has_begun: bool = False) -> None:
        for quota in booking.quotas if has_begun else booking.quotas[: booking.passed + 1]:
            if quota.running is not None or not has_begun:
                self.send(quota.gate, Leave(booking.token))

    def stop_family(self, family: Family | None) -> None:
        if family is not None and family.has_children:
            for receiver in range(self._partitions):
                self.send_to_partition(receiver, "", StopFamily(mark_of(family)))

    def is_stopped(self, marks: bytes) -> bool:
        """Whether any of the runs with those marks has had its family stopped."""
        stopped = self._state.stopped_families, self.record.stopped_families
        return any(has_any(marks, some) for some in stopped if some)

    def reply_to_client(self, reply: Reply) -> bool:
        """A client's request names the run that it asked as `reply_to`, which brings the reply to this partition."""
        correlation_id = reply.correlation_id
        if not correlation_id.startswith(CLIENT_CORRELATION) or correlation_id.startswith(ONCE_CORRELATION):
            return False
        client, _, number = correlation_id.removeprefix(CLIENT_CORRELATION).partition(":")
        if number.isdecimal() and len(number) < 19 and (client in self._state.senders or client in self.record.senders):
            self._answer_client(client, Answer(int(number), reply.event.data, reply.failure))
        elif not reply.is_refusal:
            self.dead_letter("the client that asked is gone", None, reply.event)
        return True

    def answer(self, caller: Caller, value: Payload = NULL, failure: Failure | None = None) -> None:
        if type(caller) is ClientCall:
            self._answer_client(caller.client, Answer(caller.number, value, failure, failure is not None))
        elif type(caller) is RunCall:
            address = caller.address
            self.send(address.run, Settled(address.incarnation, address.operation, address.attempt, value, failure))

    def refuse(self, caller: Caller, failure: Failure, run_id: str | None = None, event: Event | None = None) -> None:
        if isinstance(caller, Routed):
            self.dead_letter(failure.message, run_id, caller.original or event, caller.via)
        else:
            self.answer(caller, NULL, failure)

    def refuse_request(self, asker: ReturnAddress, failure: Failure) -> None:
        event = Event(REPLY_TOPIC, None, NULL, EMPTY_MAPPING, asker.correlation_id, None, self.now_us)
        self.send(asker.run, Reply(asker.correlation_id, event, failure))

    def _answer_client(self, client: str, answer: Answer) -> None:
        self.record.answers.setdefault(client, []).append(answer)
        self.replies.setdefault(client, []).append(answer)

    def tell(self, client: str, answer: Answer) -> None:
        self.replies.setdefault(client, []).append(answer)

    def dead_letter(
        self,
        reason: str,
        run_id: str | None,
        event: Event | None,
        via: Via | None = None,
        *,
        is_readable: bool = True,
        namespace: str = "",
    ) -> None:
        letter_id = f"{self._partition}-{self.record.position}-{len(self.record.dead_letters)}"
        self.record.dead_letters.append(
            DeadLetter(letter_id, self.now_us, reason, run_id, event, via, is_readable, 0, namespace)
        )
        # A requester outside has had its answer from whoever gave the request up.
        if event is not None and event.asker is None and (asker := return_address_of(event)) is not None:
            self.refuse_request(asker, Failure("EventDeliveryError", f"the request is a dead letter: {reason}"))

    def seal(self) -> list[str]:
        """Note where each touched run stands, and give those that have used up their turn."""
        unfinished = []
        for slot, touch in zip(self._touched, self.record.touches.values(), strict=True):
            wake_at_us = touch.wake_at_us = slot.wake_at_us
            if type(state := slot.state) is Running:
                if state.standing.is_busy:
                    touch.is_busy = True
                    if state.standing.has_work:
                        unfinished.append(slot.id)
                # A monitor puts its timer off at each event. Each one that was filed would later wake it for nothing.
                if wake_at_us and slot.woken_by_us and slot.woken_by_us <= wake_at_us:
                    touch.keeps_timer = slot.id not in self._state.timers
                slot.woken_by_us = wake_at_us
                continue
            slot.woken_by_us = None
            if type(state) is Held:
                touch.is_busy = type(state.before) is Running and state.before.standing.is_busy
            elif type(state) is not Ended:
                touch.is_lacking = (parking := slot.parking) is not None and parking.lacks_code
        THREAD.watchdog.batch = None
        return unfinished

    def ready(self) -> Ready:
        """Once it is sealed, and before its record is applied to the partition's state."""
        record = self.record
        return Ready(
            record if self._changes_anything() else None,
            self.now_us,
            self.attempts,
            record.mail,
            self.replies,
            list(self.offers),
            self.revoked,
            self.stopped,
            self.steps or [],
            self.mail_consumed,
            record.catalog is not None,
            self.serial - self._state.serial,
            self.started,
            _ROOM - self.room,
        )


Order = Callable[[Batch, StartAttempt | CancelAttempt], None]
