"""Starting runs."""

from typing import Any

from aiohttp import web

from callboard.client.board import Board
from callboard.client.handle import Run
from callboard.client.results import Pending
from callboard.client.run_options import RunOptions
from callboard.spec.errors import Refused
from callboard.web.api.declaring import ExactBody, Routes, Seconds, in_time
from callboard.web.api.definitions import find_workflow
from callboard.web.api.progress import Result, Standing, reply_after_wait
from callboard.web.keys import WAITS
from callboard.web.roles import needs

route = Routes("runs")


class Launch(ExactBody, forbid_unknown_fields=True):
    input: Any = None
    id: str | None = None
    trace: bool = False
    labels: dict[str, Any] = {}
    priority: int = 0


class LaunchAndWait(Launch):
    timeout: Seconds = 60


@route("POST /workflows/{workflow}/execute", 202)
@needs("sender")
async def start_run(board: Board, request: web.Request, workflow: str, body: Launch) -> Standing:
    """Start a run. Answers once it is stored; 409 if its `id` is in use, and 429 if its queue is full."""
    try:
        run, started = await _launch(board, request, workflow, body)
        receipt = (await started).value()
    except Refused:
        await find_workflow(board, workflow)
        raise
    return Standing(run.id, "queued" if receipt == "queued" else "running")


@route("POST /workflows/{workflow}/run", gives=Result, sets_own_deadline=True)
@needs("sender")
async def run_to_its_end(board: Board, request: web.Request, workflow: str, body: LaunchAndWait) -> web.Response:
    """Start a run and wait for its end. Answers 202 if it is parked, or has not ended within `timeout` seconds."""
    try:
        run, started = await _launch(board, request, workflow, body)
        # The two are not awaited in turn, which would cost each call a second wake-up.
        outcome = await request.app[WAITS].for_end(run.watch(after=started), body.timeout)
        (await (started if started.is_done else in_time(started))).check()
    except Refused:
        await in_time(find_workflow(board, workflow))
        raise
    return await reply_after_wait(board, run, outcome)


async def _launch(board: Board, request: web.Request, workflow: str, body: Launch) -> tuple[Run, Pending]:
    options = options_of(request, trace=body.trace)
    return await board.launch(
        workflow, body.input, id=body.id, labels=body.labels, priority=body.priority, options=options
    )


def options_of(request: web.Request, *, trace: bool = False) -> RunOptions | None:
    traceparent = request.headers.get("traceparent")
    return RunOptions(trace=trace, traceparent=traceparent) if trace or traceparent else None
