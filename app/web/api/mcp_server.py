"""Workflows as tools, on the official MCP server. It needs the extra `mcp`.

No session is kept, so any node can take any call. Each request gets a server of its own, which therefore runs as that
request's caller and ends with it.
"""

import asyncio
import json
import logging
from importlib.metadata import version
from typing import Any

from aiohttp import web
from mcp import types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError

from callboard.client.board import Board
from callboard.client.definitions import OfferedTool
from callboard.client.handle import Run
from callboard.client.results import Pending
from callboard.spec.errors import CallboardError
from callboard.spec.limits import VALUE_SIZE
from callboard.spec.values.answers import flaws_in_answer, with_defaults
from callboard.web.api.declaring import in_time
from callboard.web.api.progress import reply_after_wait
from callboard.web.api.starting import options_of
from callboard.web.keys import WAITS

_RESULT_WAIT_SEC = 30
_GET_RESULT = types.Tool(
    name="callboard.get_result",
    description=f"Waits up to {_RESULT_WAIT_SEC} s for the result of a run that another tool has left running.",
    input_schema={
        "type": "object",
        "properties": {"run_id": {"type": "string"}},
        "required": ["run_id"],
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(read_only_hint=True),
)

logging.getLogger("mcp.server").setLevel(logging.WARNING)  # It would log the start and the end of each request.


async def respond(board: Board, request: web.Request, body: bytes) -> web.Response:
    tools = _Tools(board, request)
    server = Server("callboard", version=version("callboard"), on_list_tools=tools.list, on_call_tool=tools.call)
    manager = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=VALUE_SIZE.value
    )
    headers = [(name.lower(), value) for name, value in request.raw_headers]
    scope = {"type": "http", "method": "POST", "path": request.path, "query_string": b"", "headers": headers}
    incoming: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})
    sent: list[Any] = []

    async def send(message: Any) -> None:
        sent.append(message)

    async with manager.run():
        await manager.handle_request(scope, incoming.get, send)
    head, *parts = sent
    stated = {name.decode(): value.decode() for name, value in head["headers"]}
    return web.Response(status=head["status"], headers=stated, body=b"".join(part.get("body", b"") for part in parts))


class _Tools:
    def __init__(self, board: Board, request: web.Request) -> None:
        self._board = board
        self._request = request

    async def list(self, *_: Any) -> types.ListToolsResult:
        offered = await in_time(self._board.definitions.tools(self._board.namespace))
        listed = [_described(*each) for each in offered.items()]
        return types.ListToolsResult(tools=[*listed, _GET_RESULT] if listed else [])

    async def call(self, _: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        """A failure is a result, so that the model sees it."""
        given = call.arguments or {}
        try:
            offered = (await in_time(self._board.definitions.tools(self._board.namespace))).get(call.name)
            if offered is None and call.name != _GET_RESULT.name:
                raise MCPError(types.INVALID_PARAMS, f"there is no tool {call.name!r}")
            schema = _GET_RESULT.input_schema if offered is None else offered.input_schema
            if (flaws := flaws_in_answer(schema, given)) is not None:
                return _result(f"the arguments do not fit: {flaws}", is_error=True)
            if offered is None:
                run = self._board.run(given["run_id"])
                return await self._end_of(run, run.watch(), _RESULT_WAIT_SEC)
            return await self._start(offered, with_defaults(schema, given) if offered.tool.input_schema else given)
        except CallboardError as error:
            return _result(str(error), is_error=True)

    async def _start(self, offered: OfferedTool, given: dict[str, Any]) -> types.CallToolResult:
        board, options = self._board, options_of(self._request)
        run, started = await in_time(board.launch(offered.publication.ref, offered.input_of(given), options=options))
        (await in_time(started)).check()
        if offered.tool.is_async:
            return _unfinished({"run_id": run.id, "status": "running"})
        return await self._end_of(run, run.watch(), offered.tool.timeout_sec)

    async def _end_of(self, run: Run, ended: Pending, timeout_sec: float) -> types.CallToolResult:
        outcome = await self._request.app[WAITS].for_end(ended, timeout_sec)
        response = await reply_after_wait(self._board, run, outcome)
        assert response.text is not None
        result = json.loads(response.text)
        if response.status == 202:
            return _unfinished(result)
        return _result(result.get("output")) if outcome.failure is None else _result(result, is_error=True)


def _described(name: str, offered: OfferedTool) -> types.Tool:
    tool, effects = offered.tool, offered.tool.side_effects
    hints = types.ToolAnnotations(
        read_only_hint=effects in ("none", "read"), open_world_hint={"none": False, "external": True}.get(effects or "")
    )
    return types.Tool(
        name=name,
        title=tool.title,
        description=tool.description,
        input_schema=offered.input_schema,
        annotations=hints if effects else None,
    )


def _unfinished(standing: dict[str, Any]) -> types.CallToolResult:
    advice = f"The run goes on, so do not call the tool again. Give its run_id to {_GET_RESULT.name}."
    return _result({key: value for key, value in standing.items() if value is not None} | {"note": advice})


def _result(value: Any, *, is_error: bool = False) -> types.CallToolResult:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    structured = value if isinstance(value, dict) else None
    return types.CallToolResult(
        content=[types.TextContent(text=text)], structured_content=structured, is_error=is_error
    )
