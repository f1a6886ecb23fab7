"""Tells webhooks what happens to runs.

A webhook is a workflow of the engine's own with a trigger on `WEBHOOK_TOPIC`. Its start is mail in the journal record
of the step that it reports, so it is made once, whatever crashes. Where no such trigger exists, no event is even built.
"""

from typing import Any

from callboard.actors.behaviours.messages import Event, Failure, Start
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.run.actor_messages import Step
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.triggers.matching import dispatches
from callboard.spec.errors import WorkflowError
from callboard.spec.program.refs import OWN_NAMESPACE
from callboard.spec.program.triggers import WEBHOOK_TOPIC
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING


def report_step(batch: Batch, slot: Slot, step: Step) -> None:
    if type(step.message) is Start and _is_wanted(slot, "workflow_run_started"):
        _report(batch, slot, "workflow_run_started", {"status": "running"})
    for name, details in step.news:
        if _is_wanted(slot, name):
            _report(batch, slot, name, details)


def report_stop(batch: Batch, slot: Slot, state: str, reason: str | None) -> None:
    if not _is_wanted(slot, name := f"workflow_run_{state}"):
        return
    details: dict[str, Any] = {"status": state}
    if state == "parked" or slot.outcome is None:
        details["reason"] = reason
    elif (failure := slot.outcome.failure) is None:
        details["output"] = codec.decode(slot.outcome.output)
    else:
        details["error"] = {"error_type": failure.error_type, "error_message": failure.message}
    _report(batch, slot, name, details)


def _is_wanted(slot: Slot, name: str) -> bool:
    triggers = slot.catalog.triggers
    return WEBHOOK_TOPIC in triggers.topics and bool(triggers.on_topic(WEBHOOK_TOPIC, name))


def _report(batch: Batch, slot: Slot, name: str, details: dict[str, Any]) -> None:
    about = slot.about
    # The engine's own kinds of run have no package.
    if about is None or not about.package or about.namespace == OWN_NAMESPACE:
        return
    run = {"run_id": slot.id, "workflow_id": about.workflow, "workflow_name": about.workflow, "version": about.version}
    try:
        data = codec.to_payload(run | details)
    except WorkflowError:  # The details alone were just within the limit on a value.
        data = codec.to_payload(run | {"truncated": True})
    event = Event(WEBHOOK_TOPIC, name, data, EMPTY_MAPPING, f"{slot.id}:{slot.serial}", slot.id, batch.now_us)
    for _, _, outcome in dispatches(
        slot.catalog.triggers.on_topic(WEBHOOK_TOPIC, name), event, batch.now_us, batch.random_bytes
    ):
        if isinstance(outcome, Failure):
            batch.dead_letter(outcome.message, None, event)
        else:
            batch.send(outcome.run, outcome.content)
