"""The streams that triggers read, ours for events and two of a user's, and a process's way to them."""

import asyncio
import math
from contextlib import suppress

from msgspec import structs

from callboard.bus.broker import NoAnswer
from callboard.bus.outside import Incoming, StreamFacts
from callboard.spec.program.subjects import subject_matches

PREFIX = "callboard"
EVENTS, TILL, DOOR = f"{PREFIX}_events", "TILL", "DOOR"


def _matches(subjects, message):
    return not subjects or any(subject_matches(pattern, message.subject) for pattern in subjects)


class _Feed:
    """It hands over only a few messages at a time, so that backlogs stay in the stream as large ones do."""

    def __init__(self, stream, subjects, after, receive, room):
        self._stream, self._subjects, self._cursor, self._receive, self._room = stream, subjects, after, receive, room
        stream.feeds.append(self)
        self.flow()

    def flow(self):
        for message in self._stream.messages:
            if self._room > 0 and message.sequence > self._cursor and _matches(self._subjects, message):
                self._cursor, self._room = message.sequence, self._room - 1
                self._receive(structs.replace(message, headers=dict(message.headers)))

    def consumed(self, _):
        self._room += 1
        self.flow()

    async def stop(self):
        self._room = -math.inf
        with suppress(ValueError):
            self._stream.feeds.remove(self)


class Stream:
    def __init__(self, name, clock_us, last_sequence=0):
        self.name, self.clock_us, self.last_sequence = name, clock_us, last_sequence
        self.created = str(clock_us())
        self.messages = []
        self.feeds = []
        self.keys = set()

    def add(self, subject, headers, data):
        self.last_sequence += 1
        self.messages.append(Incoming(subject, headers, data, self.name, self.last_sequence, self.clock_us()))
        for feed in self.feeds:
            feed.flow()


class Streams(dict):
    """The server's side."""

    def __init__(self, clock_us):
        super().__init__({name: Stream(name, clock_us) for name in (EVENTS, TILL, DOOR)})
        self._clock_us = clock_us

    async def publish(self, key, subject, headers, data):
        """A repeat of `key` is dropped, as one of a `Nats-Msg-Id` is, even if the message has no such header."""
        stream = self[EVENTS if subject.startswith(f"{PREFIX}.") else subject.partition(".")[0].upper()]
        if key not in stream.keys:
            stream.keys.add(key)
            stream.add(subject, headers, data)

    async def describe(self, name, subjects):
        stream = self[name]
        last_matching = max((each.sequence for each in stream.messages if _matches(subjects, each)), default=0)
        last_stored_at_us = stream.messages[-1].stored_at_us if stream.messages else 0
        return StreamFacts(stream.created, stream.last_sequence, last_matching, False, last_stored_at_us)

    async def sequence_before(self, name, time_us):
        return max((each.sequence for each in self[name].messages if each.stored_at_us < time_us), default=0)

    async def trim_events(self, before):
        stream = self[EVENTS]
        stream.messages = [each for each in stream.messages if each.sequence >= min(before, stream.last_sequence)]

    async def refill_events(self, after, events):
        stream = self[EVENTS] = Stream(EVENTS, self._clock_us, after)
        for event in events:
            stream.add(event.subject, event.headers, event.data)


class SimulatedOutside:
    """The part of an `Outside` that triggers and backups use."""

    prefix, events_stream = PREFIX, EVENTS

    def __init__(self, server, call, in_order):
        self._server, self._call, self._in_order = server, call, in_order

    async def store(self, key, subject, headers, data):
        """As a careful publisher does it."""
        while True:
            with suppress(NoAnswer):
                return await self._call("publish", key, subject, headers, data)
            await asyncio.sleep(0.1)

    async def describe(self, stream, subjects=()):
        return await self._call("describe", stream, subjects)

    async def last_event_sequence(self, known):
        return max(known, (await self.describe(EVENTS)).last_matching)

    async def sequence_before(self, stream, time_us):
        return await self._call("sequence_before", stream, time_us)

    async def trim_events(self, before):
        await self._call("trim_events", before)

    async def refill_events(self, after, events):
        await self._call("refill_events", after, list(events))

    async def follow(self, stream, subjects, after, receive):
        server = self._server
        return _Feed(server.streams[stream], subjects, after, self._in_order(receive), server.dice.choice((1, 3, 1000)))

    async def announce(self, subject, *bodies):
        """Nobody listens."""
