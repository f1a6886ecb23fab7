"""The part of one partition that turns published events into mail. Its cursors commit with that mail."""

from collections import deque
from collections.abc import Callable

from msgspec import DecodeError, Struct, structs

from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Deliver, Event, Failure, printable
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.live_triggers import LiveTrigger, TriggerSet
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.protocol.mail import (
    ROUTER_SUFFIX,
    Forward,
    Progress,
    Route,
    Routed,
    Via,
    events_in,
    partition_of,
)
from callboard.actors.runtime.protocol.records import Caller, ClientCall, Delivery, PartitionState, Source
from callboard.actors.runtime.triggers.inbound import UnreadableEvent, origin_of, read_event, target_of
from callboard.actors.runtime.triggers.matching import dispatches
from callboard.bus.outside import Incoming
from callboard.spec.errors import WorkflowError
from callboard.spec.limits import RUN_ID_LENGTH
from callboard.spec.values import codec

_PROBES_KEPT = 1000
_TASKS_PER_EVENT = 8
_ALL_EVENTS = ">"
"""Stands as the subject of an event from our own stream, to tell it from one that came as mail."""
_MAIL = Via().subject


class _Origin(Struct):
    headers: dict[str, str]


_decode_body = codec.decoder(bytes)
_decode_origin = codec.decoder(dict[str, _Origin])


def topic_and_type(subject: str) -> tuple[str, str | None]:
    """Of `<prefix>.<word>.<topic>.<type>`, where the word is `events`, `emit` or `request`."""
    _, _, topic, *rest = subject.split(".", 3)
    return topic, rest[0] if rest else None


def event_of(
    incoming: Incoming, topic: str, event_type: str | None, now_us: int, default_id: str
) -> tuple[Event, str | None]:
    """The event, and the run that it names, if any. Raises UnreadableEvent."""
    inbound = read_event(incoming, topic, event_type)
    if inbound.target is not None and len(inbound.target) > RUN_ID_LENGTH.value:
        raise UnreadableEvent(RUN_ID_LENGTH.exceeded_by("the run's id in Callboard-Target"))
    try:
        # The metadata is new, of JSON's types and within the limit on nesting, so it needs no storable copy.
        data, metadata = codec.to_payload(inbound.data), codec.checked_payload(inbound.metadata)
    except WorkflowError as error:
        raise UnreadableEvent(error.error_message) from None
    event_id = inbound.event_id or default_id
    sent_at_us = incoming.stored_at_us or now_us
    event = Event(topic, inbound.event_type, data, metadata, event_id, None, sent_at_us, inbound.dedupe_key)
    return event, inbound.target


def _unread(incoming: Incoming, topic: str, event_type: str | None, event_id: str) -> Event:
    """Its data is the message's body, as bytes."""
    body, about = codec.encode(incoming.data), codec.encode({"nats": origin_of(incoming)})
    return Event(topic, event_type or incoming.subject, body, about, event_id, None, incoming.stored_at_us)


def as_mail(incoming: Incoming, default_id: str) -> Route:
    """A message on `<prefix>.emit.>`. It goes unread, so that the router reads it as it does one from our stream."""
    return Route(_unread(incoming, "", None, default_id), Via(subject=incoming.subject))


def _message_in(route: Route, stored_at_us: int) -> Incoming | None:
    """If `as_mail` made it."""
    event, via = route.event, route.via
    if via.stream is not None or via.subject.count(".") < 2:
        return None
    try:
        headers, body = _decode_origin(event.metadata)["nats"].headers, _decode_body(event.data)
    except (DecodeError, KeyError):
        return None
    return Incoming(via.subject, headers, body, stored_at_us=stored_at_us)


def source_of(delivery: Delivery) -> str | None:
    """Names the way by which it reached the router, if it came by that. Those that came the same way are in order."""
    if type(routed := delivery.caller) is not Routed:
        # A request has waited for the events of every source, so it may pass none, whatever their timestamps say.
        is_request = any(event.asker is not None for event in events_in(delivery.content))
        return _MAIL if delivery.is_forwarded and not is_request else None
    if routed.via is None:
        return _MAIL if routed.client else _ALL_EVENTS
    return routed.via.stream or routed.via.subject


