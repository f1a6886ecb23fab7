"""`mcp.call_tool` and `mcp.list_tools`, over streamable HTTP."""

from typing import Any

from callboard.activities.common.declaring import REPEATABLE, checking_input, declare, needing_extra
from callboard.activities.http.relay import LONG_LIVED
from callboard.activities.mcp.inputs import ToolCall, ToolListing
from callboard.spec.program.activities import ActivityContext, Terms

CALL_TOOL = "mcp.call_tool"
LIST_TOOLS = "mcp.list_tools"

_CALL_TERMS = Terms(LONG_LIVED.policy, unsafe_to_repeat=True, asks_before_repeat=True)
_CLIENT = "callboard.activities.mcp.client"


async def _call_tool(call: ToolCall, context: ActivityContext) -> dict[str, Any]:
    await needing_extra("mcp", _CLIENT)
    from callboard.activities.mcp.client import call_tool

    with checking_input(CALL_TOOL):
        return {"stopped": True, "result": await call_tool(call, context)}


async def _list_tools(listing: ToolListing, context: ActivityContext) -> dict[str, Any]:
    await needing_extra("mcp", _CLIENT)
    from callboard.activities.mcp.client import list_tools

    with checking_input(LIST_TOOLS):
        return await list_tools(listing, context)


ACTIVITIES = (
    declare(CALL_TOOL, ToolCall, lambda _: _CALL_TERMS, _call_tool),
    declare(LIST_TOOLS, ToolListing, lambda _: REPEATABLE, _list_tools),
)
