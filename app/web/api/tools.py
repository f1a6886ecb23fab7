"""The Model Context Protocol's endpoint."""

from aiohttp import web

from callboard.activities.common.declaring import needing_extra
from callboard.client.board import Board
from callboard.spec.errors import WorkflowError
from callboard.web.api.declaring import Object, Routes, read_body
from callboard.web.replies import Rejected
from callboard.web.roles import needs

route = Routes("tools")


@route("POST /mcp", takes={"application/json": {"schema": {"type": "object"}}}, gives=Object, sets_own_deadline=True)
@needs("sender")
async def serve_mcp(board: Board, request: web.Request) -> web.Response:
    """List and call the workflows that have `header.metadata.tool`, by MCP's streamable HTTP."""
    try:
        await needing_extra("mcp", "callboard.web.api.mcp_server")
    except WorkflowError as missing:
        raise Rejected(501, missing.error_message) from None
    from callboard.web.api.mcp_server import respond

    return await respond(board, request, await read_body(request))