def client_of(delivery: Delivery) -> str | None:
    """None if none sent it. One client's mail arrives in order, whichever way it came and whatever its timestamps."""
    return (delivery.caller.client or None) if isinstance(delivery.caller, ClientCall | Routed) else None


def _moved(source: Source, cursor: int, floors: dict[str, int]) -> Source:
    return structs.replace(
        source, cursor=cursor, floors={key: floor for key, floor in floors.items() if floor > cursor}
    )


class Probe(Struct):
    """A partition waits for a tick."""

    partition: int
    tick_us: int
    """By that partition's clock."""
    until_us: int
    """How far the streams must be read for it, by the router's clock: at most to when the probe arrived."""


class Reading:
    """One pass over a stream, from a cursor, with one choice of subjects."""

    def __init__(self, stream: str, subjects: tuple[str, ...], cursor: int) -> None:
        self.stream = stream
        self.subjects = subjects
        self.cursor = cursor
        self.pending: deque[Incoming] = deque()
        self.cleared = 0
        """How many of `pending` came before the catalog was last read, so that their triggers are known."""
        self.consumed: Callable[[Incoming], None] = lambda _: None
        self.complete_until_us = 0
        self.end: tuple[int, int] | None = None
        """The stream's last sequence for these subjects, and when that was."""
        self.may_skip_to = 0
        self.recreated_as: Source | None = None


