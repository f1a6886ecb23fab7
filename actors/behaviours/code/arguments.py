"""Checks what workflow code passes to `ctx`. A mistake is the code's own TypeError or ValueError."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from callboard.actors.behaviours.messages import printable
from callboard.spec.limits import RUN_ID_LENGTH
from callboard.spec.program.code import CALL_PLAN, CallPlan, WorkflowRef, workflow_of
from callboard.spec.values.durations import parse_duration

Duration = float | timedelta


def seconds_of(duration: Duration | None) -> float | None:
    """A wait that was computed from a moment already past is over at once."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if duration is None:
        return None
    return parse_duration(max(duration, 0) if isinstance(duration, int | float) else duration)


def checked_text(what: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError(f"{what} must be text and not empty, not {value!r}")
    return value if value.isascii() else printable(value)


def checked_run_id(value: object) -> str:
    if len(run_id := checked_text("a run's id", value)) > RUN_ID_LENGTH.value:
        raise ValueError(RUN_ID_LENGTH.exceeded_by("the run's id"))
    return run_id


def plan_of(activity: object) -> CallPlan:
    plan: Callable[[], CallPlan] | None = getattr(activity, CALL_PLAN, None)
    if plan is None:
        raise TypeError(f"{activity!r} is not an activity; mark it with @activity, or use activity.named(...)")
    return plan()


def checked_workflow(given: object) -> WorkflowRef[Any]:
    if not isinstance(workflow := workflow_of(given), WorkflowRef):
        raise TypeError(f"{given!r} is not a workflow; mark it with @workflow, or use workflow.named(...)")
    return workflow
