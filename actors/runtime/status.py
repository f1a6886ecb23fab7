"""Where a run stands, for whoever asks."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from msgspec import Struct, convert

from callboard.actors.behaviours.calls import RunChild
from callboard.actors.behaviours.interpreter.frame import Frame
from callboard.actors.behaviours.interpreter.stored import (
    CallState,
    MachineState,
    MainState,
    RulesState,
    StoredFrame,
    WaitState,
)
from callboard.actors.behaviours.mailbox import Interest
from callboard.actors.behaviours.run import Run
from callboard.actors.behaviours.timers import Timer
from callboard.actors.runtime.records import Row, RunState
from callboard.actors.runtime.slot import Slot
from callboard.spec import codec
from callboard.spec.moments import as_datetime
from callboard.spec.program import StateMachine, Task

_WAITS_LISTED = 20
_WAITS_SEARCHED = 10_000
"""For those that ask something of a person. It bounds what a wide fan-out adds to each checkpoint."""
_EVENTS_LISTED = 1000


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


class RunStatus(codec.Packed):
    id: str
    state: RunState
    workflow: str | None = None
    version: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    reason: str | None = None
    """Why it is parked, or did not complete."""
    failed_at: str | None = None
    machine_state: str | None = None
    waiting: list[Wait] = []
    """If there are many: the first few, and those that ask something of a person."""
    kept_event_count: int = 0
    is_upgrading: bool = False
    """It will move to another version when it next comes to rest."""
    upgrade_refusal: str | None = None
    """Why it did not fit the version that it was last asked to move to."""
    # Only on request.
    variables: dict[str, Any] | None = None
    facts: dict[Any, Any] | None = None
    kept_events: list[dict[str, Any]] | None = None


class RunSummary(Struct, frozen=True):
    id: str
    state: RunState
    workflow: str | None
    version: str | None
    started_at: datetime | None
    ended_at: datetime | None
    machine_state: str | None
    waiting_since: datetime | None

    @classmethod
    def of(cls, row: Row) -> "RunSummary":
        assert row.state is not None
        about = row.about
        times = (about and about.started_at_us, about and about.ended_at_us, row.waiting_since_us)
        started_at, ended_at, waiting_since = (as_datetime(time_us) if time_us else None for time_us in times)
        workflow, version = (about.workflow, about.version) if about else (None, None)
        return cls(row.id, row.state, workflow, version, started_at, ended_at, row.machine_state, waiting_since)


def load_status(payload: bytes) -> RunStatus:
    return convert(codec.decode(payload), RunStatus)


def state_of(slot: Slot) -> RunState | None:
    if slot.parked is not None or slot.broken is not None:
        return "parked"
    if slot.outcome is not None:
        return slot.outcome.state
    return "running" if slot.exists else None


def row_of(slot: Slot) -> Row:
    if slot.run is None:
        machine_state = _machine_state(main_frames(slot.actor.run)) if slot.actor and slot.actor.run else None
        return Row(slot.id, slot.serial, state_of(slot), slot.about, machine_state)
    waits = list(_waiting_frames(slot.run))
    since_us = min((frame.since_us for frame in waits), default=None)
    asks = tuple(sorted({asked["kind"] for frame in waits if (asked := frame.asks())}))
    if slot.run.script is not None and (waiting := slot.run.script.waiting()) is not None:
        since_us = waiting[2]
    return Row(slot.id, slot.serial, "running", slot.about, _machine_state(main_frames(slot.run)), since_us, asks)


def status_of(slot: Slot, *, with_variables: bool = False) -> RunStatus:
    summary = RunSummary.of(row_of(slot))
    status = RunStatus(slot.id, summary.state, summary.workflow, summary.version, summary.started_at, summary.ended_at)
    status.reason = slot.parked or slot.broken
    if status.reason is None and slot.outcome is not None and (failure := slot.outcome.failure) is not None:
        status.reason = str(failure)
        status.failed_at = f"{failure.origin.task} at {failure.origin.position}" if failure.origin else None
    status.kept_event_count = len(slot.kept)
    run = None if slot.actor is None else slot.actor.run
    if run is None:
        return status
    frames = main_frames(run)
    status.machine_state = _machine_state(frames)
    status.kept_event_count += len(run.core.mailbox)
    if run.interpreter is not None:
        status.is_upgrading = run.interpreter.upgrade is not None
        status.upgrade_refusal = run.interpreter.upgrade_refusal
    if status.state == "running":
        status.waiting = [wait for frame in _waiting_frames(run) if (wait := _wait_of(frame)) is not None]
        if run.script is not None and (waiting := run.script.waiting()) is not None:
            status.waiting = [_wait(*waiting)]
    if with_variables:
        states = [frame.state for frame in frames]
        status.variables = next((state.context for state in states if isinstance(state, MainState)), run.own_state())
        status.facts = next((state.facts for state in states if isinstance(state, RulesState)), None)
        status.kept_events = [letter.event.as_mapping() for letter in run.core.mailbox.letters()[:_EVENTS_LISTED]]
    return status


def _wait_of(frame: Frame[Any, Any]) -> Wait | None:
    if (what := frame.waits_for()) is None:
        return None
    wait = _wait(frame.task, what, frame.since_us, *frame.timers())
    if (asks := frame.asks()) is not None:
        wait.asks, wait.topic, wait.event_types = asks, asks["topic"], [asks["event_type"]]
        return wait
    match frame.state, frame.task:
        case MachineState(topic=topic, state=state), StateMachine(states=states):
            wait.topic = topic
            wait.event_types = [name for name in states[state].by_event_type if not name.startswith("sys.timer")]
        case WaitState(interest=Interest() as interest) | RulesState(interest=Interest() as interest), _:
            wait.topic, wait.event_types = interest.topic, list(filter(None, [interest.event_type]))
        case CallState(operation=operation), _:
            if (call := frame.run.calls.get(operation)) is not None and isinstance(call.work, RunChild):
                wait.child = frame.run.calls.child_id_of(call)
    return wait


def _wait(task: Task, what: str, since_us: int, *timers: Timer | None) -> Wait:
    due_us = min((timer.due_us for timer in timers if timer is not None), default=None)
    return Wait(
        task.label, str(task.position), what, as_datetime(since_us), None if due_us is None else as_datetime(due_us)
    )


def main_frames(run: Run) -> list[Frame[Any, Any]] | list[StoredFrame]:
    """Of a failed run, those that a retry would bring back."""
    interpreter = run.interpreter
    if interpreter is None:
        return []
    remains = interpreter.trail.remains.fibers
    return interpreter.main.frames or (remains[0].frames if remains else [])


def _machine_state(frames: list[Frame[Any, Any]] | list[StoredFrame]) -> str | None:
    return next((frame.state.state for frame in frames if isinstance(frame.state, MachineState)), None)


def _waiting_frames(run: Run) -> Iterator[Frame[Any, Any]]:
    if run.interpreter is None:
        return iter(())
    tops = (fiber.frames[-1] for _, fiber in run.interpreter.main.family() if not fiber.is_ready)
    waits = islice((frame for frame in tops if not frame.branches()), _WAITS_SEARCHED)
    return (frame for number, frame in enumerate(waits) if number < _WAITS_LISTED or frame.asks())
