"""Reads a RabbitMQ queue, and acknowledges each message once what was made of it is stored."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NoReturn

import aio_pika
import msgspec
from aio_pika.abc import AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aio_pika.exceptions import ChannelNotFoundEntity

from callboard.bus.brokers.feed import BrokerFeed, Missing, Remaining
from callboard.bus.outside import BrokerDetails, Incoming
from callboard.spec.values.moments import as_microseconds

_PATIENCE_SEC = 10
_CLOSING_SEC = 1
_PREFETCH = 2000
_BROKERS_TIME = "timestamp_in_ms"
"""The header in which a server can be set to say when it took a message."""

for _library in ("aio_pika", "aiormq"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)  # They would log each lost connection, with a traceback.


async def connect(url: str) -> AbstractConnection:
    return await aio_pika.connect(url, timeout=_PATIENCE_SEC, client_properties={"connection_name": "callboard"})


async def close(connection: AbstractConnection) -> None:
    with suppress(Exception):
        async with asyncio.timeout(_CLOSING_SEC):
            await connection.close()


@asynccontextmanager
async def losing_as_error() -> AsyncIterator[None]:
    """The library cancels the calls that are under way when it loses a connection."""
    try:
        yield
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) is not None and task.cancelling():
            raise
        raise ConnectionError("the connection to RabbitMQ was lost") from None


async def read_queue(feed: BrokerFeed, url: str, queue: str) -> None:
    async with losing_as_error():
        connection = await connect(url)
        try:
            async with asyncio.timeout(_PATIENCE_SEC):
                channel = await connection.channel(publisher_confirms=False)
                await channel.set_qos(prefetch_count=_PREFETCH)
                reader = _QueueReader(feed, await channel.get_queue(queue))
                await reader.begin()
            await reader.read()
        except ChannelNotFoundEntity:
            raise Missing(f"there is no queue {queue!r}") from None
        finally:
            await close(connection)


class _QueueReader:
    def __init__(self, feed: BrokerFeed, queue: AbstractQueue) -> None:
        self._feed = feed
        self._queue = queue
        self._unacknowledged: deque[tuple[int, AbstractIncomingMessage]] = deque()
        self._read_until_us = 0
        """The queue has nothing more from before this time."""

    async def begin(self) -> None:
        # Or a successor could be given later messages while an earlier reader, not yet known to be dead, holds some.
        await self._queue.consume(self._take, exclusive=True)

    async def read(self) -> None:
        try:
            await self._feed.watch(self._look, self._keep_acknowledging())
        finally:
            with suppress(Exception):  # So that a clean stop leaves nothing to be delivered again.
                async with asyncio.timeout(_CLOSING_SEC):
                    await self._acknowledge()

    async def _take(self, message: AbstractIncomingMessage) -> None:
        """The library runs each call as a task, so they keep their order only as long as this never waits."""
        feed, now_us = self._feed, self._feed.now_us()
        self._read_until_us = stored_at_us = min(max(_time_us(message) or now_us, self._read_until_us), now_us)
        headers = {name: _text_of(value) for name, value in message.headers.items()}
        facts = {
            "queue": self._queue.name,
            "exchange": message.exchange,
            "routing_key": message.routing_key,
            "message_id": message.message_id,
            "correlation_id": message.correlation_id,
            "reply_to": message.reply_to,
            "type": message.type,
            "redelivered": message.redelivered,
            "headers": headers,
        }
        if message.content_type:
            headers = headers | {"Content-Type": message.content_type}
        subject, sequence = message.routing_key or self._queue.name, feed.sequence + 1
        origin = BrokerDetails("rabbit", facts, message.message_id, stored_at_us)
        self._unacknowledged.append((sequence, message))
        feed.hand_over(Incoming(subject, headers, message.body, feed.name, sequence, stored_at_us, origin))

    async def _keep_acknowledging(self) -> NoReturn:
        while True:
            await self._feed.next_commit()
            await self._acknowledge()

    async def _acknowledge(self) -> None:
        last = None
        while self._unacknowledged and self._unacknowledged[0][0] <= self._feed.committed:
            last = self._unacknowledged.popleft()[1]
        if last is not None:
            await last.ack(multiple=True)

    async def _look(self) -> Remaining:
        feed, now_us = self._feed, self._feed.now_us()
        async with asyncio.timeout(_PATIENCE_SEC):
            waiting = (await self._queue.declare()).message_count or 0
            # The count leaves out what is on its way here. That arrives ahead of the answer to a second question.
            if not (await self._queue.declare()).consumer_count:
                raise ConnectionError("the server has cancelled the subscription, as it does when a queue is deleted")
        await asyncio.sleep(0)
        if not waiting:
            self._read_until_us = max(self._read_until_us, now_us)
        last = feed.sequence + waiting
        return lambda: max(last - feed.sequence, 0)


def _time_us(message: AbstractIncomingMessage) -> int:
    if type(stamp := message.headers.get(_BROKERS_TIME)) is int:
        return max(stamp * 1000, 0)
    moment = message.timestamp
    return as_microseconds(moment.replace(tzinfo=moment.tzinfo or UTC)) if isinstance(moment, datetime) else 0


def _text_of(value: Any) -> str:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else _encode(value).decode()


_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode
