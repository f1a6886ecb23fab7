"""Follows a subject of a stream, which may have wildcards: each message once and in order, whatever happens.

The only lasting state is the cursor, held here. On the server is a throwaway pull consumer, without acks, that starts
just past the cursor. It numbers its deliveries, so a lost one shows as a gap, at the latest in its next heartbeat.
On a gap, a reconnect, a silence or any surprise, a new consumer with a new inbox replaces it.

One pull is open at a time, for a limited number of bytes, and none is made while the reader's window is full.
"""

import asyncio
import logging
from collections.abc import Callable

from callboard.bus.broker import Item, NoAnswer
from callboard.bus.nats.consumers import NS, Consumer, open_consumer, place_of
from callboard.bus.nats.jetstream_api import JetStreamApi
from callboard.bus.nats.wire import Message
from callboard.bus.outside import Incoming
from callboard.bus.window import Window

HEARTBEAT_SEC = 1.0
_SILENT_HEARTBEATS = 3
_PULL_SEC = 30
_PULL_MESSAGES = 4096
_PULL_BYTES = 1024 * 1024
_RETRY_PAUSE_SEC = 0.1
_FAILURES_BEFORE_WARNING = 30

_log = logging.getLogger("callboard.bus")

Receive = Callable[[Message, int, int], bool]
"""Takes a message, its sequence and when it was stored, in µs. False means that it will never be `consumed`."""


class JetStreamFeed:
    def __init__(self, api: JetStreamApi, stream: str, subject: str, after: int, receive: Receive) -> None:
        self._api = api
        self._connection = api.connection
        self._stream = stream
        self._subject = subject
        self._cursor = after
        self._consumed_through = after
        self._receive = receive
        self._window = Window()
        self._wake = asyncio.Event()
        self._is_broken = False
        self._was_heard = False
        self._deliveries = 0
        self._pulls = 0
        self._pull_messages = _PULL_MESSAGES
        self._pull_bytes = _PULL_BYTES
        self._pull_inbox: str | None = None
        self._bytes_to_come = 0
        self._messages_to_come = 0
        self._connection.on_change.add(self._break)
        self._task = asyncio.create_task(self._run())

    def consumed(self, item: Item | Incoming, /) -> None:
        self._consumed_through = max(self._consumed_through, item.sequence)
        self._window.release_through(item.sequence)
        if self._pull_inbox is None:
            self._wake.set()

    async def stop(self) -> None:
        self._connection.on_change.discard(self._break)
        self._is_broken = True
        self._task.cancel()
        await asyncio.wait([self._task])

    def add_stop_callback(self, callback: "Callable[[JetStreamFeed], None]") -> None:
        self._task.add_done_callback(lambda _: callback(self))

    def _break(self) -> None:
        self._is_broken = True
        self._wake.set()

    async def _run(self) -> None:
        failures = 0
        while True:
            try:
                await self._use_new_consumer()
                failures = 0
            except NoAnswer as cause:
                failures += 1
                if failures == _FAILURES_BEFORE_WARNING and self._connection.client.is_connected:
                    _log.warning("waiting to follow %s in %s: %s", self._subject, self._stream, cause)
            if failures or not self._deliveries:
                self._wake.clear()
                await self._wait_for_wake(_RETRY_PAUSE_SEC)

    async def _use_new_consumer(self) -> None:
        self._is_broken = False
        self._deliveries = 0
        self._pull_inbox = None
        async with open_consumer(self._api, self._stream, self._subject, self._cursor, self._take) as consumer:
            try:
                self._pull_messages = consumer.allowed(_PULL_MESSAGES)
                await self._pull_until_broken(consumer)
            finally:
                self._is_broken = True

    async def _pull_until_broken(self, consumer: Consumer) -> None:
        silences = 0
        while not self._is_broken and silences < _SILENT_HEARTBEATS:
            self._wake.clear()
            if self._pull_inbox is None and not self._window.is_full:
                await self._pull(consumer)
            self._was_heard = False
            await self._wait_for_wake(HEARTBEAT_SEC)
            silences = 0 if self._was_heard or self._pull_inbox is None else silences + 1

    async def _wait_for_wake(self, longest_sec: float) -> None:
        timer = asyncio.get_running_loop().call_later(longest_sec, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            timer.cancel()

    async def _pull(self, consumer: Consumer) -> None:
        self._pulls += 1
        self._pull_inbox = f"{consumer.inbox}.{self._pulls}"
        self._messages_to_come = self._pull_messages
        self._bytes_to_come = self._pull_bytes
        request = {
            "batch": self._messages_to_come,
            "max_bytes": self._bytes_to_come,
            "expires": _PULL_SEC * NS,
            "idle_heartbeat": int(HEARTBEAT_SEC * NS),
        }
        await consumer.pull(self._pull_inbox, request)

    def _end_pull(self) -> None:
        self._pull_inbox = None
        self._wake.set()

    def _take(self, message: Message) -> None:
        if self._is_broken:
            return
        self._was_heard = True
        if not message.reply:
            self._take_status(message.subject, message.headers or {})
            return
        sequence, delivery, stored_at_ns = place_of(message)
        if delivery != self._deliveries + 1:
            self._break()
            return
        self._deliveries = delivery
        self._messages_to_come -= 1
        self._bytes_to_come -= message.size
        if self._messages_to_come <= 0 or self._bytes_to_come <= 0:
            self._end_pull()  # The server does not announce the end of a pull that it has filled exactly.
        if sequence > self._cursor:
            self._cursor = sequence
            if self._receive(message, sequence, stored_at_ns // 1000) and sequence > self._consumed_through:
                self._window.hold(sequence, message.size)

    def _take_status(self, inbox: str, headers: dict[str, str]) -> None:
        status, description = headers.get("Status"), headers.get("Description")
        is_out_of_bytes = description == "Message Size Exceeds MaxBytes"
        if status == "100":
            if int(headers.get("Nats-Last-Consumer", self._deliveries)) != self._deliveries:
                self._break()
        elif status != "408" and not is_out_of_bytes and description != "Batch Completed":
            self._break()
        elif inbox == self._pull_inbox:
            if is_out_of_bytes and self._messages_to_come == self._pull_messages:
                self._pull_bytes *= 2  # The next message is larger than a whole pull.
            self._end_pull()


class Feeds:
    """The feeds of one connection that are running."""

    def __init__(self, api: JetStreamApi) -> None:
        self._api = api
        self._running: set[JetStreamFeed] = set()

    def start(self, stream: str, subject: str, after: int, receive: Receive) -> JetStreamFeed:
        feed = JetStreamFeed(self._api, stream, subject, after, receive)
        self._running.add(feed)
        feed.add_stop_callback(self._running.discard)
        return feed

    async def stop(self) -> None:
        await asyncio.gather(*(feed.stop() for feed in self._running))
