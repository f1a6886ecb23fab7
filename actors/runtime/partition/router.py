"""The part of a partition that turns published events into mail. Its cursors commit with that mail."""

from collections import deque

from msgspec import DecodeError, Struct, structs

from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Deliver, Event, Failure, printable
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.live_triggers import TriggerSet
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.cursors import Cursors, Reading, last_stored
from callboard.actors.runtime.partition.ready import Signal
from callboard.actors.runtime.protocol.mail import (
    ONLY_MAIL,
    OWN,
    ROUTER_SUFFIX,
    Forward,
    Progress,
    Route,
    Routed,
    Via,
    events_in,
    partition_of,
)
from callboard.actors.runtime.protocol.partition_records import Caller, ClientCall, Delivery, PartitionState
from callboard.actors.runtime.triggers.inbound import UnreadableEvent, metadata_of, read_event, target_of
from callboard.actors.runtime.triggers.matching import TRIGGER_PAUSED, dispatches
from callboard.bus.outside import Incoming, Mark
from callboard.spec.errors import WorkflowError
from callboard.spec.limits import RUN_ID_LENGTH
from callboard.spec.values import codec

_PROBES_KEPT = 1000
_LAG_US = 50_000
"""A probe that has waited this long is answered for mail alone. To do that at once would double the ticks."""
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
    body, about = codec.encode(incoming.data), codec.encode(metadata_of(incoming))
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


class Probe(Struct):
    """A partition waits for a tick."""

    partition: int
    tick_us: int
    """By that partition's clock."""
    until_us: int
    """How far the streams must be read for it, by the router's clock: at most to when the probe arrived."""
    is_answered_for_mail: bool = False


