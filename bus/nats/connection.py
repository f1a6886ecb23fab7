"""A NATS connection that lasts until it is closed, with requests that cost little."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import nats.errors
from nats.aio.subscription import Subscription as ClientSubscription

from callboard.bus.address import ServerAddress, redact
from callboard.bus.broker import NoAnswer
from callboard.bus.nats.connecting import RECONNECT_PAUSE_SEC, hang_up, known_urls, open_client
from callboard.bus.nats.failover import Failover
from callboard.bus.nats.replies import Replies, had_no_responders
from callboard.bus.nats.wire import Message, SturdyClient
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
        self, listeners: "set[Listener]", subject: str, queue: str, receive: Callable[[Message], object]
    ) -> None:
        self._listeners = listeners
        self._subject = subject
        self._queue = queue
        self._receive = receive
        self.drains = False
        """Whether what the server has already sent it is still taken when it stops."""
        self.on_move: Callable[[], None] = lambda: None
        """The server that was left may keep the subscription, since it may never hear that the client has gone."""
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
    """It is replaced after a fatal protocol error and on a move to another server, so do not keep it."""
    replies: Replies

    def __init__(self, address: ServerAddress, beside: "Connection | None") -> None:
        self.address = address
        self.failover: Failover = Failover(self, beside.failover if beside else None)
        self.replies_taken = 0
        self.on_change: set[Callable[[], None]] = set()
        """Called when the connection is lost or closed, and when it is back."""
        self.on_loss: set[Callable[[], None]] = set()
        """Called when what was sent may not have arrived, and no reply to it will."""
        self.on_denial: set[Callable[[str], None]] = set()
        """Called with each of the server's complaints about permissions."""
        self.denial: str | None = None
        """The server's latest complaint about permissions. The request that caused it just goes unanswered."""
        self._loop = asyncio.get_running_loop()
        self._listeners: set[Listener] = set()
        self._requests_made_by_tick: deque[int] = deque(maxlen=TIMEOUT_TICKS)
        self._ticker: asyncio.TimerHandle | None = None
        self._replacing: asyncio.Task[None] | None = None
        self._background: set[asyncio.Task[None]] = set()
        self._retiring: set[asyncio.Future[Any]] = set()
        self._closed = False

    @classmethod
    async def open(cls, address: ServerAddress, beside: "Connection | None" = None) -> Self:
        """One that is opened `beside` another shares its signs of trouble."""
        connection = cls(address, beside)
        connection.client = await connection._dial()
        connection.replies = Replies(connection.client.new_inbox())
        await connection.subscribe(connection.replies.subjects, connection._take_reply)
        connection.failover.watch_if_clustered()
        return connection

    async def request(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None, *, at_once: bool = False
    ) -> Message:
        reply_to, reply = self.replies.expect()
        if self._ticker is None:
            self._ticker = self._loop.call_later(TICK_SEC, self._tick)
        try:
            if not (at_once and self.client.publish_now(subject, data, reply_to, headers)):
                await self.publish(subject, data, reply_to, headers)
            message = await reply
        finally:
            self.replies.forget(reply_to)
        if had_no_responders(message):
            self.failover.note_trouble()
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

    async def subscribe(self, subject: str, receive: Callable[[Message], object], queue: str = "") -> Listener:
        listener = Listener(self._listeners, subject, queue, receive)
        self._listeners.add(listener)
        await listener.subscribe_on(self.client)
        return listener

    async def listen(self, subject: str, receive: Callable[[Message], object], queue: str = "") -> Listener:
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

    @asynccontextmanager
    async def asking_all(self, subject: str, data: bytes, take: Callable[[Message], None]) -> AsyncIterator[None]:
        """A request that any number may answer. Their replies are taken for as long as this is open."""
        inbox = self.client.new_inbox()
        listener = await self.subscribe(inbox, take)
        try:
            await self.publish(subject, data, inbox)
            yield
        finally:
            await listener.stop()

    def time_out_up_to(self, request: int) -> None:
        cause = f"no answer from {self.address.redacted_url}" + (f" ({self.denial})" if self.denial else "")
        self.replies.give_up(request, NoAnswer, cause)

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Closing waits for it."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def move_to(self, url: str) -> None:
        """To its users this is a connection that was lost and is back. If no server answers, nothing changes."""
        try:
            client = await self._dial([url, *(other for other in known_urls(self.client) if other != url)])
        except CallboardError as error:
            _log.debug("%s", error)
            return
        _log.warning("the NATS server is out of reach or cut off from its cluster; moving to %s", redact(url))
        await self._adopt(client)
        for listener in list(self._listeners):
            listener.on_move()

    async def close(self) -> None:
        self._closed = True
        self.failover.stop()
        for retiring in self._retiring:
            retiring.cancel()
        if self._replacing:
            self._replacing.cancel()
        if self._ticker:
            self._ticker.cancel()
        self.replies.give_up(self.replies.requests_made, NoAnswer, "the connection was closed")
        self._note_loss()
        await hang_up(self.client)
        while self._background:
            await asyncio.wait(self._background)
        self._tell_of_change()

    async def _dial(self, urls: list[str] | None = None) -> SturdyClient:
        def note_change() -> None:
            if client is self.client:  # One that has been replaced still reports its own closing.
                self._note_change()

        client = await open_client(self.address, self._note_error, note_change, urls)
        return client

    async def _adopt(self, client: SturdyClient) -> None:
        self._note_loss()
        # Closing lasts as long as the server is frozen. Cut short, it would leave the subscriptions there in place.
        retiring = asyncio.gather(self.client.close(), return_exceptions=True)
        self._retiring.add(retiring)
        retiring.add_done_callback(self._retiring.discard)
        self.client = client
        for listener in list(self._listeners):
            if listener in self._listeners:
                await listener.subscribe_on(client)
        self._tell_of_change()

    def _take_reply(self, message: Message) -> None:
        self.replies_taken += 1
        if not self.replies.take(message) and self.failover.is_hasty:
            with suppress(ValueError):
                self.failover.note_late_reply(self.replies.number_of(message.subject))

    def _tick(self) -> None:
        """One timer serves all requests. Counting ticks, not time, spares replies that a blocked loop left unread."""
        if len(self._requests_made_by_tick) == TIMEOUT_TICKS:
            self.time_out_up_to(self._requests_made_by_tick[0])
        self.failover.watch_if_clustered()  # A cluster announces the servers that join it later.
        self._requests_made_by_tick.append(made := self.replies.requests_made)
        self._ticker = self._loop.call_later(TICK_SEC, self._tick) if self.replies.awaits_any_up_to(made) else None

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
            self._note_loss()
        if self.client.is_closed and not self._replacing:
            self._replacing = asyncio.create_task(self._replace_client())
        self._tell_of_change()

    def _note_loss(self) -> None:
        self.replies.give_up(
            self.replies.requests_made, NoAnswer, f"lost the connection to {self.address.redacted_url}"
        )
        self.failover.note_trouble()
        for callback in list(self.on_loss):
            callback()

    def _tell_of_change(self) -> None:
        for callback in list(self.on_change):
            callback()

    async def _replace_client(self) -> None:
        """The client closes for good on most errors that the server sends, whatever it was told about reconnecting."""
        while self.client.is_closed:
            try:
                client = await self._dial()
            except CallboardError as error:
                _log.debug("%s", error)
                await asyncio.sleep(RECONNECT_PAUSE_SEC)
            else:
                await self._adopt(client)
        self._replacing = None
        self._note_change()
