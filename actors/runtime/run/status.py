"""Reads a run's status, and its row of the index, off its slot."""

from typing import assert_never

from msgspec import structs

from callboard.actors.behaviours.description import Description
from callboard.actors.behaviours.messages import Booking
from callboard.actors.behaviours.quotas import in_words
from callboard.actors.runtime.protocol.records import LIVE_STATES, Paused, Row, RunState
from callboard.actors.runtime.protocol.status import RunStatus, RunSummary
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Absent, Broken, Ended, Held, Parked, Running
from callboard.spec.limits import UNTAKEN_BYTES, UNTAKEN_EVENTS


def state_of(slot: Slot) -> RunState | None:
    match state := slot.state:
        case Ended():
            return state.outcome.state
        case Running():
            return "running"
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
    state = slot.state
    if described is not None and type(state) is Running:
        return Row(
            slot.id,
            slot.serial,
            "running",
            slot.about,
            described.machine_state,
            described.waiting_since_us,
            described.asks,
            described.in_state_since_us,
            described.is_failing,
            described.is_cancelling,
        )
    about, since_us = slot.about, state.since_us if type(state) is Held else None
    if since_us is not None and not slot.has_begun:  # Its actor, if it has one, is that of a run that has ended.
        about, described = about and structs.replace(about, ended_at_us=None), None
    machine_state, entered_us = (described.machine_state, described.in_state_since_us) if described else (None, None)
    return Row(slot.id, slot.serial, state_of(slot), about, machine_state, since_us, (), entered_us)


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
