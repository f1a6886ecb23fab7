"""A partition's places in the streams that it reads, and their way from one partition to another.

Each stream has one cursor, which lies in one partition or is in the mail between two. Only `ROUTER` makes a cursor or
drops one, and it remembers which are away. A partition that has a cursor which the catalog gives to another stops
reading, and mails it on once all that it made of the stream is in the receivers' mail. So a stream's events count once
and keep their order, however the partitions' copies of the catalog differ.
"""

from collections import deque
from collections.abc import Callable

from msgspec import msgpack, structs

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.live_triggers import LiveTrigger
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.protocol.mail import OWN, ROUTER, Envelope, PassCursor
from callboard.actors.runtime.protocol.partition_records import PartitionState, Source
from callboard.bus.outside import BrokerDetails, Incoming, Mark
from callboard.spec.program.brokers import BrokerSource, KafkaTopic

_decode_source = msgpack.Decoder(Source).decode


def _moved(source: Source, cursor: int, floors: dict[str, int]) -> Source:
    return structs.replace(
        source, cursor=cursor, floors={key: floor for key, floor in floors.items() if floor > cursor}
    )


def _in_the_mail(stream: str, source: Source, releases: int) -> PassCursor:
    return PassCursor(stream, msgpack.encode(source), releases)


def recall_cursors(states: list[PartitionState]) -> None:
    """For a restore, which may have other partitions: each cursor that is away is mailed back to `ROUTER`."""
    for index, state in enumerate(states):
        for stream, source in state.sources.items() if index != ROUTER else ():
            number = state.last_sent[ROUTER] = state.last_sent.get(ROUTER, 0) + 1
            envelope = Envelope(number, "", _in_the_mail(stream, source, state.catalog))
            state.outbox.setdefault(ROUTER, []).append(envelope)
            states[ROUTER].sources[stream] = structs.replace(source, is_away=True)


def last_stored(state: PartitionState) -> dict[int, int]:
    """For each receiver, the number up to which the partition's mail has left its outbox."""
    return state.last_sent | {receiver: unsent[0].number - 1 for receiver, unsent in state.outbox.items() if unsent}


def has_passed(numbers: dict[int, int], marks: dict[int, int]) -> bool:
    return all(numbers.get(receiver, 0) >= mark for receiver, mark in marks.items())


class Reading:
    """One pass over a stream, from a cursor, with one choice of subjects."""

    def __init__(self, source: str, stream: str, subjects: tuple[str, ...], cursor: int) -> None:
        self.source = source
        self.stream = stream
        self.subjects = subjects
        self.cursor = cursor
        self.group: list[Reading] = [self]
        """Those that it is merged with."""
        self.pending: deque[Incoming] = deque()
        self.cleared = 0
        """How many of `pending` came before the catalog was last read, so that their triggers are known."""
        self.consumed: Callable[[Incoming], None] = lambda _: None
        self.complete_until_us = 0
        self.end: tuple[int, int] | None = None
        """The stream's last sequence for these subjects, and when that was."""
        self.may_skip_to = 0
        self.recreated_as: Source | None = None

    def pass_over(self, incoming: Incoming, now_us: int) -> None:
        """Call before the message is routed."""
        if self.complete_until_us < incoming.stored_at_us <= now_us:
            self.complete_until_us = incoming.stored_at_us
        self.cursor = incoming.sequence
        self.consumed(incoming)

    def progress_from(self, source: Source) -> Source | None:
        """None if it has made none."""
        return None if self.cursor == source.cursor else _moved(source, self.cursor, source.floors)


class BrokerReading(Reading):
    """Of a Kafka topic or a RabbitMQ queue. Its feed's marks stand in for `end`."""

    def __init__(self, stream: str, live: LiveTrigger, source: Source) -> None:
        super().__init__(stream, stream, (), source.cursor)
        assert live.trigger.broker is not None
        self.broker: BrokerSource = live.trigger.broker
        self.begins_at_us = live.begins_after
        self.created = source.created
        self.offsets = dict(source.offsets)

    def continues(self, other: Reading) -> bool:
        """Whether that one can go on in its place."""
        return isinstance(other, BrokerReading) and self._identity == other._identity

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.broker, self.begins_at_us, self.cursor, self.offsets

    def pass_over(self, incoming: Incoming, now_us: int) -> None:
        origin = incoming.origin
        assert origin is not None
        if type(origin) is Mark:
            self.created, self.offsets = origin.created, origin.offsets
        elif type(origin) is BrokerDetails and origin.place is not None:
            self.offsets[origin.place[0]] = origin.place[1] + 1
        if self.complete_until_us < origin.complete_until_us:
            self.complete_until_us = min(origin.complete_until_us, now_us)
        self.cursor = incoming.sequence
        self.consumed(incoming)

    def progress_from(self, source: Source) -> Source | None:
        if (self.cursor, self.created, self.offsets) == (source.cursor, source.created, source.offsets):
            return None
        return structs.replace(source, cursor=self.cursor, created=self.created, offsets=dict(self.offsets))


