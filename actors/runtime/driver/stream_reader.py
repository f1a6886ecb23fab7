"""A router's I/O: follows the streams that it reads, and finds out where they end."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.driver.broker_reader import BrokerReader
from callboard.actors.runtime.partition.cursors import BrokerReading, Reading
from callboard.actors.runtime.partition.router import Router
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.partition_records import Source
from callboard.bus.broker import NoAnswer
from callboard.bus.outside import Incoming, IncomingFeed, Outside, StreamFacts

FIRST_STORED_AT = "Callboard-First-Stored-At"
"""A restored event's header. With it, the event keeps its place among timers."""

_POLL_SEC = 5.0
_RETRY_SEC = 0.2

_log = logging.getLogger("callboard")


class StreamReader:
    def __init__(
        self,
        outside: Outside,
        router: Router,
        catalog: Catalog,
        clock: Clock,
        wake: Callable[[], None],
        brokers: BrokerReader,
    ) -> None:
        self._brokers = brokers
        self._outside = outside
        self._router = router
        self._catalog = catalog
        self._clock = clock
        self._wake = wake
        self._feeds: dict[Reading, IncomingFeed] = {}
        self._polled_at = 0.0
        self._missing: set[str] = set()
        self._trimmed = 0

    @property
    def has_streams(self) -> bool:
        return bool(self._router.readings) or self._router.cursors.must_adopt

    @property
    def has_pending(self) -> bool:
        return bool(self._router.readings) and self._router.has_events

    async def before_turn(self) -> None:
        """An event published after a deployment has returned must meet that deployment's triggers. And what comes
        from a user's stream must not be from the middle of a new one under the old name."""
        counts = [(reading, len(reading.pending)) for reading in self._router.readings.values() if reading.pending]
        if any(not reading.cleared for reading, _ in counts):
            now_us, ours = self._clock.now_us(), self._outside.events_stream
            polls = (self._poll(each, now_us) for each in self._on_nats() if each.pending and each.stream != ours)
            await asyncio.gather(self._catalog.refresh(), *polls)
            for reading, count in counts:
                reading.cleared = count

    async def follow_readings(self) -> None:
        readings = self._router.readings
        for reading in [reading for reading in self._feeds if readings.get(reading.source) is not reading]:
            await self._feeds.pop(reading).stop()
        await self._brokers.follow_readings()
        new = [reading for reading in self._on_nats() if reading not in self._feeds]
        # First, so that streams with nothing waiting are known to have nothing older than what the others bring.
        await asyncio.gather(*(self._poll(reading, self._clock.now_us()) for reading in new))
        for reading in new:
            feed = await self._outside.follow(reading.stream, reading.subjects, reading.cursor, self._receiver(reading))
            self._feeds[reading], reading.consumed = feed, feed.consumed

    @property
    def should_poll(self) -> bool:
        return bool(self._to_poll())

    async def poll(self) -> None:
        until_us, readings = self._clock.now_us(), self._to_poll()
        if len(readings) == len(self._on_nats()):
            self._polled_at = time.monotonic()
        if not all(await asyncio.gather(*(self._poll(reading, until_us) for reading in readings))):
            await asyncio.sleep(_RETRY_SEC)

    async def trim(self, saved: dict[str, Source]) -> None:
        """Our own events stream keeps only what has not been routed, and its newest event."""
        source = saved.get(self._outside.events_stream)
        if source is not None and source.cursor != self._trimmed:
            with suppress(NoAnswer):
                await self._outside.trim_events(source.cursor + 1)
                self._trimmed = source.cursor

    async def stop(self) -> None:
        await asyncio.gather(self._brokers.stop(), *(feed.stop() for feed in self._feeds.values()))

    def _on_nats(self) -> list[Reading]:
        return [reading for reading in self._router.readings.values() if not isinstance(reading, BrokerReading)]

    def _to_poll(self) -> list[Reading]:
        """All now and then, and at once those whose end has not been looked at since a probe came."""
        readings, probes = self._on_nats(), self._router.probes
        if time.monotonic() - self._polled_at > (10 * _RETRY_SEC if probes else _POLL_SEC):
            return readings
        return [
            reading
            for reading in readings
            if (some := probes.get(reading.source)) is not None and reading.recreated_as is None
            if reading.end is None or any(probe.until_us > reading.end[1] for probe in some)
        ]

    def _receiver(self, reading: Reading) -> Callable[[Incoming], None]:
        def receive(incoming: Incoming) -> None:
            if incoming.sequence <= self._router.restored_events and reading.stream == self._outside.events_stream:
                first_stored_at_us = int(incoming.headers.pop(FIRST_STORED_AT, incoming.stored_at_us))
                incoming = structs.replace(incoming, stored_at_us=first_stored_at_us)
            reading.pending.append(incoming)
            self._wake()

        return receive

    async def _poll(self, reading: Reading, until_us: int) -> bool:
        try:
            await self._look_at(reading, until_us)
        except NoAnswer:
            return False
        return True

    async def _look_at(self, reading: Reading, until_us: int) -> None:
        stream, cursor, skip_to = reading.stream, reading.cursor, reading.may_skip_to
        if skip_to > cursor:
            await self._catalog.refresh()  # A trigger that is new may want what would be skipped.
        facts = await self._outside.describe(stream, reading.subjects)
        if facts is None:  # It holds up no timer, and is followed again if it comes back.
            if stream not in self._missing:
                _log.warning("the stream %s, which a trigger reads, is gone", stream)
            self._missing.add(stream)
            reading.end = 0, until_us
            return
        if (source := self._router.cursors.source_behind(reading)) is None:
            return
        self._missing.discard(stream)
        if source.created and source.created != facts.created:
            reading.recreated_as = await self._place_anew(stream, source, facts)
            return
        self._router.cursors.stream_seen(stream, facts.created, facts.last_stored_at_us)
        reading.end = facts.last_matching, until_us
        if cursor >= facts.last_matching and not reading.pending and not self._router.cursors.must_adopt:
            # Past messages on other subjects, so that a trigger that widens its subject does not meet old ones.
            reading.cursor = max(reading.cursor, skip_to)
        reading.may_skip_to = facts.last_sequence

    async def _place_anew(self, stream: str, old: Source, facts: StreamFacts) -> Source:
        """A stream that is edited between two restarts of the server gets a new time of creation too, so only its
        messages can tell whether its sequences have begun again."""
        known = await self._outside.sequence_before(stream, old.last_stored_at_us + 1)
        floors = old.floors if known >= max(old.cursor, 1) else {}
        return Source(min(old.cursor, known), facts.created, floors, facts.last_stored_at_us)
