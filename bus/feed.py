"""Follows one subject of a stream: each message once and in order, whatever happens to the connection.

The only lasting state is the cursor, held here. On the server is a throwaway pull consumer, without acks, that starts
just past the cursor. It numbers its deliveries, so a lost one shows as a gap, at the latest in its next heartbeat.
On a gap, a reconnect, a silence or any surprise, a new consumer with a new inbox replaces it.

One pull is open at a time, for a limited number of bytes, and none is made while the reader's window is full.
"""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress

import msgspec
from nats.aio.msg import Msg

from callboard.bus.broker import Item, NoAnswer
from callboard.bus.jetstream_api import JetStreamApi, Reply
from callboard.bus.window import Window

HEARTBEAT_SEC = 1.0
_SILENT_HEARTBEATS = 3
_PULL_SEC = 30
_PULL_MESSAGES = 4096
_PULL_BYTES = 1024 * 1024
_UNUSED_CONSUMER_SEC = 30
_RETRY_PAUSE_SEC = 0.2
_FAILURES_BEFORE_WARNING = 15
_NS = 10**9

_log = logging.getLogger("callboard.bus")


def _size_to_the_server(message: Msg) -> int:
    size = len(message.subject) + len(message.reply) + len(message.data)
    if message.headers:
        size += len("NATS/1.0\r\n\r\n") + sum(len(f"{name}: {value}\r\n") for name, value in message.headers.items())
    return size


class JetStreamFeed:
    def __init__(self, api: JetStreamApi, stream: str, subject: str, after: int, receive: Callable[[Item], None]):
        self._api = api
        self._connection = api.connection
        self._stream = stream
        self._subject = subject
        self._cursor = after
        self._receive = receive
        self._window = Window()
        self._wake = asyncio.Event()
        self._is_broken = False
        self._was_heard = False
        self._deliveries = 0
        self._pulls = 0
        self._pull_bytes = _PULL_BYTES
        self._pull_inbox: str | None = None
        self._bytes_to_come = 0
        self._messages_to_come = 0
        self._connection.on_change.add(self._break)
        self._task = asyncio.create_task(self._run())

    def consumed(self, item: Item) -> None:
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
                    _log.warning("waiting to follow %s: %s", self._subject, cause)
            if failures or not self._deliveries:
                self._wake.clear()
                await self._wait_for_wake(_RETRY_PAUSE_SEC)

    async def _use_new_consumer(self) -> None:
        name = os.urandom(12).hex()
        consumer = f"{self._stream}.{name}"
        inbox = self._connection.client.new_inbox()
        self._is_broken = False
        self._deliveries = 0
        self._pull_inbox = None
        config = {
            "name": name,
            "filter_subject": self._subject,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self._cursor + 1,
            "ack_policy": "none",
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": _UNUSED_CONSUMER_SEC * _NS,
        }
        listener = await self._connection.subscribe(f"{inbox}.*", self._take)
        try:
            request = {"stream_name": self._stream, "config": config}
            await self._api.call(f"CONSUMER.CREATE.{consumer}.{self._subject}", request, Reply)
            await self._pull_until_broken(consumer, inbox)
        finally:
            self._is_broken = True
            await listener.stop()
            with suppress(NoAnswer):  # The server removes it by itself in the end.
                await self._connection.publish(f"{self._api.prefix}.CONSUMER.DELETE.{consumer}", b"", inbox)

    async def _pull_until_broken(self, consumer: str, inbox: str) -> None:
        silences = 0
        while not self._is_broken and silences < _SILENT_HEARTBEATS:
            self._wake.clear()
            if self._pull_inbox is None and not self._window.is_full:
                await self._pull(consumer, inbox)
            self._was_heard = False
            await self._wait_for_wake(HEARTBEAT_SEC)
            silences = 0 if self._was_heard or self._pull_inbox is None else silences + 1

    async def _wait_for_wake(self, longest_sec: float) -> None:
        timer = asyncio.get_running_loop().call_later(longest_sec, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            timer.cancel()

    async def _pull(self, consumer: str, inbox: str) -> None:
        self._pulls += 1
        self._pull_inbox = f"{inbox}.{self._pulls}"
        self._messages_to_come = _PULL_MESSAGES
        self._bytes_to_come = self._pull_bytes
        request = {
            "batch": self._messages_to_come,
            "max_bytes": self._bytes_to_come,
            "expires": _PULL_SEC * _NS,
            "idle_heartbeat": int(HEARTBEAT_SEC * _NS),
        }
        subject = f"{self._api.prefix}.CONSUMER.MSG.NEXT.{consumer}"
        await self._connection.publish(subject, msgspec.json.encode(request), self._pull_inbox)

    def _end_pull(self) -> None:
        self._pull_inbox = None
        self._wake.set()

    async def _take(self, message: Msg) -> None:
        if self._is_broken:
            return
        self._was_heard = True
        if not message.reply:
            self._take_status(message.subject, message.headers or {})
            return
        # $JS.ACK.<stream>.<consumer>.<tries>.<sequence>.<delivery>.<time>.<pending>; the longer form of the subject
        # has a domain and an account before the stream.
        tokens = message.reply.split(".")
        sequence, delivery, stored_at_ns = map(int, tokens[5:8] if len(tokens) == 9 else tokens[7:10])
        if delivery != self._deliveries + 1:
            self._break()
            return
        self._deliveries = delivery
        self._messages_to_come -= 1
        self._bytes_to_come -= _size_to_the_server(message)
        if self._messages_to_come <= 0 or self._bytes_to_come <= 0:
            self._end_pull()  # The server does not announce the end of a pull that it has filled exactly.
        if sequence > self._cursor:
            self._cursor = sequence
            self._window.hold(sequence, len(message.data))
            self._receive(Item(sequence, message.data, stored_at_ns // 1000))

    def _take_status(self, inbox: str, headers: dict[str, str]) -> None:
        status, description = headers.get("Status"), headers.get("Description")
        is_out_of_bytes = description == "Message Size Exceeds MaxBytes"
        if status == "100":
            if int(headers.get("Nats-Last-Consumer", self._deliveries)) != self._deliveries:
                self._break()
        elif status != "408" and not is_out_of_bytes and description != "Batch Completed":
            self._break()
        elif inbox == self._pull_inbox:
            if is_out_of_bytes and self._messages_to_come == _PULL_MESSAGES:
                self._pull_bytes *= 2  # The next message is larger than a whole pull.
            self._end_pull()
