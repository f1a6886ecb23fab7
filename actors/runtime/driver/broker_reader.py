"""The part of a router's I/O that follows Kafka topics and RabbitMQ queues."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from callboard.actors.runtime.partition.cursors import BrokerReading
from callboard.actors.runtime.partition.router import Router
from callboard.actors.runtime.protocol.clock import Clock
from callboard.bus.brokers.feed import BrokerFeed, FeedHealth
from callboard.bus.outside import Incoming, Mark
from callboard.spec.program.brokers import BrokerSource

ReadBroker = Callable[[BrokerSource, BrokerFeed], Awaitable[None]]
"""A feed's `Read`. A node is handed it, since it takes secrets."""


async def read_no_broker(source: BrokerSource, feed: BrokerFeed) -> None:
    raise ConnectionError("this node has been given no way to reach other brokers")


class BrokerReader:
    def __init__(self, router: Router, read: ReadBroker, clock: Clock, wake: Callable[[], None]) -> None:
        self._router = router
        self._read = read
        self._clock = clock
        self._wake = wake
        self._feeds: dict[BrokerReading, BrokerFeed] = {}

    async def follow_readings(self) -> None:
        readings = self._router.readings
        for over in [reading for reading in self._feeds if readings.get(reading.source) is not reading]:
            await self._feeds.pop(over).stop()
        for reading in readings.values():
            if isinstance(reading, BrokerReading) and reading not in self._feeds:
                self._follow(reading)

    def commit(self) -> None:
        """Call when a turn's record is stored."""
        for feed in self._feeds.values():
            feed.commit()

    def ask_for_marks(self) -> None:
        for reading, feed in self._feeds.items():
            if any(probe.until_us > reading.complete_until_us for probe in self._router.probes.get(reading.source, ())):
                feed.ask_for_mark()

    async def stop(self) -> None:
        await asyncio.gather(*(feed.stop() for feed in self._feeds.values()))

    def _follow(self, reading: BrokerReading) -> None:
        def receive(incoming: Incoming) -> None:
            reading.pending.append(incoming)
            self._wake()

        def report(standing: FeedHealth) -> None:
            self._router.cursors.broker_seen(reading, standing.last_sequence, standing.trouble)

        place = Mark(reading.created, reading.offsets)
        feed = BrokerFeed(
            reading.broker.name, reading.cursor, place, reading.begins_at_us, self._clock.now_us, receive, report
        )
        self._feeds[reading], reading.consumed = feed, feed.consumed
        feed.start(partial(self._read, reading.broker))
