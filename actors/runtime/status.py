"""Where a run stands, for whoever asks."""

from datetime import datetime
from itertools import islice
from typing import Literal

from msgspec import Struct

from callboard.actors.behaviours.interpreter.stored import MachineState
from callboard.actors.behaviours.messages import as_datetime
from callboard.actors.behaviours.run import Run
from callboard.actors.runtime.slot import Slot

RunState = Literal["running", "parked", "completed", "failed", "cancelled", "terminated"]

_WAITS_LISTED = 20


class Wait(Struct, frozen=True):
    task: str
    position: str
    waits_for: str
    since: datetime


class RunStatus(Struct, frozen=True, kw_only=True):
    id: str
    state: RunState
    workflow: str | None
    version: str | None
    started_at: datetime | None
    ended_at: datetime | None
    reason: str | None = None
    """Why it is parked, or did not complete."""
    machine_state: str | None = None
    waiting: list[Wait] = []
    """The first few, if there are many."""


def status_of(slot: Slot) -> RunStatus:
    about, run = slot.about, slot.run
    state: RunState = "running"
    reason = slot.parked or slot.broken
    if reason is not None:
        state = "parked"
    elif slot.outcome is not None:
        state = slot.outcome.state
        if (failure := slot.outcome.failure) is not None:
            reason = f"{failure.error_type}: {failure.message}"
    return RunStatus(
        id=slot.id,
        state=state,
        workflow=None if about is None else about.workflow,
        version=None if about is None else about.version,
        started_at=None if about is None else as_datetime(about.started_at_us),
        ended_at=None if about is None or about.ended_at_us is None else as_datetime(about.ended_at_us),
        reason=reason,
        machine_state=None if run is None else _machine_state(run),
        waiting=[] if run is None else _waits(run),
    )


def _machine_state(run: Run) -> str | None:
    return next(
        (frame.state.state for frame in run.interpreter.main.frames if isinstance(frame.state, MachineState)), None
    )


def _waits(run: Run) -> list[Wait]:
    tops = (fiber.frames[-1] for _, fiber in run.interpreter.fibers() if not fiber.is_ready)
    waits = (
        Wait(frame.task.label, str(frame.task.position), what, as_datetime(frame.since_us))
        for frame in tops
        if (what := frame.waits_for()) is not None
    )
    return list(islice(waits, _WAITS_LISTED))
