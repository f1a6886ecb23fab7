"""Makes a Kafka topic or a RabbitMQ queue look like a stream: numbered messages in order, in a bounded window.

A feed outlives its connections. The broker's own module makes one and hands over what it reads, and when that fails
the feed says why and has it make another.

Neither broker has one sequence that could be compared with a cursor. So all else that the reader has to know travels
among the messages, as marks: where the offsets stand, and that everything up to some time has been handed over.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from msgspec import Struct

from callboard.bus.outside import Incoming, Mark
from callboard.bus.window import Window
from callboard.spec.errors import WorkflowError

_LOOK_SEC = 2.0
_LOOK_AGAIN_SEC = 0.05
_FIRST_PAUSE_SEC = 0.1
_LONGEST_PAUSE_SEC = 5.0

_log = logging.getLogger("callboard")

Remaining = Callable[[], int]
"""Of the messages that the broker had at some moment, how many at most have yet to be handed over."""


class Missing(Exception):
    """There is no such topic or queue."""


class FeedHealth(Struct, frozen=True):
    last_sequence: int | None = None
    """That which the broker's newest message will get, as near as can be told."""
    trouble: str | None = None


class BrokerFeed:
    def __init__(
        self,
        name: str,
        after: int,
        place: Mark,
        begins_at_us: int,
        now_us: Callable[[], int],
        receive: Callable[[Incoming], None],
        report: Callable[[FeedHealth], None],
    ) -> None:
        self.name = name
        self.sequence = after
        """Of the last message that was handed over."""
        self.created = place.created
        self.offsets = dict(place.offsets)
        """For each Kafka partition, the next to hand over."""
        self.begins_at_us = begins_at_us
        """Where a topic begins that has no offsets yet."""
        self.now_us = now_us
        self._receive = receive
        self._report = report
        self._window = Window()
        self._has_room = asyncio.Event()
        self._consumed = self._committed = after
        self._has_committed = asyncio.Event()
        self._asked_us = 0
        self._is_asked = asyncio.Event()
        self._trouble: str | None = None
        self._pause_sec = _FIRST_PAUSE_SEC
        self._task: asyncio.Task[None] | None = None

    def start(self, read: "Read") -> None:
        self._report(FeedHealth())
        self._task = asyncio.create_task(self._keep_reading(read))

    async def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    def consumed(self, incoming: Incoming) -> None:
        if type(incoming.origin) is Mark and incoming.origin.complete_until_us:
            self._asked_us = 0
        self._consumed = incoming.sequence
        self._window.release_through(incoming.sequence)
        self._has_room.set()

    def commit(self) -> None:
        """What was made of the messages consumed so far is stored."""
        if self._committed != self._consumed:
            self._committed = self._consumed
            self._has_committed.set()

    def ask_for_mark(self) -> None:
        """One that comes behind all that the broker has now. It does nothing until the last such is consumed."""
        if not self._asked_us:
            self._asked_us = self.now_us()
            self._is_asked.set()

    # The rest is for the brokers' modules.

    @property
    def committed(self) -> int:
        return self._committed

    async def next_commit(self) -> None:
        await self._has_committed.wait()
        self._has_committed.clear()

    async def room(self) -> None:
        while self._window.is_full:
            self._has_room.clear()
            await self._has_room.wait()

    def hand_over(self, incoming: Incoming) -> None:
        """Its sequence must be the next."""
        self.sequence = incoming.sequence
        self._window.hold(incoming.sequence, len(incoming.data))
        self._receive(incoming)

    def mark(self, complete_until_us: int = 0) -> None:
        mark = Mark(self.created, dict(self.offsets), complete_until_us)
        self._receive(Incoming("", {}, b"", self.name, self.sequence, origin=mark))

    async def watch(self, look: Callable[[], Awaitable[Remaining]], beside: Coroutine[Any, Any, NoReturn]) -> NoReturn:
        """Looks where the broker's messages end, now and then and when a mark is asked for, until either fails."""
        tasks = asyncio.create_task(self._keep_looking(look)), asyncio.create_task(beside)
        try:
            failed, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            failed.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep_looking(self, look: Callable[[], Awaitable[Remaining]]) -> NoReturn:
        awaited: Remaining | None = None
        while True:
            is_asked = self._is_asked.is_set()
            remaining = await look()
            self._note_health(self.sequence + remaining())
            # The first look counts as well as the latest, or a steady flow would put the mark off for ever.
            awaited = (awaited or remaining) if is_asked else None
            if awaited is None:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_SEC):
                        await self._is_asked.wait()
            elif awaited() and remaining():
                await asyncio.sleep(_LOOK_AGAIN_SEC)
            else:
                awaited = None
                self._answer()

    def _answer(self) -> None:
        self._is_asked.clear()
        self.mark(self._asked_us)

    async def _keep_reading(self, read: "Read") -> None:
        while True:
            try:
                await read(self)
            except Missing as missing:
                self._note_trouble(missing)
                await self._pause_while_missing()
            except Exception as error:
                self._note_trouble(error)
                await asyncio.sleep(self._pause_sec)
            self._pause_sec = min(2 * self._pause_sec, _LONGEST_PAUSE_SEC)

    async def _pause_while_missing(self) -> None:
        """What is not there has no backlog, so it holds up no timer."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._pause_sec):
                while True:
                    await self._is_asked.wait()
                    self._answer()

    def _note_trouble(self, error: Exception) -> None:
        cause = error.error_message if isinstance(error, WorkflowError) else str(error) or type(error).__name__
        if self._trouble is None:
            _log.warning("a trigger cannot read %s, and keeps trying: %s", self.name, cause)
        self._trouble = cause
        self._report(FeedHealth(trouble=cause))

    def _note_health(self, last_sequence: int) -> None:
        if self._trouble is not None:
            _log.warning("a trigger reads %s again", self.name)
        self._trouble, self._pause_sec = None, _FIRST_PAUSE_SEC
        self._report(FeedHealth(last_sequence))


Read = Callable[[BrokerFeed], Awaitable[None]]
"""Connects, and reads into the feed until it fails or is cancelled. Its errors must not quote a secret."""
