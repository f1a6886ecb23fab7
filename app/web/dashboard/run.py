"""One run, and what an operator can do to it."""

import asyncio
from contextlib import suppress

from aiohttp import web
from msgspec import UNSET, Struct

from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Failure
from callboard.client.definitions import RunDefinition
from callboard.client.handle import Run
from callboard.client.results import Outcome, RunStatus
from callboard.spec.errors import CallboardError
from callboard.spec.program.tree import StateMachine
from callboard.web.dashboard.diagram import figures_of, state_mark
from callboard.web.dashboard.pages import board_of, form_of, json_in, query_of, render, see, unless_slow
from callboard.web.dashboard.timeline import TaskKey, moments_of

_HISTORY_ITEMS = 200

routes = web.RouteTableDef()


class _Query(Struct):
    id: str
    before: int | None = None


def run_of(request: web.Request) -> Run:
    return board_of(request).run(query_of(request, _Query).id)


@routes.get("/run")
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
        marks=_marks(status, failure, drawn) if drawn else {},
    )


async def _outcome(run: Run) -> Outcome | None:
    with suppress(CallboardError):  # Its id may have been taken by another run just now.
        return await unless_slow(run.outcome())
    return None


def _marks(status: RunStatus, failure: Failure | None, definition: RunDefinition) -> dict[str, str]:
    """The parts of its diagram where the run is, each with a state to colour it by."""
    marks: dict[str, str] = {wait.position: "running" for wait in status.waiting}
    if failure is not None and failure.origin is not None:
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
async def send(request: web.Request) -> web.Response:
    run, form = run_of(request), await form_of(request)
    data, topic = json_in(form.get("data", ""), "the data"), form.get("topic", "").strip() or DEFAULT_TOPIC
    await run.send(form.get("type", "").strip() or None, data, topic=topic)
    return await see(request, "run", id=run.id, done="sent")


@routes.post("/run/{verb:cancel|terminate|retry|pause|resume}")
async def steer(request: web.Request) -> web.Response:
    run, verb = run_of(request), request.match_info["verb"]
    if verb == "terminate":
        await run.terminate("the run was terminated from the dashboard", force="force" in request.query)
    else:
        await {"cancel": run.cancel, "retry": run.retry, "pause": run.pause, "resume": run.resume}[verb]()
    return await see(request, "run", id=run.id, done=f"run_{verb}d" if verb in ("pause", "resume") else verb)
