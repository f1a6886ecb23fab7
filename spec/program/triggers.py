"""Triggers as compiled: which events a workflow takes, and what it does with them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from callboard.spec.errors import Position
from callboard.spec.program.brokers import BrokerSource
from callboard.spec.program.flow_control import Batching
from callboard.spec.program.tree import StartLimit, Value

DEFAULT_HOLD_SEC = 60.0
WEBHOOK_TOPIC = "_webhooks"
"""Carries the engine's own news of runs and documents."""
HOOK_TOPIC_PREFIX = "hooks."
"""Begins the topic of a webhook's events. No NATS subject can carry a topic with a dot, so none can pass for one."""

Scheme = Literal["stripe", "github", "slack", "standard", "hmac"]


class Hook(Struct, frozen=True, kw_only=True):
    """An incoming webhook."""

    name: str
    verify: Scheme
    secret_key: str
    header: str
    id_header: str
    """These two are for `hmac`. The other schemes have headers of their own."""

    @property
    def topic(self) -> str:
        return HOOK_TOPIC_PREFIX + self.name


class Trigger(Struct, frozen=True, kw_only=True):
    position: Position
    stream: str | None
    """None for Callboard's own event subjects. With a `broker`, the name under which that is read as a stream."""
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
    webhook: Hook | None = None
    broker: BrokerSource | None = None
    workflow_limit: StartLimit | None = None
    batch: Batching | None = None
    priority: Value | None = None
    labels: Value | None = None
    params: tuple[tuple[str, int], ...] = ()
    """The named parts of its subject, each with its place among the tokens. In `subject` they are `*`."""
