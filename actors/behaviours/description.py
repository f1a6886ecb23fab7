"""What a run says of itself when it is asked."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from callboard.actors.behaviours.asking import Ask
from callboard.actors.behaviours.calls import Call
from callboard.actors.behaviours.messages import Address, Lineage
from callboard.actors.behaviours.timers import Timer
from callboard.spec.program.activities import ASK
from callboard.spec.program.tree import Task
from callboard.spec.values import codec
from callboard.spec.values.moments import as_datetime

Detail = Literal["summary", "waits", "variables"]
"""Each gives all that the one before it does."""

WAITS_LISTED = 20
"""And as many again of the calls that are being retried."""


class Wait(codec.Packed):
    task: str
    position: str
    waits_for: str
    since: datetime
    until: datetime | None = None
    """When its first timer is due."""
    asks: dict[str, Any] | None = None
    """What it wants of a person: its `kind`, its `question_id`, and the `topic` and `event_type` of the answer."""
    topic: str | None = None
    event_types: list[str] = []
    """Those on that topic that it listens for by name."""
    child: str | None = None
    attempt: int | None = None
    """Of a call that has failed before: the one that is under way, or that comes next."""
    last_error: str | None = None
    next_try: datetime | None = None
    """None while that attempt is under way."""

    @classmethod
    def of(cls, task: Task, what: str, since_us: int, *timers: Timer | None) -> "Wait":
        due_us = min((timer.due_us for timer in timers if timer is not None), default=None)
        until = None if due_us is None else as_datetime(due_us)
        return cls(task.label, str(task.position), what, as_datetime(since_us), until)

    @classmethod
    def of_question(cls, call: Call) -> "Wait":
        """For one that no task waits for by itself."""
        assert isinstance(call.work, Ask)
        until = None if call.timer is None else as_datetime(call.timer.due_us)
        wait = cls(ASK, "", "", as_datetime(call.work.since_us), until)
        wait.add_call(call)
        return wait

    def add_call(self, call: Call) -> None:
        if isinstance(call.work, Ask):
            self.waits_for, self.asks = call.work.in_words, call.work.described()
        if call.attempt > 1:
            self.attempt, self.last_error = call.attempt, call.last_error
            self.next_try = as_datetime(call.timer.due_us) if call.phase == "pausing" and call.timer else None


class Description(Struct):
    """It shares the run's own values, so it is good only until the next step."""

    machine_state: str | None = None
    waiting_since_us: int | None = None
    asks: tuple[str, ...] = ()
    """What it waits for from people: `ask`, `approval`, `form` or `agent`."""
    is_upgrading: bool = False
    upgrade_refusal: str | None = None
    kept_event_count: int = 0
    in_state_since_us: int | None = None
    is_failing: bool = False
    is_cancelling: bool = False
    """It has been cancelled, and is cleaning up."""
    # With the waits.
    waiting: list[Wait] = []
    children: list[str] = []
    """The first few of those whose results it waits for."""
    # With the variables.
    variables: dict[str, Any] = {}
    facts: dict[Any, Any] | None = None
    kept_events: list[dict[str, Any]] = []


class Identity(Struct, frozen=True):
    incarnation: bytes
    parent: Address | None
    lineage: Lineage | None
