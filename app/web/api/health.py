"""The routes that need no token."""

import asyncio
from contextlib import suppress

from aiohttp import web
from msgspec import Struct

from callboard.actors.runtime.store_format import read_store_format
from callboard.client import Board
from callboard.spec.errors import CallboardError
from callboard.web.api.declaring import Routes
from callboard.web.keys import NODE
from callboard.web.replies import reply

route = Routes("health")

_STORE_PATIENCE_SEC = 2


class Health(Struct):
    status: str


@route("GET /health")
async def get_health() -> Health:
    """Whether the process is alive."""
    return Health("ok")


@route("GET /health/ready", gives=Health, sets_own_deadline=True)
async def get_readiness(board: Board, request: web.Request) -> web.Response:
    """Whether the node is serving and its store answers; 503 if not."""
    with suppress(TimeoutError, CallboardError):
        async with asyncio.timeout(_STORE_PATIENCE_SEC):
            await read_store_format(board.store)
        if (node := request.app[NODE]).phase == "serving" and not node.failed.done():
            return reply(Health("ready"))
    return reply(Health("unavailable"), 503)
