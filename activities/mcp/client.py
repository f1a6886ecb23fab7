"""Talks to MCP servers through the official SDK. Each call has a session of its own, on pooled connections."""

import hashlib
import json
import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.types import Tool

from callboard.activities.http.client import Client, opened_client
from callboard.activities.http.hops import plain_hop
from callboard.activities.http.httpx_bridge import Bridge
from callboard.activities.http.relay import relaying
from callboard.activities.mcp.inputs import ToolCall, ToolListing
from callboard.spec.errors import WorkflowError
from callboard.spec.limits import VALUE_SIZE
from callboard.spec.program.activities import ActivityContext
from callboard.spec.values.json_form import json_form

_MOST_PAGES = 10_000

# The SDK logs what a server sent, with a traceback and unmasked. The activity's error says it instead.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)


async def call_tool(call: ToolCall, context: ActivityContext) -> dict[str, Any]:
    async with relaying(call, context) as relay, _session(call, context) as session:

        async def relay_progress(progress: float, total: float | None, message: str | None) -> None:
            relay.post({"progress": progress, "total": total, "message": message})

        if call.only_if_repeatable:
            await _check_repeatable(session, call.tool_name)
        result = await session.call_tool(call.tool_name, json_form(call.arguments), progress_callback=relay_progress)
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


async def _check_repeatable(session: mcp.Client, name: str) -> None:
    tool = (await _tools_of(session)).get(name)
    if not (tool and tool.annotations and (tool.annotations.idempotent_hint or tool.annotations.read_only_hint)):
        message = (
            f"a call of the tool {name!r} was cut off, and may or may not have taken effect. "
            "It is not made again, as the tool does not say that it is idempotent or read-only"
        )
        raise WorkflowError(message, "TimeoutError", error_detail={"interrupted": True})


async def _tools_of(session: mcp.Client) -> dict[str, Tool]:
    found: dict[str, Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await session.list_tools(cursor=cursor)
        found |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return found
    raise RuntimeError(f"its list of tools has not ended after {_MOST_PAGES:,} pages")


async def list_tools(listing: ToolListing, context: ActivityContext) -> dict[str, Any]:
    async with _session(listing, context) as session:
        found = await _tools_of(session)
        about = session.server_info
        server = {
            "name": about and about.name,
            "version": about and about.version,
            "protocol_version": session.protocol_version,
        }
    tools = [_described(found[name]) for name in sorted(found) if listing.include is None or name in listing.include]
    return {"server": server, "tools": tools, "hash": _digest([[tool["name"], tool["hash"]] for tool in tools])}


def _described(tool: Tool) -> dict[str, Any]:
    contract = {
        "name": tool.name,
        "description": tool.description,
        "input_schema": tool.input_schema,
        "output_schema": tool.output_schema,
    }
    annotations = tool.annotations and tool.annotations.model_dump(mode="json", by_alias=True, exclude_none=True)
    return contract | {"title": tool.title, "annotations": annotations, "hash": _digest(contract)}


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _open_pool() -> AbstractAsyncContextManager[Client]:
    return opened_client(0)


@asynccontextmanager
async def _session(given: ToolCall | ToolListing, context: ActivityContext) -> AsyncIterator[mcp.Client]:
    hop = plain_hop("POST", given.endpoint, "'endpoint'", await given.all_headers(context, given.encrypted_auth_token))
    bridge = Bridge(await context.shared(_open_pool), None, skip_cert_verify=given.skip_cert_verify)
    statuses: list[int] = []

    async def note_status(response: httpx2.Response) -> None:
        """The SDK's error is the same for a refused login as for a crash."""
        if response.request.method == "POST":
            statuses[:] = [response.status_code]

    http = httpx2.AsyncClient(
        transport=bridge,
        headers=httpx2.Headers(list(hop.headers.items()), encoding="utf-8"),
        trust_env=False,
        event_hooks={"response": [note_status]},
    )
    transport = streamable_http_client(str(hop.url), http_client=http, max_sse_event_size=VALUE_SIZE.value)
    try:
        async with http, mcp.Client(transport, cache=None, validate_tool_results=False) as session:
            yield session
    except Exception as error:
        status = f" (HTTP {statuses[0]})" if statuses and statuses[0] >= 300 else ""
        raise _failure(error, f"the MCP call to {hop.url.with_query(None)} failed{status}") from None


def _failure(error: Exception, subject: str) -> WorkflowError:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, WorkflowError):
        return error
    if isinstance(error, httpx2.TransportError | ConnectionClosedError):
        return WorkflowError(f"{subject}: {error}", "ConnectionError")
    detail = {"code": error.code, "data": error.data} if isinstance(error, MCPError) else None
    return WorkflowError(f"{subject}: {error}", "MCPError", error_detail=detail)
