"""A node's connections to RabbitMQ: one for each URL, which all attempts share."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from aio_pika import DeliveryMode, Message
from aio_pika.abc import AbstractChannel, AbstractConnection
from aiormq import exceptions

from callboard.activities.brokers.access import check_url
from callboard.activities.brokers.inputs import RabbitMessage, body_of, headers_of
from callboard.bus.brokers.rabbit import close, connect, losing_as_error
from callboard.spec.errors import PermanentError, WorkflowError

_CHANNELS = 32
_DENIED = (exceptions.ChannelAccessRefused, exceptions.AuthenticationError, exceptions.ProbableAuthenticationError)


class _Publisher:
    """A channel carries one message at a time, since the server closes it for a fault in any."""

    def __init__(self) -> None:
        self.connection: AbstractConnection | None = None
        self._connecting = asyncio.Lock()
        self._places = asyncio.Semaphore(_CHANNELS)
        self._idle: list[AbstractChannel] = []

    @asynccontextmanager
    async def channel(self, url: str) -> AsyncIterator[AbstractChannel]:
        async with self._places:
            channel = await self._take(url)
            try:
                yield channel
            except BaseException:
                with suppress(Exception):
                    async with asyncio.timeout(1):
                        await channel.close()
                raise
            self._idle.append(channel)

    async def _take(self, url: str) -> AbstractChannel:
        async with self._connecting:
            if self.connection is None or not self.connection.connected.is_set():
                await check_url(url)
                if self.connection is not None:
                    await close(self.connection)
                self.connection, self._idle = await connect(url), []
        while self._idle:
            if not (channel := self._idle.pop()).is_closed:
                return channel
        return await self.connection.channel(on_return_raises=True)


class Publishers:
    def __init__(self) -> None:
        self.by_url: defaultdict[str, _Publisher] = defaultdict(_Publisher)

    async def publish(self, url: str, given: RabbitMessage, message_id: str) -> dict[str, Any]:
        """Raises ValueError for bad input."""
        body, content_type = body_of(given)
        message = Message(
            body or b"",
            headers={**headers_of(given)},
            content_type=content_type,
            delivery_mode=DeliveryMode.PERSISTENT,
            message_id=given.message_id or message_id,
            correlation_id=given.correlation_id,
            reply_to=given.reply_to,
            type=given.type,
            timestamp=datetime.now(UTC),
        )
        routing_key = given.queue or given.routing_key or ""
        try:
            async with losing_as_error(), self.by_url[url].channel(url) as channel:
                exchange = await channel.get_exchange(given.exchange or "", ensure=False)
                await exchange.publish(message, routing_key, mandatory=given.mandatory)
        except exceptions.PublishError:
            missing = f"there is no queue {routing_key!r}"
            if given.exchange:
                missing = f"no queue is bound to {given.exchange!r} for the key {routing_key!r}"
            raise WorkflowError(missing, "RabbitError") from None
        except exceptions.DeliveryError:
            raise WorkflowError(
                "RabbitMQ refused the message, as it does when a queue is full", "RabbitError"
            ) from None
        except _DENIED as error:
            raise PermanentError(f"RabbitMQ refused access: {error}", "PermissionError") from None
        except (OSError, exceptions.ChannelInvalidStateError) as error:
            cause = str(error) or type(error).__name__  # A timeout has no message.
            raise WorkflowError(f"cannot reach RabbitMQ: {cause}", "ConnectionError") from None
        except exceptions.AMQPError as error:
            raise WorkflowError(f"RabbitMQ refused the message: {error}", "RabbitError") from None
        return {"message_id": message.message_id}


@asynccontextmanager
async def open_publishers() -> AsyncIterator[Publishers]:
    publishers = Publishers()
    try:
        yield publishers
    finally:
        await asyncio.gather(*(close(each.connection) for each in publishers.by_url.values() if each.connection))
