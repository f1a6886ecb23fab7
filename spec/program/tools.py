"""A workflow that is offered to models as a tool."""

import re
from typing import Any, Literal

from msgspec import Struct

SideEffects = Literal["none", "read", "write", "external"]


def as_tool_name(text: str) -> str:
    """Only what the Model Context Protocol allows."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text)[:128]


class Tool(Struct, frozen=True, kw_only=True):
    name: str | None
    """None leaves it to the workflow's."""
    title: str | None
    description: str | None
    side_effects: SideEffects | None
    is_async: bool
    timeout_sec: float
    input_schema: dict[str, Any] | None
    """None leaves it to the workflow's input."""
