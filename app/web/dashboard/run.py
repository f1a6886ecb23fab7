"""One run, and what an operator can do to it."""

import asyncio
from contextlib import suppress

from aiohttp import web
from msgspec import UNSET, Struct

from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Failure
from callboard.client.board import Board
from callboard.client.definitions import RunDefinition
from callboard.client.events import check_is_open
from callboard.client.handle import Run
from callboard.client.history import HistoryItem
from callboard.client.inbox import question_in
from callboard.client.results import Outcome, Publication, RunStatus
from callboard.spec.errors import CallboardError
from callboard.spec.program.tree import StateMachine
from callboard.web.api.events import check_is_no_answer
from callboard.web.dashboard.diagram import figures_of, rule_mark, state_mark
from callboard.web.dashboard.forms import form_for
from callboard.web.dashboard.pages import board_of, form_of, json_in, query_of, render, see, unless_slow
from callboard.web.dashboard.timeline import TaskKey, key_of, moments_of
from callboard.web.replies import Rejected
from callboard.web.roles import needs

_HISTORY_ITEMS = 200

routes = web.RouteTableDef()


class _Query(Struct):
    id: str
    before: int | None = None


def run_of(request: web.Request) -> Run:
    return board_of(request).run(query_of(request, _Query).id)


@routes.get("/run")
@needs("viewer")
async def show(request: web.Request) -> web.Response:
    board, run, before = board_of(request), run_of(request), query_of(request, _Query).before
    status, history = await asyncio.gather(
        run.status(variables=True), run.history_page(before=before, limit=_HISTORY_ITEMS)
    )
    beginning = None if status.started_at is None else await run.beginning(status.started_at)
    definition = board.definitions.of_run(status, beginning)
    drawn = None if definition is None or definition.publication.is_code else definition
    tasks = {} if drawn is None else drawn.document.tasks
    places: dict[TaskKey, str] = {(task.label, task.position.line): place for place, task in tasks.items()}
    named = {(task.label, task.position.line) for task in tasks.values() if task.name}
    outcome = await _outcome(run) if status.state == "completed" or status.failed_at else None
    failure = outcome.failure if outcome else None
    failed = _failed_on_the_way_out(history.items) if failure and before is None else []
    return render(
        request,
        "run.html",
        status=status,
        beginning=beginning,
        output=outcome.value() if outcome and failure is None else UNSET,
        unset=UNSET,
        moments=moments_of(history.items, places, named, is_running=before is None and status.ended_at is None),
        earlier=history.before,
        is_latest=before is None,
        publication=definition and definition.publication,
        figures=await asyncio.to_thread(figures_of, drawn.program) if drawn else None,
        marks=_marks(status, failure, failed, drawn) | _fired(history.items) if drawn else {},
        sources={None: drawn and drawn.publication, **_inline_children(board, history.items)},
        failed_child=next((item.child for item in failed if item.child), None),
        clean_up=_clean_up_of(definition),
        question_in=question_in,
        form_for=form_for,
    )


async def _outcome(run: Run) -> Outcome | None:
    with suppress(CallboardError):  # Its id may have been taken by another run just now.
        return await unless_slow(run.outcome())
    return None


def _failed_on_the_way_out(items: list[HistoryItem]) -> list[HistoryItem]:
    """The tasks that the error which ended the run has failed, the innermost first."""
    end = next((item for item in reversed(items) if item.kind == "ended"), None)
    return [
        item for item in items if end and (item.kind, item.step, item.detail) == ("task_failed", end.step, end.detail)
    ]


def _inline_children(board: Board, items: list[HistoryItem]) -> dict[str, Publication]:
    """By digest, the workflows that some of the tasks are in."""
    digests = {item.document for item in items if item.document}
    return {found.digest: found for found in board.definitions.known if found.digest in digests} if digests else {}


def _clean_up_of(definition: RunDefinition | None) -> str | None:
    """What a cancel sets off: `code`, `on_cancel` or `nothing`. None if that is not known."""
    if definition is None:
        return None
    return "code" if definition.publication.is_code else "on_cancel" if definition.program.on_cancel else "nothing"


def _fired(items: list[HistoryItem]) -> dict[str, str]:
    return {rule_mark(item.line, item.name): "fired" for item in items if item.kind == "rule_fired"}


def _marks(
    status: RunStatus, failure: Failure | None, failed: list[HistoryItem], definition: RunDefinition
) -> dict[str, str]:
    """The parts of its diagram where the run is, each with a state to colour it by."""
    marks: dict[str, str] = {wait.position: "running" for wait in status.waiting}
    if any(item.child or item.document is not None for item in failed):  # The error began in a child.
        caller = next((key_of(item) for item in failed if item.document is None), None)
        tasks = definition.document.tasks.values()
        marks |= {str(task.position): "failed" for task in tasks if (task.label, task.position.line) == caller}
    elif failure is not None and failure.origin is not None:
        marks[str(failure.origin.position)] = "failed"
    machines = [
        task
        for task in definition.document.tasks.values()
        if isinstance(task, StateMachine) and status.machine_state in task.states
    ]
    for machine in [machine for machine in machines if str(machine.position) in marks] or machines[:1]:
        marks[state_mark(machine, status.machine_state or "")] = status.state
    return marks


@routes.post("/run/send")
@needs("sender")
async def send(request: web.Request) -> web.Response:
    run, form = run_of(request), await form_of(request)
    data, topic = json_in(form.get("data", ""), "the data"), form.get("topic", "").strip() or DEFAULT_TOPIC
    check_is_open(topic)
    await check_is_no_answer(board_of(request), run.id, topic)
    receipt = await run.send_with_receipt(form.get("type", "").strip() or None, data, topic=topic)
    if receipt.fate in ("dropped", "dead_letter"):
        how = "has dropped the event" if receipt.fate == "dropped" else "has made the event a dead letter"
        raise Rejected(409, f"the run {how}: {receipt.reason}")
    return await see(request, "run", id=run.id, done="sent" if receipt.fate == "taken" else "kept")


@routes.post("/run/{verb:cancel|terminate|retry|pause|resume}")
@needs("operator")
async def steer(request: web.Request) -> web.Response:
    run, verb = run_of(request), request.match_info["verb"]
    if verb == "terminate":
        await run.terminate("the run was terminated from the dashboard", force="force" in request.query)
    else:
        await {"cancel": run.cancel, "retry": run.retry, "pause": run.pause, "resume": run.resume}[verb]()
    return await see(request, "run", id=run.id, done=f"run_{verb}d" if verb in ("pause", "resume") else verb)
