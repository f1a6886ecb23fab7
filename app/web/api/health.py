"""The routes that need no token."""

import asyncio
from contextlib import suppress
from typing import Literal

from aiohttp import web
from msgspec import Struct

from callboard.client.board import Board
from callboard.spec.errors import CallboardError
from callboard.web.api.declaring import Routes
from callboard.web.keys import NODE
from callboard.web.replies import reply
from callboard.web.roles import needs

route = Routes("health")

_STORE_PATIENCE_SEC = 2


class Health(Struct, omit_defaults=True):
    status: str
    reason: Literal["stopping", "unreachable", "full", "frozen", "stalled"] | None = None
    """Only a word, since this needs no token. The node's log has the cause."""


@route("GET /health")
@needs("nobody")
async def get_health() -> Health:
    """Whether the process is alive."""
    return Health("ok")


@route("GET /health/ready", gives=Health, sets_own_deadline=True)
@needs("nobody")
async def get_readiness(board: Board, request: web.Request) -> web.Response:
    """Whether the node is serving, and its store answers and takes new work; 503 if not."""
    node = request.app[NODE]
    if node.phase != "serving" or node.failed.done():
        return reply(Health("unavailable", "stopping"), 503)
    if (trouble := node.trouble) is not None:
        return reply(Health("unavailable", trouble.kind), 503)
    with suppress(TimeoutError, CallboardError):
        async with asyncio.timeout(_STORE_PATIENCE_SEC):
            await board.cluster.ping_store()
        return reply(Health("ready"))
    return reply(Health("unavailable", "unreachable"), 503)
