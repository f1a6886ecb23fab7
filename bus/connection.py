"""A NATS connection that lasts until it is closed, with requests that cost little."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import nats.errors
from nats.aio.subscription import Subscription as ClientSubscription

from callboard.bus.address import ServerAddress
from callboard.bus.broker import NoAnswer
from callboard.bus.dial import RECONNECT_PAUSE_SEC, dial, hang_up
from callboard.bus.wire import Message, SturdyClient
from callboard.spec.errors import CallboardError

TICK_SEC = 1.0
TIMEOUT_TICKS = 5
_CONFIRM_SEC = 2

_log = logging.getLogger("callboard.bus")


class NoResponders(NoAnswer):
    """Nothing listens on the subject, so the request had no effect."""


class Listener:
    """A subscription that moves to a new client when the old one closes for good."""

    def __init__(
        self, listeners: "set[Listener]", subject: str, queue: str, receive: Callable[[Message], None]
    ) -> None:
        self._listeners = listeners
        self._subject = subject
        self._queue = queue
        self._receive = receive
        self.drains = False
        """Whether what the server has already sent it is still taken when it stops."""
        self._subscription: ClientSubscription | None = None

    async def subscribe_on(self, client: SturdyClient) -> None:
        with suppress(nats.errors.ConnectionClosedError):  # The next client will subscribe.
            self._subscription = await client.receive(self._subject, self._queue, self._receive)

    async def stop(self) -> None:
        self._listeners.discard(self)
        if subscription := self._subscription:
            self._subscription = None
            with suppress(nats.errors.Error, OSError):
                async with asyncio.timeout(_CONFIRM_SEC):
                    await (subscription.drain() if self.drains else subscription.unsubscribe())  # type: ignore[no-untyped-call]


class Connection:
    client: SturdyClient
    """It is replaced after a fatal protocol error, so do not keep it."""

    def __init__(self, address: ServerAddress) -> None:
        self.address = address
        self.on_change: set[Callable[[], None]] = set()
        """Called when the connection is lost or closed, and when it is back."""
        self.on_denial: set[Callable[[str], None]] = set()
        """Called with each of the server's complaints about permissions."""
        self.denial: str | None = None
        """The server's latest complaint about permissions. The request that caused it just goes unanswered."""
        self._loop = asyncio.get_running_loop()
        self._listeners: set[Listener] = set()
        self._reply_prefix = ""
        self._replies: dict[str, asyncio.Future[Message]] = {}
        self._requests_made = 0
        self._requests_made_by_tick: deque[int] = deque(maxlen=TIMEOUT_TICKS)
        self._ticker: asyncio.TimerHandle | None = None
        self._replacing: asyncio.Task[None] | None = None
        self._closed = False

    @classmethod
    async def open(cls, address: ServerAddress) -> Self:
        connection = cls(address)
        connection.client = await dial(address, connection._note_error, connection._note_change)
        connection._reply_prefix = connection.client.new_inbox() + "."
        await connection.subscribe(connection._reply_prefix + "*", connection._take_reply)
        return connection

    async def request(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None, *, at_once: bool = False
    ) -> Message:
        self._requests_made += 1
        reply_to = f"{self._reply_prefix}{self._requests_made}"
        reply: asyncio.Future[Message] = self._loop.create_future()
        self._replies[reply_to] = reply
        if self._ticker is None:
            self._ticker = self._loop.call_later(TICK_SEC, self._tick)
        try:
            if not (at_once and self.client.publish_now(subject, data, reply_to, headers)):
                await self.publish(subject, data, reply_to, headers)
            message = await reply
        finally:
            del self._replies[reply_to]
        if message.status == "503":
            raise NoResponders(f"nothing at {self.address.redacted_url} answers on {subject}")
        return message

    async def publish(
        self, subject: str, data: bytes, reply_to: str = "", headers: dict[str, str] | None = None
    ) -> None:
        try:
            await self.client.publish(subject, data, reply_to, headers)
        except (nats.errors.OutboundBufferLimitError, nats.errors.ConnectionClosedError):
            raise NoAnswer(f"not connected to {self.address.redacted_url}") from None
        except (nats.errors.MaxPayloadError, OSError) as error:
            raise NoAnswer(f"cannot send to {self.address.redacted_url}: {error}") from None

    async def subscribe(self, subject: str, receive: Callable[[Message], None], queue: str = "") -> Listener:
        listener = Listener(self._listeners, subject, queue, receive)
        self._listeners.add(listener)
        await listener.subscribe_on(self.client)
        return listener

    async def listen(self, subject: str, receive: Callable[[Message], None], queue: str = "") -> Listener:
        """Subscribe, and wait briefly until the server knows of it, so that other connections can reach it."""
        listener = await self.subscribe(subject, receive, queue)
        try:
            if self.client.is_connected:
                with suppress(nats.errors.Error, OSError):
                    await self.client.flush(_CONFIRM_SEC)
        except asyncio.CancelledError:
            await listener.stop()
            raise
        return listener

    async def close(self) -> None:
        self._closed = True
        if self._replacing:
            self._replacing.cancel()
        if self._ticker:
            self._ticker.cancel()
        self._give_up_on_replies(self._requests_made, "the connection was closed")
        await hang_up(self.client)
        self._tell_of_change()

    def _take_reply(self, message: Message) -> None:
        reply = self._replies.get(message.subject)
        if reply is not None and not reply.done():
            reply.set_result(message)

    def _tick(self) -> None:
        """One timer serves all requests. Counting ticks, not time, spares replies that a blocked loop left unread."""
        if len(self._requests_made_by_tick) == TIMEOUT_TICKS:
            cause = f"no answer from {self.address.redacted_url}" + (f" ({self.denial})" if self.denial else "")
            self._give_up_on_replies(self._requests_made_by_tick[0], cause)
        self._requests_made_by_tick.append(self._requests_made)
        self._ticker = self._loop.call_later(TICK_SEC, self._tick) if self._replies else None

    def _give_up_on_replies(self, last_request: int, cause: str) -> None:
        for reply_to, reply in self._replies.items():
            if int(reply_to.removeprefix(self._reply_prefix)) > last_request:
                break
            if not reply.done():
                reply.set_exception(NoAnswer(cause))

    def _note_error(self, error: Exception) -> None:
        if "permissions violation" in str(error):
            self.denial = str(error).removeprefix("nats: ")
            for callback in list(self.on_denial):
                callback(self.denial)
        _log.debug("NATS client: %r", error)

    def _note_change(self) -> None:
        if self._closed:
            return
        if not self.client.is_connected:
            self._give_up_on_replies(self._requests_made, f"lost the connection to {self.address.redacted_url}")
        if self.client.is_closed and not self._replacing:
            self._replacing = asyncio.create_task(self._replace_client())
        self._tell_of_change()

    def _tell_of_change(self) -> None:
        for callback in list(self.on_change):
            callback()

    async def _replace_client(self) -> None:
        """The client closes for good on most errors that the server sends, whatever it was told about reconnecting."""
        while self.client.is_closed:
            try:
                self.client = await dial(self.address, self._note_error, self._note_change)
            except CallboardError as error:
                _log.debug("%s", error)
                await asyncio.sleep(RECONNECT_PAUSE_SEC)
            else:
                for listener in list(self._listeners):
                    await listener.subscribe_on(self.client)
        self._replacing = None
        self._note_change()
