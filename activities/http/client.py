"""The node's guarded pools of HTTP connections, and `http.request` on them."""

import json
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from callboard.activities.common import addresses
from callboard.activities.common.declaring import checking_input
from callboard.activities.http.hops import REDIRECT_STATUSES, Hop, checked_url, first_hop, next_hop, read_url
from callboard.activities.http.inputs import NAME, Request
from callboard.activities.http.statuses import status_detail
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.limits import VALUE_SIZE

_PROXY_SETTING = "CALLBOARD_HTTP_PROXY"
_BYPASS_SETTING = "CALLBOARD_HTTP_PROXY_BYPASS"
_MAX_CONNECTIONS = 1024
_MAX_REDIRECTS = 20
_MAX_HEADER_BYTES = 64 * 1024
# A call sent just as the server closes an idle connection fails, and a POST cannot then be repeated.
# Common servers wait two seconds or more, so we close first.
_KEEPALIVE_SEC = 1.0

_T = TypeVar("_T")
_on_connected: ContextVar[Callable[[], None] | None] = ContextVar("callboard_on_connected", default=None)
_on_heard: ContextVar[Callable[[], None] | None] = ContextVar("callboard_on_heard", default=None)


class GuardedResolver(AbstractResolver):
    """Judges the very answer that is connected to, so a name cannot pass with one address and then use another."""

    def __init__(self, resolver: AbstractResolver) -> None:
        self._resolver = resolver

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._resolver.resolve(host, port, family)
        allowed = addresses.among(host, [answer["host"] for answer in found])
        return [answer for answer in found if answer["host"] in allowed]

    async def close(self) -> None:
        await self._resolver.close()


