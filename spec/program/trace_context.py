"""W3C Trace Context, as far as a run's start needs it."""

import re
from typing import Any

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?")


def parse_traceparent(text: object) -> tuple[str, str, bool] | None:
    """The trace's id, the caller's span and whether it is sampled. None if it is malformed, which means absent."""
    parts = _TRACEPARENT.fullmatch(text) if isinstance(text, str) else None
    return parts and (parts[1], parts[2], bool(int(parts[3], 16) & 1))


def traceparent_in(metadata: object) -> object:
    """Of an event: given outright, as a CloudEvent's attribute, or as a header of its message."""
    if not metadata or not isinstance(metadata, dict):  # A workflow may send any value as metadata.
        return None
    message = metadata.get("nats") or metadata.get("kafka") or metadata.get("rabbit")
    headers = message.get("headers") if isinstance(message, dict) else None
    for holder in (metadata, metadata.get("cloudevent"), headers):
        if isinstance(holder, dict) and (found := holder.get("traceparent") or holder.get("Traceparent")):
            return found
    return None


def joined_trace(traceparent: object) -> tuple[str, dict[str, Any]] | None:
    """For a run that this caller starts: its trace id, and entries for its `__sys_info__`."""
    if (parent := parse_traceparent(traceparent)) is None:
        return None
    return parent[0], {"enable_otel_trace": parent[2], "traceparent": traceparent}