class Cursors:
    def __init__(
        self, index: int, partitions: int, state: PartitionState, catalog: Catalog, events_stream: str | None
    ) -> None:
        self.readings: dict[str, Reading] = {}
        """By source."""
        self._index = index
        self._partitions = partitions
        self._state = state
        self._catalog = catalog
        self._events_stream = events_stream
        self._adopted: int | None = None
        self._leaving: dict[str, dict[int, int]] = {}
        """Streams that are another's to read, each with the last mail that may have been made of it."""

    @property
    def must_adopt(self) -> bool:
        if self._events_stream is None or not (self._index == ROUTER or self._state.sources):
            return False
        return self._adopted != self._catalog.releases or any(r.recreated_as for r in self.readings.values())

    @property
    def has_work(self) -> bool:
        return self.must_adopt or bool(self._leaving and self._free_to_leave())

    def is_reader_of(self, source: str) -> bool:
        return self._catalog.triggers.reach.reader_of(source, self._partitions) == self._index

    def source_behind(self, reading: Reading) -> Source | None:
        """None if that reading is over."""
        return self._state.sources.get(reading.stream) if self.readings.get(reading.source) is reading else None

    def stream_seen(self, stream: str, created: str, last_stored_at_us: int) -> None:
        source = self._state.sources[stream]
        newest_us = max(source.last_stored_at_us, last_stored_at_us)
        self._state.sources[stream] = structs.replace(source, created=created, last_stored_at_us=newest_us)

    def broker_seen(self, reading: Reading, last_sequence: int | None, trouble: str | None) -> None:
        if (source := self.source_behind(reading)) is not None:
            self._state.sources[reading.stream] = structs.replace(source, last_sequence=last_sequence, trouble=trouble)

    def place_in(self, batch: Batch, stream: str) -> Source:
        return batch.record.sources.get(stream) or self._state.sources[stream]

    def tend(self, batch: Batch) -> None:
        """Call before the batch takes mail or routes events."""
        if self.must_adopt:
            self._adopt(batch)
        for stream in self._free_to_leave() if self._leaving else ():
            del self._leaving[stream]
            source, releases = self.place_in(batch, stream), self._catalog.releases
            reader = self._catalog.triggers.reach.reader_of(stream, self._partitions)
            batch.send_to_partition(reader, "", _in_the_mail(stream, source, releases))
            batch.record.sources[stream] = structs.replace(source, is_away=True) if self._index == ROUTER else None

    def take(self, batch: Batch, passed: PassCursor) -> None:
        """Call before the batch routes events."""
        if self._events_stream is not None:
            triggers = self._catalog.triggers.by_stream.get(passed.stream, [])
            batch.record.sources[passed.stream] = _placed(triggers, _decode_source(passed.source), passed.releases)
            self._adopt(batch, passed.stream)

    def note_progress(self, batch: Batch) -> None:
        for reading in self.readings.values():
            if (source := reading.progress_from(self.place_in(batch, reading.stream))) is not None:
                batch.record.sources[reading.stream] = source

    def _free_to_leave(self) -> list[str]:
        stored = last_stored(self._state)
        return [stream for stream, marks in self._leaving.items() if has_passed(stored, marks)]

    def _adopt(self, batch: Batch, newcomer: str | None = None) -> None:
        """Give new triggers their places, and begin or end readings to suit."""
        assert self._events_stream is not None
        triggers, record = self._catalog.triggers, batch.record
        wanted = {self._events_stream: [live for live in triggers.all() if live.trigger.stream is None]}
        wanted |= triggers.by_stream
        known = {stream: source for stream, source in (self._state.sources | record.sources).items() if source}
        if self._index == ROUTER:
            for stream in wanted.keys() - known.keys():
                begins = 0 if stream == self._events_stream else min(live.begins_after for live in wanted[stream])
                known[stream] = record.sources[stream] = _placed(wanted[stream], Source(begins), 0)
        for stream, old in sorted(known.items()):
            if old.is_away:
                continue
            if self._index == ROUTER and stream not in wanted:
                record.sources[stream] = None
                self.readings.pop(stream, None)
                self._leaving.pop(stream, None)
                continue
            placed = self._catalog.releases if stream == newcomer else record.catalog or self._state.catalog
            source = self._read_from(stream, wanted.get(stream, []), _placed(wanted.get(stream, []), old, placed))
            if source != old:
                record.sources[stream] = source
        for name, reading in self.readings.items():
            reading.group = [self.readings[each] for each in triggers.reach.group_of(name) if each in self.readings]
        record.catalog = self._adopted = self._catalog.releases

    def _read_from(self, stream: str, triggers: list[LiveTrigger], source: Source) -> Source:
        name = OWN if stream == self._events_stream else stream
        reading = self.readings.pop(name, None)
        if not self.is_reader_of(name):
            self._leaving.setdefault(stream, dict(self._state.last_sent))
            return source
        self._leaving.pop(stream, None)
        if triggers and triggers[0].trigger.broker is not None:
            fresh = BrokerReading(stream, triggers[0], source)
            self.readings[name] = reading if reading is not None and fresh.continues(reading) else fresh
            return source
        if reading is not None and reading.recreated_as is not None:
            source, reading = reading.recreated_as, None
        subjects = () if name == OWN else tuple(sorted({live.trigger.subject for live in triggers}))
        if reading is None or reading.subjects != subjects or source.cursor < reading.cursor:
            reading = Reading(name, stream, subjects, source.cursor)
        self.readings[name] = reading
        return source


def _placed(triggers: list[LiveTrigger], old: Source, releases: int) -> Source:
    """The triggers of that many releases have their places already."""
    new = [live for live in triggers if live.release > releases]
    if triggers and (broker := triggers[0].trigger.broker) is not None:
        # A topic's triggers are one workflow's, so they are new together, and owe nothing to any that were withdrawn.
        return Source(0) if new and isinstance(broker, KafkaTopic) else old
    # Only a trigger that asks for the past sends the cursor back. Others may trail it by events that were
    # published while they were being deployed.
    cursor = min((old.cursor, *(live.begins_after for live in new if live.trigger.start_from != "new")))
    floors = {live.place: max(old.cursor, old.floors.get(live.place, 0)) for live in triggers}
    for live in new:
        floors[live.place] = live.begins_after
    return _moved(old, cursor, floors)
