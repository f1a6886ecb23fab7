"""Incoming webhooks. A signature stands in for the token."""

from functools import partial

from aiohttp import web

from callboard.client.board import Board
from callboard.spec.limits import HOOK_SIZE
from callboard.web.api.declaring import Routes, check_size, read_body
from callboard.web.roles import needs

route = Routes("events")


@route("POST /hooks/{name}", takes={"application/json": {"schema": {}}})
@needs("nobody")
async def receive_webhook(board: Board, request: web.Request, name: str) -> web.Response:
    """Take a signed delivery for the triggers with that webhook. 401 unless its signature is right and recent."""
    check_size(request.content_length, HOOK_SIZE)
    delivery = await board.hooks.receive(name, request.headers, partial(read_body, request, HOOK_SIZE))
    # Slack would show any other text to the person who used a command.
    return web.Response(text=delivery.challenge or "", headers={"Callboard-Event-Id": ascii(delivery.id[:200])[1:-1]})
