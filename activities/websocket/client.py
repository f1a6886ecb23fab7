"""Reads a WebSocket with aiohttp, and tells a clean end from a broken one."""

import json
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from callboard.activities.http.client import FAILURES, Client, opened_client, reason
from callboard.activities.http.hops import REDIRECT_STATUSES, plain_hop
from callboard.activities.http.relay import Relay, relaying
from callboard.activities.websocket.inputs import Subscription
from callboard.spec.errors import WorkflowError
from callboard.spec.limits import VALUE_SIZE
from callboard.spec.program.activities import ActivityContext
from callboard.spec.values.json_form import json_form

_PING_SEC = 30
_NO_CODE = 0
_CLEAN_ENDS = (_NO_CODE, WSCloseCode.OK, WSCloseCode.GOING_AWAY)


class _Ended(Exception):
    """The connection did not open or end as it should."""


async def _stay(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """`ws_connect` has no switch for redirects, and would take the task's headers to any host."""
    response = await send(request)
    if response.status in REDIRECT_STATUSES:
        response.close()
        raise _Ended(f"the server answered with a redirect ({response.status}), which is not followed")
    return response


def _open_client() -> AbstractAsyncContextManager[Client]:
    return opened_client(0, _stay)


async def listen(subscription: Subscription, context: ActivityContext) -> None:
    url = "http" + subscription.url.strip()[len("ws") :]
    hop = plain_hop("GET", url, "'url'", await subscription.all_headers(context))
    client = await context.shared(_open_client)
    try:
        async with (
            relaying(subscription, context) as relay,
            client.session.ws_connect(
                hop.url,
                headers=hop.headers,
                protocols=subscription.subprotocols,
                proxy=client.proxy_for(hop.url, None),
                ssl=not subscription.skip_cert_verify,
                heartbeat=_PING_SEC,
                max_msg_size=VALUE_SIZE.value,
            ) as socket,
        ):
            for message in subscription.init_messages:
                await socket.send_str(message if isinstance(message, str) else json.dumps(json_form(message)))
            await _relay_frames(socket, relay, subscription.parse_json)
            return
    except aiohttp.WSServerHandshakeError as error:
        problem = f"the server did not accept it ({error.status}: {error.message})"
    except _Ended as error:
        problem = str(error)
    except FAILURES as error:
        problem = reason(error)
    raise WorkflowError(
        f"the WebSocket to {hop.url.raw_authority}{hop.url.raw_path} failed: {problem}", "ConnectionError"
    )


async def _relay_frames(socket: aiohttp.ClientWebSocketResponse, relay: Relay, parse_json: bool) -> None:
    while (frame := await socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
        relay.post(_value_of(frame.data, parse_json), len(frame.data))
        await relay.room()
    if frame.type is WSMsgType.ERROR:
        raise _Ended(str(frame.data) or "the server stopped answering")
    if frame.type is not WSMsgType.CLOSE:
        raise _Ended("the connection was lost")
    if frame.data not in _CLEAN_ENDS:
        raise _Ended(f"the server closed it with the code {frame.data} {frame.extra or ''}".rstrip())


def _value_of(content: str | bytes, parse_json: bool) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(content, bytes):
            content = content.decode()
        if parse_json:
            return json.loads(content)
    return content
