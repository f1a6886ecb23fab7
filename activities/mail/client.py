"""Sends messages with aiosmtplib, and keeps a connection for a few seconds in case another follows."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cached_property
from weakref import WeakValueDictionary

import aiosmtplib
from aiosmtplib import SMTP

from callboard.activities.common import addresses
from callboard.activities.mail.inputs import Account
from callboard.activities.mail.message import Composed
from callboard.spec.errors import PermanentError, WorkflowError

_IDLE_SEC = 5
_CONNECTIONS_FOR_AN_ACCOUNT = 8
"""Mail servers turn away a client that opens many."""


class _Pool:
    def __init__(self) -> None:
        self.turns = asyncio.Semaphore(_CONNECTIONS_FOR_AN_ACCOUNT)
        self.idle: dict[SMTP, asyncio.TimerHandle] = {}

    def keep(self, connection: SMTP) -> None:
        self.idle[connection] = asyncio.get_running_loop().call_later(_IDLE_SEC, self.drop, connection)

    def drop(self, connection: SMTP) -> None:
        self.idle.pop(connection).cancel()
        if connection.is_connected and connection.transport is not None:
            connection.transport.write(b"QUIT\r\n")  # type: ignore[attr-defined]
        connection.close()

    async def take(self, timeout_sec: float) -> SMTP | None:
        """A message is sent once, so a connection must prove to be alive before it is used."""
        while self.idle:
            connection, expiry = self.idle.popitem()
            expiry.cancel()
            with suppress(aiosmtplib.SMTPException, OSError), _closed_on_failure(connection):
                await connection.rset(timeout=timeout_sec)
                return connection
        return None


class Mailer:
    def __init__(self) -> None:
        self.pools: WeakValueDictionary[Account, _Pool] = WeakValueDictionary()
        """A pool lives while it is in use or has a connection that is to expire."""

    async def send(self, account: Account, message: Composed, timeout_sec: float) -> dict[str, str]:
        """Gives the recipients that the server refused, with its reasons."""
        pool, server = self.pools.setdefault(account, _Pool()), f"the mail server {account.host}:{account.port}"
        try:
            async with pool.turns:
                connection = await pool.take(timeout_sec) or await self._connect(account, timeout_sec)
                with _closed_on_failure(connection):
                    rejected = await _hand_over(connection, message, timeout_sec)
                pool.keep(connection)
                return rejected
        except TimeoutError:
            raise WorkflowError(f"{server} did not answer within {timeout_sec:g} s", "TimeoutError") from None
        except OSError as error:
            raise WorkflowError(f"the connection to {server} failed: {error}", "ConnectionError") from None
        except aiosmtplib.SMTPResponseException as error:
            kind, said = PermanentError if error.code >= 500 else WorkflowError, f"{error.code} {error.message}"
            raise kind(f"{server} answered {said}", type(error).__name__, error_detail={"code": error.code}) from None
        except aiosmtplib.SMTPException as error:
            raise PermanentError(f"{server}: {error}", type(error).__name__) from None

    async def _connect(self, account: Account, timeout_sec: float) -> SMTP:
        async with asyncio.timeout(timeout_sec):
            opened = await _socket_to(account.host, account.port)
        username, password = account.login or (None, None)
        connection = SMTP(
            hostname=account.host,
            sock=opened,
            username=username,
            password=password,
            timeout=timeout_sec,
            use_tls=account.uses_ssl,
            start_tls=account.starts_tls,
            validate_certs=account.verifies,
            tls_context=self._trust if account.verifies and (account.uses_ssl or account.starts_tls) else None,
        )
        with _closed_on_failure(connection):
            await connection.connect()
        return connection

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        return ssl.create_default_context()


@asynccontextmanager
async def open_mailer() -> AsyncIterator[Mailer]:
    mailer = Mailer()
    try:
        yield mailer
    finally:
        for pool in list(mailer.pools.values()):
            for connection in list(pool.idle):
                pool.drop(connection)


@contextmanager
def _closed_on_failure(connection: SMTP | socket.socket) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise


async def _socket_to(host: str, port: int) -> socket.socket:
    """Connects to the very addresses that the guard has judged."""
    failure = OSError(f"{host} has no address")
    for family, address in await addresses.reachable(host, port):
        try:
            with _closed_on_failure(opened := socket.socket(family)):
                opened.setblocking(False)
                await asyncio.get_running_loop().sock_connect(opened, (address, port))
                return opened
        except OSError as error:
            failure = error
    raise failure


async def _hand_over(connection: SMTP, message: Composed, timeout_sec: float) -> dict[str, str]:
    options = ["SMTPUTF8"] if message.needs_utf8 else []
    try:
        refused, _ = await connection.sendmail(
            message.sender, message.recipients, message.content, mail_options=options, timeout=timeout_sec
        )
    except aiosmtplib.SMTPRecipientsRefused as error:
        return {each.recipient: f"{each.code} {each.message}" for each in error.recipients}
    return {address: f"{answer.code} {answer.message}" for address, answer in refused.items()}
