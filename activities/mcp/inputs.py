"""The inputs of `mcp.call_tool` and `mcp.list_tools`."""

from typing import Any

from callboard.activities.http.headers import OverHttp
from callboard.activities.http.relay import Relayed


class ToolCall(Relayed, frozen=True, kw_only=True):
    """Calls a tool of an MCP server, and relays its progress. Gives `stopped: true` and the tool's `result`."""

    endpoint: str
    tool_name: str
    arguments: dict[str, Any] = {}
    only_if_repeatable: bool = False
    encrypted_auth_token: Any = None


class ToolListing(OverHttp, frozen=True, kw_only=True):
    """Lists the tools of an MCP server. Gives `server`, `tools`, and a `hash` that changes when they do."""

    endpoint: str
    include: list[str] | None = None
    encrypted_auth_token: Any = None
