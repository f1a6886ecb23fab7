"""What a run says of itself when it is asked."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from callboard.actors.behaviours.messages import Address, Lineage
from callboard.actors.behaviours.timers import Timer
from callboard.spec.program.tree import Task
from callboard.spec.values import codec
from callboard.spec.values.moments import as_datetime

Detail = Literal["summary", "waits", "variables"]
"""Each gives all that the one before it does."""


class Wait(codec.Packed):
    task: str
    position: str
    waits_for: str
    since: datetime
    until: datetime | None = None
    """When its first timer is due."""
    asks: dict[str, Any] | None = None
    """What it wants of a person: its `kind`, its `step_id`, and the `topic` and `event_type` of the answer."""
    topic: str | None = None
    event_types: list[str] = []
    """Those on that topic that it listens for by name."""
    child: str | None = None

    @classmethod
    def of(cls, task: Task, what: str, since_us: int, *timers: Timer | None) -> "Wait":
        due_us = min((timer.due_us for timer in timers if timer is not None), default=None)
        until = None if due_us is None else as_datetime(due_us)
        return cls(task.label, str(task.position), what, as_datetime(since_us), until)


class Description(Struct):
    """It shares the run's own values, so it is good only until the next step."""

    machine_state: str | None = None
    waiting_since_us: int | None = None
    asks: tuple[str, ...] = ()
    """What it waits for from people: `approval`, `form` or `agent`."""
    is_upgrading: bool = False
    upgrade_refusal: str | None = None
    kept_event_count: int = 0
    # With the waits.
    waiting: list[Wait] = []
    # With the variables.
    variables: dict[str, Any] = {}
    facts: dict[Any, Any] | None = None
    kept_events: list[dict[str, Any]] = []


class Identity(Struct, frozen=True):
    incarnation: bytes
    parent: Address | None
    lineage: Lineage | None
