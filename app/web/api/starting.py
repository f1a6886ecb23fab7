"""Starting runs."""

import asyncio
from typing import Any

from aiohttp import web

from callboard.actors.runtime.protocol.mail import Answer, Watch
from callboard.client.board import Board
from callboard.client.calls import value_of
from callboard.client.handle import Run
from callboard.spec.errors import Refused
from callboard.spec.program.trace_context import joined_trace
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING
from callboard.web.api.declaring import ExactBody, Routes, Seconds, in_time
from callboard.web.api.definitions import find_workflow
from callboard.web.api.progress import Result, Standing, reply_after_wait
from callboard.web.keys import WAITS
from callboard.web.waits import stop_waiting

route = Routes("runs")

_TRACED = codec.encode({"enable_otel_trace": True})
_UNTIL_IT_STOPS = Watch(or_parked=True)


class Launch(ExactBody, forbid_unknown_fields=True):
    input: Any = None
    id: str | None = None
    trace: bool = False


class LaunchAndWait(Launch):
    timeout: Seconds = 60


@route("POST /workflows/{workflow}/execute", 202)
async def start_run(board: Board, request: web.Request, workflow: str, body: Launch) -> Standing:
    """Start a run. Answers once it is stored; 409 if its `id` is in use."""
    try:
        run, started = await launch(board, request, workflow, body)
        value_of(await started)
    except Refused:
        await find_workflow(board, workflow)
        raise
    return Standing(run.id, "running")


@route("POST /workflows/{workflow}/run", gives=Result, sets_own_deadline=True)
async def run_to_its_end(board: Board, request: web.Request, workflow: str, body: LaunchAndWait) -> web.Response:
    """Start a run and wait for its end. Answers 202 if it is parked, or has not ended within `timeout` seconds."""
    try:
        run, started = await launch(board, request, workflow, body)
        ended = board.session.call(run.id, _UNTIL_IT_STOPS)
        # Not awaited in turn, which would cost each call a second wake-up.
        started.add_done_callback(lambda _: _stop_if_refused(started, ended))
        answer = await request.app[WAITS].for_end(ended, body.timeout)
        value_of(started.result() if started.done() else await in_time(started))
    except Refused:
        await in_time(find_workflow(board, workflow))
        raise
    return await reply_after_wait(run, answer)


def _stop_if_refused(started: asyncio.Future[Answer], ended: asyncio.Future[Answer]) -> None:
    if started.cancelled() or started.exception() or started.result().failure:
        stop_waiting(ended)


async def launch(board: Board, request: web.Request, workflow: str, body: Launch) -> tuple[Run, asyncio.Future[Answer]]:
    traceparent = request.headers.get("traceparent")
    if traceparent is None or (joined := joined_trace(traceparent)) is None:
        return await board.launch(workflow, body.input, body.id, _TRACED if body.trace else EMPTY_MAPPING)
    trace_id, info = joined
    info["enable_otel_trace"] |= body.trace
    return await board.launch(workflow, body.input, body.id, codec.encode(info), trace_id)
