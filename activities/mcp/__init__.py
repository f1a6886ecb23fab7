"""`mcp.call_tool` and `mcp.list_tools`."""
