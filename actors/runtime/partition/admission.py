"""Whether a start or an event gets to its run: repeats, used ids, full mailboxes, and events that come early."""

from msgspec import msgpack, structs

from callboard.actors.behaviours.effects import Open, OpenBooked
from callboard.actors.behaviours.gate import GATE
from callboard.actors.behaviours.mailbox import kinds_of
from callboard.actors.behaviours.messages import (
    DEFAULT_TOPIC,
    Booking,
    Deliver,
    Event,
    Failure,
    Join,
    Lineage,
    ProgramRef,
    Quota,
    Reply,
    Start,
    TicketNews,
)
from callboard.actors.behaviours.post import mailbox_full
from callboard.actors.behaviours.quotas import TOKEN_BYTES, priority_in, queue_full, room_in
from callboard.actors.behaviours.requests import ReturnAddress
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.feeder import Feeder
from callboard.actors.runtime.partition.holds import QUEUED, STARTED, Holds, hears_from_the_gate
from callboard.actors.runtime.partition.stepper import Stepper
from callboard.actors.runtime.partition.throttle import Throttle
from callboard.actors.runtime.protocol.mail import ONCE_CORRELATION, Answer, Routed
from callboard.actors.runtime.protocol.partition_records import Caller, ClientCall, RunCall
from callboard.actors.runtime.protocol.records import Early, Enclosure, Fallback, Responded, Reused, decode_fallback
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Ended, Running
from callboard.actors.runtime.run.status import in_another_namespace, not_running
from callboard.actors.runtime.triggers.matching import stated_quota
from callboard.actors.runtime.triggers.on_input import own_quota, with_own_labels
from callboard.spec.program.refs import DEFAULT_NAMESPACE, Ref
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING, NULL, Payload

_WAS_RUNNING = codec.encode(False)
_NEVER_STARTED = Failure("Cancelled", "the child was not started, because a run above it had been stopped")
_encode = msgpack.Encoder().encode
_NO_REQUEST = Responded("", NULL, Failure("ServiceError", "an event that was no request has had this id", code=409))


def _refusal_goes_to(start: Start, caller: Caller) -> Caller:
    """A parent that waits for its child asks for no receipt."""
    return RunCall(start.parent) if caller is None and start.parent is not None else caller


def _tell_asker(batch: Batch, event: Event | None, failure: Failure) -> None:
    """For a request that has come by way of a gate, which does not know who asked."""
    if event is not None and event.asker is not None:
        batch.send(event.asker.reply_to, Reply(event.asker.correlation_id, structs.replace(event, data=NULL), failure))


def _refuse_start(batch: Batch, slot: Slot, request: Open, caller: Caller, failure: Failure) -> None:
    start = request.start
    event = start.events[0] if start.events else None
    # From a gate or a batcher, which has nobody to pass it on to.
    if request.ref is not None and not isinstance(caller, ClientCall | Routed):
        as_event = Event(DEFAULT_TOPIC, None, start.input, EMPTY_MAPPING, slot.id, None, batch.now_us)
        batch.dead_letter(failure.message, slot.id, as_event, namespace=request.ref.namespace or DEFAULT_NAMESPACE)
        _tell_asker(batch, event, failure)
    batch.refuse(caller, failure, slot.id, event)


def _lack_of_room(gate: Slot, start: Start) -> Failure | None:
    quota = stated_quota(start)
    if quota is None or gate.untaken()[0] < room_in(quota):
        return None
    return structs.replace(queue_full(quota), error_type="EventDeliveryError")


def _booking_for(
    batch: Batch, start: Start, ref: Ref | None, own: Quota | None, booked: OpenBooked | None
) -> Booking | None:
    quotas = () if booked is None else booked.booking.quotas
    if own is not None and all(quota.gate != own.gate for quota in quotas):
        quotas += (own,)
    if booked is not None and booked.has_ticket:
        return structs.replace(booked.booking, quotas=quotas, ref=ref)
    token, priority = batch.random_bytes(TOKEN_BYTES), priority_in(start.lineage)
    return Booking(quotas, token, priority, batch.now_us, 0, ref) if quotas else None


