"""Where a run stands, as a client is told."""

from datetime import datetime
from typing import Any

from msgspec import Struct, convert

from callboard.actors.behaviours.description import Wait
from callboard.actors.behaviours.world import FaultKind
from callboard.actors.runtime.protocol.records import About, Row, RunState
from callboard.spec.program.labels import Labels
from callboard.spec.values import codec
from callboard.spec.values.moments import as_datetime


class RunStatus(codec.Packed):
    """Where a run stands: its state, what it waits for, and how it ended if it has."""

    id: str
    state: RunState
    workflow: str | None = None
    version: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    reason: str | None = None
    """Why it is queued or parked, or did not complete, or what holds back one of its calls."""
    queue: str | None = None
    """The id of the queue in which it or one of its calls waits."""
    priority: int | None = None
    """In that queue."""
    failed_at: str | None = None
    machine_state: str | None = None
    in_state_since: datetime | None = None
    labels: Labels = {}
    waiting: list[Wait] = []
    """If there are many: the first few, and those that ask something of a person."""
    kept_event_count: int = 0
    is_upgrading: bool = False
    """It will move to another version when it next comes to rest."""
    upgrade_refusal: str | None = None
    """Why it did not fit the version that it was last asked to move to."""
    parked_for: FaultKind | None = None
    """Whether it is parked for `missing_code`, `changed_code` or some `other` fault."""
    warning: str | None = None
    """That its mailbox is filling up, that some node's code does not fit it, or that it waits for a parked run."""
    children: list[str] = []
    """The first few of those whose results it waits for."""
    parked_children: dict[str, str] = {}
    """Those of them that are parked, and of their descendants, each with its reason. The client finds these out."""
    is_cancelling: bool = False
    """It is running because it cleans up after a cancel."""
    # Only on request.
    variables: dict[str, Any] | None = None
    facts: dict[Any, Any] | None = None
    kept_events: list[dict[str, Any]] | None = None


class RunSummary(Struct, frozen=True):
    """A run as a list shows it."""

    id: str
    state: RunState
    workflow: str | None
    version: str | None
    started_at: datetime | None
    ended_at: datetime | None
    machine_state: str | None
    waiting_since: datetime | None
    in_state_since: datetime | None = None
    """When its state machine came to that state from another."""
    namespace: str | None = None
    labels: Labels = {}
    is_failing: bool = False
    """Whether it has a call that has failed twice in a row, and is still being tried."""
    is_cancelling: bool = False

    @classmethod
    def of(cls, row: Row) -> "RunSummary":
        assert row.state is not None
        about = row.about or About(None, None, 0)
        times = (about.started_at_us, about.ended_at_us, row.waiting_since_us, row.in_state_since_us)
        started_at, ended_at, waiting_since, in_state_since = (as_datetime(each) if each else None for each in times)
        return cls(
            row.id,
            row.state,
            about.workflow,
            about.version,
            started_at,
            ended_at,
            row.machine_state,
            waiting_since,
            in_state_since,
            about.namespace or None,
            about.labels.copy(),
            row.is_failing,
            row.is_cancelling,
        )


def load_status(payload: bytes) -> RunStatus:
    return convert(codec.decode(payload), RunStatus)
