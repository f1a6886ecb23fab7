"""What users are shown of schedules."""

from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from callboard.actors.behaviours.schedules.orders import OWNER, Plan
from callboard.actors.behaviours.schedules.schedule import StoredSchedule
from callboard.actors.runtime.protocol.status import RunStatus
from callboard.spec.program.refs import Ref
from callboard.spec.values import codec
from callboard.spec.values.moments import as_datetime

_FIRES_SHOWN = 5
_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


class ScheduledRun(Struct, frozen=True):
    workflow_id: str
    scheduled_at: datetime
    started_at: datetime


class MissedFire(Struct, frozen=True):
    scheduled_at: datetime
    reason: str


class Schedule(Struct, frozen=True, kw_only=True):
    """Of one that is parked, only the id and `problem` are known."""

    schedule_id: str
    namespace: str
    name: str
    wfspec_name: str | None = None
    wfspec_version: str | None = None
    """What it is pinned to."""
    owner: str = OWNER
    spec: dict[str, Any] = {}
    paused: bool = False
    note: str | None = None
    declared: dict[str, str] | None = None
    input_data: Any = None
    next_fire_times: list[datetime] = []
    """Before jitter."""
    recent_runs: list[ScheduledRun] = []
    recent_misses: list[MissedFire] = []
    """Fires that started no run. Both lists have the oldest first."""
    running: str | None = None
    """The last run, while it is going."""
    queued: int = 0
    fire_count: int = 0
    """Also of those that started no run."""
    run_count: int | None = None
    """None for a schedule that was made by release 0.1.0, which kept no such count."""
    problem: str | None = None
    """Why its latest fire could not start, or why it is parked."""

    @property
    def timing(self) -> str:
        """In a few words."""
        spec = self.spec
        if not (every_sec := spec.get("every_sec")):
            words = "; ".join(spec.get("cron") or ())
        else:
            words = next(f"every {every_sec // length}{unit}" for length, unit in _UNITS if every_sec % length == 0)
            if "at" not in spec:
                return words
            words += f" at {spec['at']}"
        return words and f"{words} ({spec['timezone']})"


class Fire(Struct, frozen=True):
    """What has become of a fire that was asked for."""

    fate: Literal["started", "queued", "skipped"]
    run_id: str | None = None
    reason: str | None = None
    """Why it was skipped."""


class Saved(Struct, frozen=True):
    schedule_id: str
    action: str
    """`created`, `replaced` or `kept`."""


class Declared(Struct, frozen=True):
    wfspec_name: str
    workflow_name: str
    key: str
    description: str | None
    spec: dict[str, Any]
    input_data: dict[str, Any]


class Declarations(Struct, frozen=True):
    wfspec_name: str
    version: str
    namespace: str
    schedules: list[Declared]


def workflow_path(ref: Ref) -> str:
    return ref.name if ref.package in (None, ref.name) else f"{ref.package}/{ref.name}"


def parked_view(schedule_id: str, status: RunStatus) -> Schedule:
    namespace, name = schedule_id.split("/")
    problem = f"it is parked: {status.reason}; see `callboard retry '{status.id}'`"
    return Schedule(schedule_id=schedule_id, namespace=namespace, name=name, problem=problem)


def view_of(schedule_id: str, state: StoredSchedule) -> Schedule:
    plan, (namespace, name) = state.plan, schedule_id.split("/")
    assert plan is not None
    return Schedule(
        schedule_id=schedule_id,
        namespace=namespace,
        name=name,
        wfspec_name=workflow_path(plan.ref),
        wfspec_version=plan.ref.version,
        spec=_spec_of(plan) | {"paused": state.paused, "note": state.note},
        paused=state.paused,
        note=state.note,
        declared=plan.declared,
        input_data=codec.decode(plan.input),
        next_fire_times=[as_datetime(tick * 10**6) for tick in _next_ticks(plan, state)],
        recent_runs=[
            ScheduledRun(run.run, as_datetime(run.fire_us), as_datetime(run.at_us)) for run in state.recent_runs
        ],
        recent_misses=[MissedFire(as_datetime(miss.fire_us), miss.reason) for miss in state.recent_misses],
        running=state.running,
        queued=len(state.queue),
        fire_count=state.fire_count,
        run_count=state.run_count,
        problem=state.problem,
    )


def fire_in(state: StoredSchedule | None, fire_us: int) -> Fire:
    if state is None:
        return Fire("skipped", reason="the schedule has been deleted")
    if (started := next((run for run in state.recent_runs if run.fire_us == fire_us), None)) is not None:
        return Fire("started", started.run)
    if fire_us in state.queue or any(run.fire_us == fire_us for run, _ in state.starting.values()):
        return Fire("queued")
    return Fire("skipped", reason=next((miss.reason for miss in state.recent_misses if miss.fire_us == fire_us), None))


def _spec_of(plan: Plan) -> dict[str, Any]:
    timing = plan.timing
    return {
        "cron": list(timing.cron) or None,
        "every_sec": timing.every_sec,
        **({} if timing.at is None else {"at": timing.at}),
        "timezone": timing.timezone,
        "jitter_sec": _whole_if_it_is(plan.jitter_sec),
        "overlap": plan.overlap,
        "catchup_window_sec": _whole_if_it_is(plan.catchup_window_sec),
    }


def _whole_if_it_is(seconds: float | None) -> float | None:
    return int(seconds) if seconds is not None and seconds.is_integer() else seconds


def _next_ticks(plan: Plan, state: StoredSchedule) -> list[int]:
    if state.timer is None:
        return []
    ticks = [state.tick_sec]
    with suppress(ValueError):  # The node may know a time zone that this machine does not.
        ticks += islice(plan.timing.ticks_after(state.tick_sec), _FIRES_SHOWN - 1)
    return ticks