class _AnnouncedRequest(aiohttp.ClientRequest):
    async def send(self, conn: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        if (announce := _on_connected.get()) is not None:
            announce()
        return await super().send(conn)


class _BoundedResponse(aiohttp.ClientResponse):
    """aiohttp has no limit on a body's size. This one counts bytes after decompression."""

    async def read(self) -> bytes:
        chunks, size, note_heard = [], 0, _on_heard.get() or (lambda: None)
        note_heard()
        async for chunk in self.content.iter_any():
            note_heard()
            size += len(chunk)
            if size > VALUE_SIZE.value:
                subject = f"the response to {self.method} {self.url.with_query(None)}"
                raise PermanentError(VALUE_SIZE.exceeded_by(subject), "ValueError", error_detail={"too_large": True})
            chunks.append(chunk)
        self._body = b"".join(chunks)  # Where `text` looks for it.
        return self._body


class _Broken(Exception):
    """Carries a connection's failure past aiohttp's retry."""


FAILURES = (_Broken, aiohttp.ClientError, OSError)


def was_sent(error: BaseException) -> bool:
    """Whether the server may have got the request that failed so."""
    cause = error.__cause__ if isinstance(error, _Broken) else error
    return not isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError | aiohttp.InvalidURL)


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """On these two errors aiohttp would silently repeat a GET, PUT or DELETE. Only the retry policy may do that."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _Broken(reason(error)) from error


class Client:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session
        # aiohttp's `trust_env` would also send the logins in ~/.netrc.
        self._proxies = getproxies()

    async def send(
        self,
        request: Request,
        on_connected: Callable[[], None] | None = None,
        on_heard: Callable[[], None] | None = None,
    ) -> dict[str, Any]:
        """`on_connected` is called when there is a connection, and the request is about to leave on it.

        `on_heard` is called for the response's head, and for each piece of its body.
        """
        connected, heard = _on_connected.set(on_connected), _on_heard.set(on_heard)
        try:
            with checking_input(NAME):
                return await self._follow(request, _result)
        finally:
            _on_connected.reset(connected)
            _on_heard.reset(heard)

    async def download(self, url: str) -> tuple[bytes, str]:
        """The body and the content type of a GET, after redirects. A status of 400 or more is an error."""
        with checking_input(NAME):
            request = Request(method="GET", url=url, follow_redirects=True, raise_for_status=True)
            return await self._follow(request, _content)

    async def _follow(
        self, request: Request, read: Callable[[Hop, aiohttp.ClientResponse, Request], Awaitable[_T]]
    ) -> _T:
        hop = first_hop(request)
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                async with self.session.request(
                    hop.method,
                    hop.url,
                    headers=hop.headers,
                    data=None if hop.body is None else hop.body.content,
                    proxy=self.proxy_for(hop.url, request.proxy),
                    ssl=not request.skip_cert_verify,
                    allow_redirects=False,
                ) as response:
                    location = response.headers.get("Location")
                    if not (request.follow_redirects and location and response.status in REDIRECT_STATUSES):
                        _check_status(hop, response, request)
                        return await read(hop, response, request)
                    hop = next_hop(hop, response.status, location)
            except aiohttp.InvalidURL:
                raise ValueError(f"{hop} has a host, in 'url' or 'proxy', that cannot be read") from None
            except FAILURES as error:
                message, detail = f"{hop} failed: {reason(error)}", {"sent": was_sent(error)}
                raise WorkflowError(message, "ConnectionError", error_detail=detail) from None
        raise PermanentError(f"gave up after {_MAX_REDIRECTS} redirects, before {hop}", "TooManyRedirects")

    def proxy_for(self, url: URL, stated: str | None) -> URL | None:
        if stated:
            return checked_url(_with_scheme(stated), "'proxy'")
        host = url.raw_host or ""
        proxy = os.environ.get(_PROXY_SETTING) or self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or addresses.is_listed(_BYPASS_SETTING, host, url.port):
            return None
        if any(map(proxy_bypass, (f"{host}:{url.port}", host))):
            return None
        return read_url(_with_scheme(proxy), "the proxy in the node's environment")


def _with_scheme(proxy: str) -> str:
    return proxy if "://" in proxy else f"http://{proxy}"


def open_client() -> AbstractAsyncContextManager[Client]:
    return opened_client(_MAX_CONNECTIONS)


@asynccontextmanager
async def opened_client(most_connections: int, *middlewares: aiohttp.ClientMiddlewareType) -> AsyncIterator[Client]:
    """Give `most_connections` 0, which is no limit, for streams: a call could wait for ever for one to end."""
    resolver = GuardedResolver(aiohttp.ThreadedResolver())
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=most_connections, keepalive_timeout=_KEEPALIVE_SEC, resolver=resolver),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),  # None at all: the attempt's own timeout cancels the call.
        middlewares=(_send_once, *middlewares),
        request_class=_AnnouncedRequest,
        response_class=_BoundedResponse,
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
    ) as session:
        yield Client(session)


def _check_status(hop: Hop, response: aiohttp.ClientResponse, request: Request) -> None:
    status = response.status
    if request.raise_for_status and status >= 400:
        message = f"{hop} was answered with {status} {response.reason or ''}".rstrip()
        raise WorkflowError(message, "HTTPStatusError", error_detail=status_detail(status, response.headers))


async def _content(_hop: Hop, response: aiohttp.ClientResponse, _request: Request) -> tuple[bytes, str]:
    return await response.read(), response.content_type


async def _result(hop: Hop, response: aiohttp.ClientResponse, request: Request) -> dict[str, Any]:
    status = response.status
    is_success = 200 <= status < 300
    headers = {name.lower(): ", ".join(response.headers.getall(name)) for name in response.headers}
    result = {"status_code": status, "is_success": is_success, "headers": headers}
    if not request.output_json:
        return result | {"text": await response.text(errors="replace")}
    body = await response.read()
    try:
        return result | {"json": json.loads(body)}
    except (ValueError, RecursionError) as error:
        if is_success and body.strip():
            raise WorkflowError(f"the response to {hop} is not JSON: {error}", "ValueError") from None
        return result | {"json": None}


def reason(error: BaseException) -> str:
    """Most of aiohttp's own messages can quote the whole URL."""
    match error:
        case _Broken() | aiohttp.ClientConnectorError():
            return str(error)
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered with {error.status}"
        case aiohttp.ClientResponseError():
            return "the response is not valid HTTP"
        case aiohttp.ClientPayloadError():
            return "the response's body was cut short or could not be decompressed"
        case OSError(errno=int(number)):
            return os.strerror(number)
        case _:
            return "the connection was lost before a response came"
