"""The NATS client, made safe for messages that anybody may have written.

A server passes on any bytes as a subject or a header block. The library's reader stops for good on a subject that is
not UTF-8 or holds a form feed, and on a header block that is cut short. Once stored, such a message would bring down
the connection each time that a feed reached it. So messages are taken apart here, and all else is left to the library.

No other module uses the library's private names. Any minor release may change them, so `pyproject.toml` pins one.

    _ps, _process_msg      to put in our own reader, and give the library the messages of its own subscriptions
    _sid, _remove_sub      to know which subscriptions are ours
    _pending, _transport   to write at once, yet never ahead of what is waiting to be written
"""

import logging
import re
from collections.abc import Callable
from contextlib import suppress

import nats.errors
from nats.aio.client import DEFAULT_FLUSH_TIMEOUT, Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.aio.transport import TcpTransport
from nats.protocol.command import hpub_cmd, pub_cmd
from nats.protocol.parser import Parser

_CRLF = b"\r\n"
_VERSION = b"NATS/1.0"
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")

_log = logging.getLogger("callboard.bus")


class Message(Msg):
    size: int
    """What it counts for against the `max_bytes` of a pull."""
    status: str | None
    """From the header block's first line, where the server puts it. A header that is merely named Status is not it."""


def is_header_name(text: str) -> bool:
    return bool(_HEADER_NAME.fullmatch(text))


def size_on_the_wire(data: bytes, headers: dict[str, str] | None) -> int:
    """What the server holds against its `max_payload`. The library counts only the body."""
    return len(data) + (len(_header_block(headers)) if headers else 0)


def _header_block(headers: dict[str, str]) -> bytes:
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return b"%b\r\n%b\r\n" % (_VERSION, lines.encode())


def _read_headers(lines: bytes) -> dict[str, str]:
    """The values of a repeated header are joined, as in HTTP. A line that is not a header is left out."""
    values: dict[str, list[str]] = {}
    for name, colon, value in (line.partition(b":") for line in lines.split(_CRLF)):
        if colon and name.isascii() and len(name.split()) == 1:
            values.setdefault(name.strip().decode(), []).append(value.strip().decode(errors="replace"))
    # The server adds its own headers after any of the same name that a stored message has.
    return {name: found[-1] if name.startswith("Nats-") else ", ".join(found) for name, found in values.items()}


class _Reader(Parser):
    def reset(self) -> None:
        super().reset()
        self._unread = bytearray()

    async def parse(self, data: bytes = b"") -> None:
        unread = self._unread
        unread += data
        while (line_end := unread.find(_CRLF)) >= 0:
            line, start = bytes(unread[:line_end]), line_end + 2
            if not line.startswith((b"MSG ", b"HMSG ")):
                del unread[:start]
                await super().parse(line + _CRLF)
                continue
            # MSG <subject> <sid> [reply] <size>, and HMSG has the size of the headers before the last.
            verb, subject, sid, *rest = filter(None, line.split(b" "))
            end = start + int(rest.pop())
            if len(unread) < end + 2:
                return
            body_start = start + int(rest.pop()) if verb == b"HMSG" else start
            headers, body = bytes(unread[start:body_start]), bytes(memoryview(unread)[body_start:end])
            del unread[: end + 2]
            parts = int(sid), subject, rest[0] if rest else b"", body, headers
            if not self.nc.hand_over(*parts):
                await self.nc._process_msg(*parts)


class SturdyClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._ps = _Reader(self)
        self._receivers: dict[int, Callable[[Message], object]] = {}

    @property
    def server_version(self) -> tuple[int, int, int]:
        version = self.connected_server_version
        return version.major, version.minor, version.patch

    def hand_over(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> bool:
        """At once, without the library's queue and task, which cost a turn of the loop and drop what does not fit."""
        if (receiver := self._receivers.get(sid)) is None:
            return False
        message = Message(self, subject.decode("utf-8", "replace"), reply.decode("utf-8", "replace"), data)
        message.size, message.status = len(subject) + len(reply) + len(data) + len(headers), None
        if headers:
            first_line, _, lines = headers.partition(_CRLF)
            message.headers = _read_headers(lines)
            status, _, description = first_line[len(_VERSION) :].decode(errors="replace").strip().partition(" ")
            if status.isdecimal():
                message.status = status
                message.headers.update(Status=status, Description=description)
        try:
            receiver(message)
        except Exception:
            _log.exception("the receiver of %s failed", message.subject)
        return True

    async def receive(self, subject: str, queue: str, receiver: Callable[[Message], object]) -> Subscription:
        # The library numbers its subscriptions in turn, and a message may come before `subscribe` returns.
        self._receivers[self._sid + 1] = receiver
        return await self.subscribe(subject, queue)

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        super()._remove_sub(sid, max_msgs)
        self._receivers.pop(sid, None)

    def publish_now(self, subject: str, data: bytes, reply: str = "", headers: dict[str, str] | None = None) -> bool:
        """Straight to the socket, or False if it has to go the usual way. The caller has checked all that it gives.

        The library writes only when every other ready task has had its turn. The partitions' commits would then leave
        together, and the node would stand idle while the server syncs them.
        """
        return self._write_now(
            hpub_cmd(subject, reply, _header_block(headers), data) if headers else pub_cmd(subject, reply, data)
        )

    async def publish_all(self, subject: str, bodies: list[bytes]) -> None:
        """They are lost with the connection. The caller has checked the subject and the sizes."""
        if not self._write_now(b"".join([pub_cmd(subject, "", body) for body in bodies])):
            with suppress(nats.errors.OutboundBufferLimitError, nats.errors.ConnectionClosedError):
                for body in bodies:
                    await self.publish(subject, body)

    def _write_now(self, commands: bytes) -> bool:
        if self._pending or not self.is_connected or type(self._transport) is not TcpTransport:
            return False
        try:
            self._transport.write(commands)  # type: ignore[no-untyped-call]
        except RuntimeError:  # uvloop's word for a socket that has closed, which the reader is about to notice.
            return False
        return True

    async def flush(self, timeout: int = DEFAULT_FLUSH_TIMEOUT) -> None:
        """The library's ping overtakes what is waiting to be written, and its answer then proves nothing about that."""
        try:
            if self._pending and self._transport and self.is_connected:
                self._transport.writelines(self._pending[:])
                self._pending.clear()
            await super().flush(timeout)
        except RuntimeError:  # As in `_write_now`.
            raise nats.errors.ConnectionClosedError from None
