"""Messages and requests to users' own programs, which take as long as they take."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import nats.errors

from callboard.bus.broker import NoAnswer
from callboard.bus.nats.connection import Connection, Listener
from callboard.bus.nats.replies import Replies, had_no_responders
from callboard.bus.nats.wire import Message

_FLUSH_SEC = 3600
"""The library wants a limit. The caller's own comes first, or the loss of the connection."""


class Calls:
    """Raises ConnectionError if the connection is lost, and PermissionError if the server denies the subject."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._replies = Replies(connection.client.new_inbox())
        self._listener: Listener | None = None
        self._subscribing = asyncio.Lock()
        self._open: dict[asyncio.Future[Any], str] = {}
        connection.on_loss.add(self._note_loss)
        connection.on_denial.add(self._note_denial)

    async def publish(self, subject: str, data: bytes, headers: dict[str, str]) -> None:
        """Returns once the server has it. A denial would have come before the answer to the ping."""
        confirmed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        with self._failing(confirmed, subject):
            await self._send(subject, data, "", headers)
            flushing = asyncio.create_task(self._confirm(confirmed))
            try:
                await confirmed
            finally:
                flushing.cancel()

    async def request(self, subject: str, data: bytes, headers: dict[str, str]) -> Message | None:
        """None if nothing listens on the subject."""
        async with self._subscribing:
            if self._listener is None:
                self._listener = await self._connection.subscribe(self._replies.subjects, self._replies.take)
        reply_to, reply = self._replies.expect()
        try:
            with self._failing(reply, subject):
                await self._send(subject, data, reply_to, headers)
                message = await reply
        finally:
            self._replies.forget(reply_to)
        return None if had_no_responders(message) else message

    @contextmanager
    def _failing(self, outcome: asyncio.Future[Any], subject: str) -> Iterator[None]:
        """Meanwhile it fails if the connection is lost or the subject is denied."""
        self._open[outcome] = subject
        try:
            yield
        finally:
            del self._open[outcome]

    async def _send(self, subject: str, data: bytes, reply_to: str, headers: dict[str, str]) -> None:
        try:
            await self._connection.publish(subject, data, reply_to, headers or None)
        except NoAnswer as cause:
            raise ConnectionError(str(cause)) from None

    async def _confirm(self, confirmed: asyncio.Future[None]) -> None:
        try:
            await self._connection.client.flush(_FLUSH_SEC)
        except (nats.errors.Error, OSError):
            self._fail(confirmed, self._loss())
        if not confirmed.done():
            confirmed.set_result(None)

    def _note_loss(self) -> None:
        for outcome in self._open:
            self._fail(outcome, self._loss())

    def _note_denial(self, denial: str) -> None:
        for outcome, subject in self._open.items():
            if f'publish to "{subject.lower()}"' in denial:  # The library gives it in lower case.
                self._fail(outcome, PermissionError(f"the NATS user may not publish to {subject}"))

    def _loss(self) -> ConnectionError:
        url = self._connection.address.redacted_url
        return ConnectionError(f"lost the connection to {url}; the message may or may not have arrived")

    @staticmethod
    def _fail(outcome: asyncio.Future[Any], error: OSError) -> None:
        if not outcome.done():
            outcome.set_exception(error)