class Router:
    def __init__(self, state: PartitionState, catalog: Catalog, events_stream: str | None) -> None:
        self.readings: dict[str, Reading] = {}
        self.probes: deque[Probe] = deque(maxlen=_PROBES_KEPT)
        self.events_stream = events_stream
        self._mail_complete_until_us = 0
        self._now_us = 0
        self._state = state
        self._catalog = catalog
        self._adopted: int | None = None
        self._events_routed = 0

    @property
    def must_adopt(self) -> bool:
        if self.events_stream is None:
            return False
        return self._adopted != self._catalog.releases or any(r.recreated_as for r in self.readings.values())

    @property
    def has_events(self) -> bool:
        return any(reading.pending for reading in self.readings.values())

    @property
    def restored_events(self) -> int:
        """Up to this sequence, the events stream was filled from a backup."""
        return self._state.restored_events

    def progress(self) -> Progress:
        state = self._state
        cursors = {stream: source.cursor for stream, source in state.sources.items()}
        return Progress(state.mail_cursor, cursors, state.owner, self._events_routed)

    def source_behind(self, reading: Reading) -> Source | None:
        """None if that reading is over."""
        return self._state.sources.get(reading.stream) if self.readings.get(reading.stream) is reading else None

    def stream_seen(self, stream: str, created: str, last_stored_at_us: int) -> None:
        source = self._state.sources[stream]
        newest_us = max(source.last_stored_at_us, last_stored_at_us)
        self._state.sources[stream] = Source(source.cursor, created, source.floors, newest_us)

    def note_time(self, now_us: int) -> None:
        """Forget what was learned of times that have not come. `sequencer.py` says why."""
        for reading in self.readings.values():
            if reading.complete_until_us > now_us:
                reading.complete_until_us = 0
            if reading.end is not None and reading.end[1] > now_us:
                reading.end = None
        if now_us < self._now_us:
            self._mail_complete_until_us = 0
            for probe in self.probes:
                probe.until_us = min(probe.until_us, now_us)
        self._now_us = now_us

    def took_mail(self, stored_at_us: int) -> None:
        if stored_at_us <= self._now_us:
            self._mail_complete_until_us = stored_at_us

    def take_probe(self, partition: int, tick_us: int) -> None:
        self.probes.append(Probe(partition, tick_us, min(tick_us, self._now_us)))

    def adopt(self, batch: Batch) -> None:
        """Give new triggers their places, and begin or end readings to suit."""
        assert self.events_stream is not None
        triggers, state = self._catalog.triggers, self._state
        wanted = {self.events_stream: [live for live in triggers.all() if live.trigger.stream is None]}
        wanted |= triggers.by_stream
        for stream in state.sources.keys() - wanted.keys():
            batch.record.sources[stream] = None
            self.readings.pop(stream, None)
        for stream, live_triggers in wanted.items():
            reading = self.readings.get(stream)
            source = self._place(stream, live_triggers, state.sources.get(stream))
            if reading is not None and reading.recreated_as is not None:
                source, reading = reading.recreated_as, None
            if source != state.sources.get(stream):
                batch.record.sources[stream] = source
            subjects = (
                () if stream == self.events_stream else tuple(sorted({live.trigger.subject for live in live_triggers}))
            )
            if reading is None or reading.subjects != subjects or source.cursor < reading.cursor:
                self.readings[stream] = Reading(stream, subjects, source.cursor)
        batch.record.catalog = self._adopted = self._catalog.releases

    def _place(self, stream: str, triggers: list[LiveTrigger], old: Source | None) -> Source:
        new = [live for live in triggers if old is None or live.release > self._state.catalog]
        if old is None:
            old = Source(0 if stream == self.events_stream else min(live.begins_after for live in new))
        # Only a trigger that asks for the past sends the cursor back. Others may trail it by events that were
        # published while they were being deployed.
        cursor = min((old.cursor, *(live.begins_after for live in new if live.trigger.start_from != "new")))
        floors = {live.place: max(old.cursor, old.floors.get(live.place, 0)) for live in triggers}
        for live in new:
            floors[live.place] = live.begins_after
        return _moved(old, cursor, floors)

    def route_stored(self, batch: Batch) -> None:
        """Oldest first, across the streams."""
        readings = [reading for reading in self.readings.values() if reading.cleared]
        sources = {reading.stream: self._source(batch, reading.stream) for reading in readings}
        while readings:
            reading = readings[0] if len(readings) == 1 else min(readings, key=lambda r: r.pending[0].stored_at_us)
            incoming = reading.pending.popleft()
            reading.cleared -= 1
            self._events_routed += 1
            if reading.complete_until_us < incoming.stored_at_us <= batch.now_us:
                reading.complete_until_us = incoming.stored_at_us
            default_id = f"{reading.stream}:{incoming.sequence}"
            self._route_incoming(batch, incoming, reading.stream, default_id, sources[reading.stream].floors)
            reading.cursor = incoming.sequence
            reading.consumed(incoming)
            batch.spend(tasks=_TASKS_PER_EVENT, size=len(incoming.data))
            if batch.room <= 0:
                break
            if not reading.cleared:
                readings.remove(reading)
        for reading in self.readings.values():
            source = self._source(batch, reading.stream)
            if reading.cursor != source.cursor:
                batch.record.sources[reading.stream] = _moved(source, reading.cursor, source.floors)

    def route_mail(self, batch: Batch, route: Route, stored_at_us: int, caller: Caller) -> None:
        self.took_mail(stored_at_us)
        self._events_routed += 1
        via, triggers, event = route.via, self._catalog.triggers, route.event
        client = caller.client.removesuffix(ROUTER_SUFFIX) if type(caller) is ClientCall else ""
        if via.subject and (incoming := _message_in(route, stored_at_us)) is not None:
            self._route_incoming(batch, incoming, None, event.event_id, {}, client)
            batch.spend(tasks=_TASKS_PER_EVENT)
            return
        if via.stream is None:
            via = structs.replace(via, subject="") if via.subject else via  # A dead letter that is sent again.
            found = triggers.on_topic(event.topic, event.event_type)
        else:
            found = triggers.on_subject(via.stream, via.subject)
        if via.workflow is not None:
            found = found.where(lambda live: live.workflow == via.workflow)
        if via.trigger is not None:
            found = found.where(lambda live: live.key == via.trigger) or found
        self._dispatch(batch, found, event, via, stored_at_us, client)

    def forward(self, batch: Batch, forward: Forward, stored_at_us: int, partitions: int) -> None:
        run_id = forward.call.run
        receiver = partition_of(run_id, partitions) if run_id else forward.partition % partitions
        batch.send_to_partition(receiver, run_id, structs.replace(forward, stored_at_us=stored_at_us))

    def ticks_due(self) -> dict[int, int]:
        """Call when all mail made so far has been handed to the mail senders."""
        for reading in self.readings.values():
            if reading.end is not None and reading.cursor >= reading.end[0]:
                reading.complete_until_us = max(reading.complete_until_us, reading.end[1])
        if not self.probes or self.must_adopt:
            return {}
        until_us = min((reading.complete_until_us for reading in self.readings.values()), default=None)
        due: dict[int, int] = {}
        for _ in range(len(self.probes)):
            probe = self.probes.popleft()
            if until_us is None or probe.until_us <= until_us:
                due[probe.partition] = probe.tick_us  # The last, which is the latest unless a clock has gone back.
            else:
                self.probes.append(probe)
        return due

    def _source(self, batch: Batch, stream: str) -> Source:
        return batch.record.sources.get(stream) or self._state.sources[stream]

    def _route_incoming(
        self,
        batch: Batch,
        incoming: Incoming,
        stream: str | None,
        default_id: str,
        floors: dict[str, int],
        client: str = "",
    ) -> None:
        """With no stream, it came as that client's mail."""
        triggers, stored_at_us = self._catalog.triggers, incoming.stored_at_us
        if stream is None or stream == self.events_stream:
            topic, event_type = topic_and_type(incoming.subject)
            via, found = Via(subject=_MAIL if stream is None else _ALL_EVENTS), None
        else:
            topic, event_type = DEFAULT_TOPIC, None
            via, found = Via(None, stream, incoming.subject), triggers.on_subject(stream, incoming.subject)
            found = found.where(lambda live: incoming.sequence > floors.get(live.place, 0))
            if not found:
                return
        try:
            event, target = event_of(incoming, topic, event_type, batch.now_us, default_id)
        except UnreadableEvent as unreadable:
            event = _unread(incoming, topic, event_type, default_id)
            target = target_of(incoming) if found is None else None
            reason = printable(f"unreadable: {unreadable}")
            batch.dead_letter(reason, target, event, via if target is None else None, is_readable=False)
            return
        if found is None:
            if target is not None:
                routed = Routed(None, self._complete_until(stored_at_us), stored_at_us=stored_at_us, client=client)
                batch.send(target, Deliver(event), routed=routed)
                return
            found = triggers.on_topic(topic, event.event_type)
            found = found.where(lambda live: incoming.sequence > floors.get(live.place, 0)) if floors else found
        self._dispatch(batch, found, event, via, stored_at_us, client)

    def _complete_until(self, stored_at_us: int) -> int:
        others = (reading.complete_until_us for reading in self.readings.values())
        return min(stored_at_us, self._mail_complete_until_us, *others)

    def _dispatch(
        self, batch: Batch, triggers: TriggerSet, event: Event, via: Via, stored_at_us: int, client: str = ""
    ) -> None:
        if not triggers:
            batch.dead_letter(f"no trigger takes {event.event_type!r} on topic {event.topic!r}", None, event, via)
        complete_until_us = self._complete_until(stored_at_us)
        for live, named, outcome in dispatches(triggers, event, batch.now_us, batch.random_bytes):
            own_via = structs.replace(via, workflow=live.workflow)
            if isinstance(outcome, Failure):
                batch.dead_letter(outcome.message, None, named, structs.replace(own_via, trigger=live.key))
                continue
            hold_until_us = stored_at_us + round(min(outcome.hold_sec, 1e10) * 1e6) if outcome.hold_sec else 0
            original = None if outcome.holds_event else named
            routed = Routed(own_via, complete_until_us, hold_until_us, original, stored_at_us, client)
            batch.send(outcome.run, outcome.content, routed=routed)