class Router:
    def __init__(
        self, index: int, partitions: int, state: PartitionState, catalog: Catalog, events_stream: str | None
    ) -> None:
        self.cursors = Cursors(index, partitions, state, catalog, events_stream)
        self.readings = self.cursors.readings
        self.probes: dict[str, deque[Probe]] = {}
        """By source."""
        self.events_stream = events_stream
        self._mail_complete_until_us = 0
        self._now_us = 0
        self._state = state
        self._catalog = catalog
        self._events_routed = 0

    @property
    def has_events(self) -> bool:
        return any(reading.pending for reading in self.readings.values())

    @property
    def restored_events(self) -> int:
        """Up to this sequence, the events stream was filled from a backup."""
        return self._state.restored_events

    def progress(self) -> Progress:
        state = self._state
        cursors = {stream: source.cursor for stream, source in state.sources.items() if not source.is_away}
        return Progress(
            state.mail_cursor, cursors, state.owner, self._events_routed, state.last_sent, last_stored(state)
        )

    def note_time(self, now_us: int) -> None:
        """Forget what was learned of times that have not come. `triggers/watermarks.py` says why."""
        for reading in self.readings.values():
            if reading.complete_until_us > now_us:
                reading.complete_until_us = 0
            if reading.end is not None and reading.end[1] > now_us:
                reading.end = None
        if now_us < self._now_us:
            self._mail_complete_until_us = 0
            for probe in (probe for probes in self.probes.values() for probe in probes):
                probe.until_us = min(probe.until_us, now_us)
        self._now_us = now_us

    def took_mail(self, stored_at_us: int) -> None:
        if stored_at_us <= self._now_us:
            self._mail_complete_until_us = stored_at_us

    def take_probe(self, source: str, partition: int, tick_us: int) -> None:
        probes = self.probes.setdefault(source, deque(maxlen=_PROBES_KEPT))
        probes.append(Probe(partition, tick_us, min(tick_us, self._now_us)))

    def route_stored(self, batch: Batch) -> None:
        """Each group of sources has its share of the batch, so that none waits for another's backlog."""
        groups = dict.fromkeys(tuple(reading.group) for reading in self.readings.values() if reading.cleared)
        for place, group in enumerate(groups):
            with batch.share(1 / (len(groups) - place)):
                self._route_group(batch, [reading for reading in group if reading.cleared])
        self.cursors.note_progress(batch)

    def _route_group(self, batch: Batch, readings: list[Reading]) -> None:
        """Oldest first, across the streams."""
        floors = {reading: self.cursors.place_in(batch, reading.stream).floors for reading in readings}
        while readings:
            reading = readings[0] if len(readings) == 1 else min(readings, key=lambda r: r.pending[0].stored_at_us)
            incoming = reading.pending.popleft()
            reading.cleared -= 1
            reading.pass_over(incoming, batch.now_us)
            if type(incoming.origin) is not Mark:
                self._events_routed += 1
                self._route_incoming(batch, incoming, reading, f"{reading.stream}:{incoming.sequence}", floors[reading])
            batch.spend(tasks=_TASKS_PER_EVENT, size=len(incoming.data))
            if batch.room <= 0:
                break
            if not reading.cleared:
                readings.remove(reading)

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
        if via.namespace:
            found = found.where(lambda live: live.ref.namespace == via.namespace)
        if via.workflow is not None:
            found = found.where(lambda live: live.workflow == via.workflow)
        if via.trigger is not None:
            found = found.where(lambda live: live.key == via.trigger) or found
            via = structs.replace(via, is_held=False)
        if route.passes_pause:
            found = found.unpaused()
        self._dispatch(batch, None, found, event, via, stored_at_us, client)

    def forward(self, batch: Batch, forward: Forward, stored_at_us: int, partitions: int) -> None:
        run_id = forward.call.run
        receiver = partition_of(run_id, partitions) if run_id else forward.partition % partitions
        batch.send_to_partition(receiver, run_id, structs.replace(forward, stored_at_us=stored_at_us))

    def ticks_due(self) -> list[Signal]:
        """Call when all mail made so far has been handed to the mail senders."""
        for reading in self.readings.values():
            if reading.end is not None and reading.cursor >= reading.end[0]:
                reading.complete_until_us = max(reading.complete_until_us, reading.end[1])
        if not self.probes or self.cursors.must_adopt:
            return []
        due: dict[tuple[int, str], int] = {}
        for_mail: list[Signal] = []
        for source, probes in list(self.probes.items()):
            until_us = self.readings[source].complete_until_us if source in self.readings else 0
            for _ in range(len(probes)):
                probe = probes.popleft()
                if self.events_stream is None or source == ONLY_MAIL or probe.until_us <= until_us:
                    # The last, which is the latest unless a clock has gone back.
                    due[probe.partition, source] = probe.tick_us
                elif self.cursors.is_reader_of(source):  # If not, the partition asks again, and in the right place.
                    probes.append(probe)
                    if source == OWN and not probe.is_answered_for_mail and self._now_us - probe.until_us > _LAG_US:
                        probe.is_answered_for_mail = True
                        for_mail.append(Signal(probe.partition, ONLY_MAIL, tick_us=probe.tick_us))
            if not probes:
                del self.probes[source]
        return for_mail + [Signal(asker, source, tick_us=tick_us) for (asker, source), tick_us in due.items()]

    def _route_incoming(
        self,
        batch: Batch,
        incoming: Incoming,
        reading: Reading | None,
        default_id: str,
        floors: dict[str, int],
        client: str = "",
    ) -> None:
        """With no reading, it came as that client's mail."""
        triggers, stored_at_us = self._catalog.triggers, incoming.stored_at_us
        if reading is None or reading.source == OWN:
            topic, event_type = topic_and_type(incoming.subject)
            via, found = Via(subject=_MAIL if reading is None else _ALL_EVENTS), None
        else:
            topic, event_type, stream = DEFAULT_TOPIC, None, reading.stream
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
                sources, complete_until_us = self._watermark(reading, stored_at_us)
                routed = Routed(None, complete_until_us, 0, None, stored_at_us, client, sources)
                batch.send(target, Deliver(event), routed=routed)
                return
            found = triggers.on_topic(topic, event.event_type)
            found = found.where(lambda live: incoming.sequence > floors.get(live.place, 0)) if floors else found
        self._dispatch(batch, reading, found, event, via, stored_at_us, client)

    def _watermark(self, reading: Reading | None, until_us: int) -> tuple[tuple[str, ...], int]:
        """The sources of an event's group, and up to when they have all been passed on."""
        reading = reading or self.readings.get(OWN)
        sources: tuple[str, ...] = () if reading else (OWN,)
        for each in reading.group if reading else ():
            sources += (each.source,)
            if each.complete_until_us < until_us:
                until_us = each.complete_until_us
        return sources, min(until_us, self._mail_complete_until_us) if OWN in sources else until_us

    def _dispatch(
        self,
        batch: Batch,
        reading: Reading | None,
        triggers: TriggerSet,
        event: Event,
        via: Via,
        stored_at_us: int,
        client: str,
    ) -> None:
        if not triggers:
            batch.dead_letter(f"no trigger takes {event.event_type!r} on topic {event.topic!r}", None, event, via)
        sources, complete_until_us = self._watermark(reading, stored_at_us)
        is_dealt_with = not triggers
        for live, named, outcome in dispatches(triggers, event, batch.now_us, batch.random_bytes):
            is_dealt_with = True
            own_via = structs.replace(via, workflow=live.workflow)
            if isinstance(outcome, Failure):
                own_via = structs.replace(own_via, trigger=live.key, is_held=outcome.error_type == TRIGGER_PAUSED)
                batch.dead_letter(outcome.message, None, named, own_via)
                continue
            is_held = outcome.hold_sec and not event.is_resent  # Whoever resends it waits to hear how that went.
            hold_until_us = stored_at_us + round(min(outcome.hold_sec, 1e10) * 1e6) if is_held else 0
            original = None if outcome.holds_event else named
            routed = Routed(own_via, complete_until_us, hold_until_us, original, stored_at_us, client, sources)
            batch.send(outcome.run, outcome.content, routed=routed)
        if not is_dealt_with and event.is_resent:
            batch.dead_letter("no trigger's match_expression is true for it", None, event, via)
