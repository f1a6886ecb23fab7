"""Lets the OpenAI and MCP libraries, which call httpx2, use the node's guarded pools and its proxy settings."""

from collections.abc import AsyncIterator

import aiohttp
import httpx2

from callboard.activities.http.client import FAILURES, Client, reason, was_sent
from callboard.activities.http.hops import checked_url
from callboard.spec.errors import PermanentError
from callboard.spec.limits import VALUE_SIZE

# aiohttp frames and decompresses bodies itself.
_ABOUT_THE_WIRE = frozenset(
    {"accept-encoding", "connection", "content-encoding", "content-length", "transfer-encoding"}
)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, is_endless = 0, self._response.content_type == "text/event-stream"
        try:
            async for chunk in self._response.content.iter_any():
                size += len(chunk)
                if size > VALUE_SIZE.value and not is_endless:
                    raise PermanentError(VALUE_SIZE.exceeded_by("the response"), "ValueError")
                yield chunk
        except FAILURES as error:
            raise httpx2.ReadError(reason(error)) from None

    async def aclose(self) -> None:
        self._response.release()


class Bridge(httpx2.AsyncBaseTransport):
    """Raises httpx2.ConnectError only if the request cannot have reached the server."""

    def __init__(self, client: Client, proxy: str | None, *, skip_cert_verify: bool) -> None:
        self._client = client
        self._proxy = proxy
        self._verifies = not skip_cert_verify

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = checked_url(str(request.url), "the URL").with_user(None)
        try:
            response = await self._client.session.request(
                request.method,
                url,
                headers=[line for line in request.headers.multi_items() if line[0] not in _ABOUT_THE_WIRE],
                data=await request.aread() or None,
                proxy=self._client.proxy_for(url, self._proxy),
                ssl=self._verifies,
                allow_redirects=False,
            )
        except FAILURES as error:
            raise (httpx2.ReadError if was_sent(error) else httpx2.ConnectError)(reason(error)) from None
        headers = [line for line in response.raw_headers if line[0].decode("latin-1").lower() not in _ABOUT_THE_WIRE]
        return httpx2.Response(response.status, headers=headers, stream=_Body(response))
