"""Triggers as compiled: which events a workflow takes, and what it does with them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from callboard.spec.errors import Position
from callboard.spec.program.tree import Value

DEFAULT_HOLD_SEC = 60.0
WEBHOOK_TOPIC = "_webhooks"
"""Carries the engine's own news of runs and documents."""


class StartLimit(Struct, frozen=True, kw_only=True):
    key: Value | None
    running: int | None
    per_sec: float | None


class Trigger(Struct, frozen=True, kw_only=True):
    position: Position
    stream: str | None
    """None for Callboard's own event subjects."""
    subject: str
    """Within `stream`; it may have wildcards."""
    start_from: Literal["new", "all"] | int | datetime
    topic: str
    """The topic that it listens to or, on a stream, gives its events."""
    event_type: str | None
    """Likewise. None is any type or, on a stream, the message's own."""
    condition: Value | None
    action: Literal["start", "deliver", "start_or_deliver"]
    workflow_id: Value | None
    id_prefix: str
    """Every id that `workflow_id` gives begins with this."""
    input: Value | None
    hold_sec: float
    limit: StartLimit | None
    labels: Value | None = None
    params: tuple[tuple[str, int], ...] = ()
    """The named parts of its subject, each with its place among the tokens. In `subject` they are `*`."""
