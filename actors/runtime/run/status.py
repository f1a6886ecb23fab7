"""Where a run stands, for whoever asks."""

from datetime import datetime
from typing import Any, assert_never

from msgspec import Struct, convert, structs

from callboard.actors.behaviours.description import Description, Wait
from callboard.actors.behaviours.messages import Booking
from callboard.actors.behaviours.quotas import in_words
from callboard.actors.behaviours.world import FaultKind
from callboard.actors.runtime.protocol.records import LIVE_STATES, About, Paused, Row, RunState
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Absent, Broken, Ended, Held, Parked, Running
from callboard.spec.limits import UNTAKEN_BYTES, UNTAKEN_EVENTS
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


def state_of(slot: Slot) -> RunState | None:
    match state := slot.state:
        case Running():
            return "running"
        case Ended():
            return state.outcome.state
        case Held():
            return "paused" if type(state.by) is Paused else "queued"
        case Parked() | Broken():
            return "parked"
        case Absent():
            return None
        case _:
            assert_never(state)


def no_such_run(run_id: str) -> str:
    return f"there is no run {run_id!r}"


def in_another_namespace(run_id: str) -> str:
    return f"the id {run_id!r} is in use in another namespace"


def not_running(slot: Slot) -> str:
    if slot.outcome is None:
        return no_such_run(slot.id)
    return f"the run {slot.id!r} has ended ({slot.outcome.state})"


def where_it_stands(slot: Slot) -> str:
    return f"the run {slot.id!r} is {state}" if (state := state_of(slot)) in LIVE_STATES else not_running(slot)


def row_of(slot: Slot) -> Row:
    return _row_of(slot, slot.describe("summary"))


def _row_of(slot: Slot, described: Description | None) -> Row:
    if type(slot.state) is Held and not slot.has_begun:  # Its actor, if it has one, is that of a run that has ended.
        about = slot.about and structs.replace(slot.about, ended_at_us=None)
        return Row(slot.id, slot.serial, state_of(slot), about, None, slot.state.since_us)
    machine_state, entered_us = (described.machine_state, described.in_state_since_us) if described else (None, None)
    if described is None or not slot.is_running:
        since_us = slot.state.since_us if type(slot.state) is Held else None
        return Row(slot.id, slot.serial, state_of(slot), slot.about, machine_state, since_us, (), entered_us)
    since_us, asks = described.waiting_since_us, described.asks
    flags = described.is_failing, described.is_cancelling
    return Row(slot.id, slot.serial, "running", slot.about, machine_state, since_us, asks, entered_us, *flags)


def status_of(slot: Slot, *, with_variables: bool = False) -> RunStatus:
    described = slot.describe("variables" if with_variables else "waits")
    summary = RunSummary.of(_row_of(slot, described))
    status = RunStatus(slot.id, summary.state, summary.workflow, summary.version, summary.started_at, summary.ended_at)
    status.in_state_since, status.labels = summary.in_state_since, summary.labels
    if (parking := slot.parking or slot.fault) is not None:
        status.reason, status.parked_for = parking.reason, parking.kind
    elif slot.outcome is not None and (failure := slot.outcome.failure) is not None:
        status.reason = str(failure)
        status.failed_at = f"{failure.origin.task} at {failure.origin.position}" if failure.origin else None
    status.kept_event_count = len(slot.kept) + len(slot.backlog or ())
    status.warning = "; and ".join(filter(None, (_warning_for(slot), _misfit_warning_for(slot)))) or None
    if type(slot.state) is Held and not slot.has_begun:
        status.kept_event_count -= 1  # Its start or retry.
        if status.state == "queued" and slot.booking is not None:
            note_queue(status, slot.booking, "it")
        return status
    if described is None:
        return status
    status.machine_state = described.machine_state
    status.kept_event_count += described.kept_event_count
    status.is_upgrading, status.upgrade_refusal = described.is_upgrading, described.upgrade_refusal
    if slot.has_begun:
        status.waiting, status.children = described.waiting, described.children
        status.is_cancelling = described.is_cancelling
    if with_variables:
        status.variables, status.facts, status.kept_events = described.variables, described.facts, described.kept_events
    return status


def _misfit_warning_for(slot: Slot) -> str | None:
    if not slot.is_running or slot.about is None:
        return None
    misfits = slot.catalog.misfits.get((slot.about.namespace, slot.about.workflow or ""))
    return None if misfits is None else misfits.warning_for(slot.id)


def note_queue(status: RunStatus, booking: Booking, subject: str) -> None:
    quota = booking.quotas[booking.passed]
    status.queue, status.priority = quota.gate, booking.priority
    status.reason = status.reason or f"{subject} waits under {in_words(quota)}"


def _warning_for(slot: Slot) -> str | None:
    """From a quarter of the nearer limit."""
    uses = zip(slot.untaken(), (UNTAKEN_EVENTS, UNTAKEN_BYTES), strict=True)
    used, limit = max(uses, key=lambda use: use[0] / use[1].value)
    if 4 * used < limit.value:
        return None
    return (
        f"it holds {used:,} {limit.unit}; from {limit.value:,} on ({limit.setting}), "
        "it refuses all events but those that it waits for"
    )