def _refuse_for_room(batch: Batch, slot: Slot, event: Event, caller: Caller) -> None:
    failure = Failure("EventDeliveryError", mailbox_full(slot.id, slot.untaken()[0]), code=429)
    batch.refuse(caller, failure, slot.id, event)


def _fallback_of(request: Open, caller: Caller) -> bytes | None:
    if request.rule != "unless_failed" or request.ref is None or not request.start.events:
        return None
    via = caller.via if type(caller) is Routed else None
    return _encode(Fallback(request.ref, request.start.input, request.start.lineage, via))


class Admission:
    def __init__(self, stepper: Stepper, throttle: Throttle, catalog: Catalog, dedupe_sec: float) -> None:
        self._stepper = stepper
        self._catalog = catalog
        self._dedupe_us = round(dedupe_sec * 1e6)
        self._waiters = stepper.waiters
        self.feeder = Feeder(stepper, self._start_next)
        self.holds = Holds(stepper, self.feeder, throttle, self._renewed)

    def deliver(
        self,
        batch: Batch,
        slot: Slot,
        deliver: Deliver,
        caller: Caller,
        receipt: Payload = NULL,
        fallback: bytes | None = None,
    ) -> None:
        event = deliver.event
        if event.dedupe_key is not None and self._is_repeat(batch, slot, event, caller, receipt):
            return
        if type(slot.state) is not Running and not slot.keeps_mail:
            self._hold_or_refuse(batch, slot, event, caller)
            return
        if (is_full := slot.is_full()) and (slot.backlog or not slot.awaits(kinds_of(event), event.topic)):
            _refuse_for_room(batch, slot, event, caller)
            return
        if not deliver.is_request:
            self._accept(batch, slot, event, caller, receipt)
        self.feeder.event(batch, slot, deliver, Enclosure(fallback, is_full) if fallback or is_full else None)

    def open(self, batch: Batch, slot: Slot, request: Open, caller: Caller, booked: OpenBooked | None = None) -> None:
        start = request.start
        event = start.events[0] if start.events else None
        if self._catalog.namespaces and self._is_anothers(slot, request):
            failure = Failure("AlreadyStarted", in_another_namespace(slot.id), code=409)
            _refuse_start(batch, slot, request, _refusal_goes_to(start, caller), failure)
            return
        if event is not None and event.dedupe_key and self._is_repeat(batch, slot, event, caller, _WAS_RUNNING):
            return
        if slot.exists and not slot.was_turned_away and self._meet_run(batch, slot, request, caller, booked):
            return
        if (ancestry := batch.delivery.ancestry) and batch.is_stopped(ancestry):
            batch.refuse(_refusal_goes_to(start, caller), _NEVER_STARTED)
            return
        program = start.program if request.ref is None else self._catalog.resolve(request.ref, None)
        if isinstance(program, Failure):
            _refuse_start(batch, slot, request, caller, structs.replace(program, code=404))
            return
        if isinstance(found := self._prepare(batch, start, program, request.ref, booked), Failure):
            _refuse_start(batch, slot, request, _refusal_goes_to(start, caller), found)
            return
        prepared, booking = found
        client_call = None if booking is None or event is not None else hears_from_the_gate(booking, caller)
        if client_call is None:
            self._accept(batch, slot, event, caller, QUEUED if booking and type(caller) is ClientCall else STARTED)
        if booking is not None or slot.booking is not None:
            has_ticket = booked is not None and booked.has_ticket and not booked.booking.passed
            self.holds.book(batch, slot, booking, has_ticket=has_ticket, client_call=client_call)
        fallback = _fallback_of(request, caller)
        enclosure = Enclosure(fallback, ancestry=ancestry) if fallback or ancestry else None
        self._start(batch, slot, prepared, batch.mail_stored_at_us, enclosure)

    def open_booked(self, batch: Batch, slot: Slot, booked: OpenBooked) -> None:
        self.open(batch, slot, booked.request, None, booked)
        if booked.has_ticket and (slot.booking is None or slot.booking.token != booked.booking.token):
            batch.leave(booked.booking)

    def tell_gate(self, batch: Batch, slot: Slot, news: TicketNews) -> None:
        if type(news) is Join and not slot.is_running and not slot.keeps_mail:
            self._start(batch, slot, Start(GATE, EMPTY_MAPPING, Lineage("")), 0, None)
        self._stepper.step(batch, slot, news)

    def reply(self, batch: Batch, slot: Slot, reply: Reply) -> None:
        if reply.correlation_id.startswith(ONCE_CORRELATION):
            key = reply.correlation_id.removeprefix(ONCE_CORRELATION)
            seen = slot.seen(key, 0)
            response = Responded(key, reply.event.data, reply.failure)
            if seen is not None and seen.response is None:
                self._stepper.note(batch, slot, response)
            self._waiters.respond(batch, slot.id, key, response.value, response.failure)
        elif not (batch.reply_to_client(reply) or self.feeder.result(batch, slot, reply) or reply.is_refusal):
            batch.dead_letter("the run that asked has ended", slot.id, reply.event)

    def _meet_run(self, batch: Batch, slot: Slot, request: Open, caller: Caller, booked: OpenBooked | None) -> bool:
        """Of a start whose id is in use. False if it is to replace that run."""
        start, rule = request.start, request.rule
        event = start.events[0] if start.events else None
        if rule in ("new", "once", "generated"):
            self._meet_used_id(batch, slot, request, event, caller, booked)
        elif slot.outcome is not None:
            if rule != "unless_failed" or not slot.has_failed:
                return False
            reason = f"the run {slot.id!r} has failed, and is kept for a retry"
            batch.refuse(caller, Failure("EventDeliveryError", reason, code=500), slot.id, event)
        elif event is None:
            batch.answer(caller, _WAS_RUNNING)
        elif start.program == GATE and (full := _lack_of_room(slot, start)) is not None:
            batch.refuse(caller, full, slot.id, event)
        else:
            self.deliver(batch, slot, Deliver(event), caller, _WAS_RUNNING, _fallback_of(request, caller))
        return True

    def _prepare(
        self, batch: Batch, start: Start, program: ProgramRef, ref: Ref | None, booked: OpenBooked | None = None
    ) -> tuple[Start, Booking | None] | Failure:
        """The start for that version, with its labels, and its limits. Or why the input does not suit it."""
        catalog = self._catalog
        if (misfit := catalog.check_input(program, start.input)) is not None:
            return misfit
        lineage = with_own_labels(catalog, program, start.input, start.lineage, batch.now_us, batch.random_bytes)
        if isinstance(lineage, Failure):
            return lineage
        start = structs.replace(start, program=program, lineage=lineage)
        if isinstance(own := own_quota(catalog, start, batch.now_us, batch.random_bytes), Failure):
            return own
        return start, None if own is None and booked is None else _booking_for(batch, start, ref, own, booked)

    def _renewed(self, start: Start, ref: Ref) -> Start:
        program = self._catalog.resolve(ref, None)
        if isinstance(program, Failure) or program == start.program or self._catalog.check_input(program, start.input):
            return start
        return structs.replace(start, program=program)

    def _start(self, batch: Batch, slot: Slot, start: Start, caused_at_us: int, enclosure: Enclosure | None) -> None:
        events = (*start.events, *self._early_events(batch, slot, start)) if slot.early else start.events
        if caused_at_us and type(slot.state) is Ended:  # It could not have begun before the last one's end.
            caused_at_us = max(caused_at_us, slot.state.now_us or (slot.about and slot.about.ended_at_us) or 0)
        start = structs.replace(start, events=events, incarnation=batch.random_bytes(12))
        batch.started += slot.booking is None or slot.held is None
        self._stepper.step(batch, slot, start, caused_at_us, enclosure)

    def _is_anothers(self, slot: Slot, request: Open) -> bool:
        """Whether a run of another namespace has the id. It is neither given the events nor replaced."""
        about = slot.about
        if not slot.exists or about is None or (about.workflow is not None and not about.namespace):
            return False  # The last is a damaged run that has been given up. It has nothing to show, or to lose.
        return about.namespace != self._catalog.namespace_of(request.start.program, request.ref)

    def _early_events(self, batch: Batch, slot: Slot, start: Start) -> list[Event]:
        """Those that another namespace's triggers have held for that id become dead letters."""
        events, namespace = [], self._catalog.namespace_of(start.program)
        for early in slot.early:
            if early.via is None or early.via.home in ("", namespace):
                events.append(early.event)
            else:
                batch.dead_letter(in_another_namespace(slot.id), slot.id, early.event, early.via)
        return events

    def _start_next(self, batch: Batch, slot: Slot, event: Event, caused_at_us: int, encoded: bytes) -> bool:
        """For an event that the last run of that id did not get to."""
        if slot.outcome is None or slot.outcome.state != "completed":
            return False
        fallback = decode_fallback(encoded)
        program = self._catalog.resolve(fallback.ref, None)
        if isinstance(program, Failure):
            return False
        found = self._prepare(batch, Start(program, fallback.input, fallback.lineage, (event,)), program, fallback.ref)
        if isinstance(found, Failure):
            return False
        start, booking = found
        if booking is not None or slot.booking is not None:
            self.holds.book(batch, slot, booking)
        self._start(batch, slot, start, caused_at_us, Enclosure(encoded))
        return True

    def _meet_used_id(
        self, batch: Batch, slot: Slot, request: Open, event: Event | None, caller: Caller, booked: OpenBooked | None
    ) -> None:
        since_us = batch.now_us - self._dedupe_us
        is_old = slot.about is not None and slot.about.started_at_us < since_us
        if request.rule == "once" and is_old and slot.seen(slot.id, since_us) is None:
            self._stepper.note(batch, slot, Reused(event.dedupe_key if event else None))
            self._accept(batch, slot, event, caller, STARTED)
            run_id, routed = f"{slot.id}:{batch.random_bytes(8).hex()}", caller if isinstance(caller, Routed) else None
            request = structs.replace(request, rule="generated")
            batch.send(run_id, request if booked is None else OpenBooked(request, booked.booking, False), routed=routed)
        elif not isinstance(caller, Routed):  # For a trigger, a used id just starts nothing.
            failure = Failure("AlreadyStarted", f"a run with the id {slot.id!r} exists", code=409)
            batch.refuse(_refusal_goes_to(request.start, caller), failure)
            if not isinstance(caller, ClientCall):
                _tell_asker(batch, event, failure)
        elif request.rule == "new" and caller.original is not None and caller.original.is_resent:
            batch.refuse(caller, Failure("AlreadyStarted", f"a run with the id {slot.id!r} exists"), slot.id)

    def _accept(self, batch: Batch, slot: Slot, event: Event | None, caller: Caller, receipt: Payload) -> None:
        if event is None or event.asker is None or type(caller) is not ClientCall:
            batch.answer(caller, receipt)
        elif event.dedupe_key is not None:
            self._waiters.await_response(slot.id, event.dedupe_key, caller)

    def _is_repeat(self, batch: Batch, slot: Slot, event: Event, caller: Caller, receipt: Payload) -> bool:
        seen = slot.seen(event.dedupe_key, batch.now_us - self._dedupe_us)
        if seen is None:
            return False
        response = seen.response if seen.is_request else _NO_REQUEST
        if response is not None and event.asker is not None and isinstance(caller, ClientCall):
            batch.tell(caller.client, Answer(caller.number, response.value, response.failure))
        else:
            self._accept(batch, slot, event, caller, receipt)
            if event.asker is not None and slot.parking is not None:
                self._waiters.say_it_is_parked(batch, slot, ReturnAddress(slot.id, event.asker.correlation_id))
        return True

    def _hold_or_refuse(self, batch: Batch, slot: Slot, event: Event, caller: Caller) -> None:
        if not isinstance(caller, Routed) or not caller.hold_until_us or slot.exists:
            failure = Failure("EventDeliveryError", not_running(slot), code=500 if slot.has_failed else 404)
            batch.refuse(caller, failure, slot.id, event)
        elif slot.is_full():
            _refuse_for_room(batch, slot, event, caller)
        else:
            self._stepper.note(batch, slot, Early(event, caller.hold_until_us, caller.via))
