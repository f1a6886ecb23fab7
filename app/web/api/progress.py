"""Where a run stands, in the words of the steps language, which fit the other languages too."""

import re
from datetime import datetime
from typing import Any, Literal

from aiohttp import web
from msgspec import Struct

from callboard.actors.behaviours.messages import Failure
from callboard.actors.behaviours.own_programs import OWN_PROGRAMS
from callboard.actors.runtime.protocol.mail import Answer, Watch
from callboard.actors.runtime.run.status import RunStatus
from callboard.client.board import Board
from callboard.client.calls import value_of
from callboard.client.handle import Run
from callboard.client.replaying import final_context
from callboard.spec.program.tree import Task
from callboard.spec.steps.nodes import Agent, Question
from callboard.spec.values import codec
from callboard.web.api.declaring import Object, in_time
from callboard.web.replies import reply
from callboard.web.waits import NO_END

Status = Literal["running", "paused", "parked", "completed", "condition_not_met", "failed", "cancelled", "terminated"]

_GATE_WAS_SHUT = {"status": "condition_not_met"}
_STEP_INDEX = re.compile(r"[0-9]+(?=[. ])")


class Standing(Struct):
    run_id: str
    status: Status


class RunError(Struct):
    error_type: str
    error_message: str
    error_detail: Any = None


class Result(Standing):
    output: Any = None
    error: RunError | None = None


class Progress(Result):
    workflow_id: str | None = None
    current_step: int | str | None = None
    context: Object | None = None


def questions_of(status: RunStatus, kind: str) -> list[Object]:
    """What the run asks of people."""
    return [wait.asks for wait in status.waiting if wait.asks and wait.asks["kind"] == kind]


async def result_of(run: Run, status: RunStatus) -> Result:
    if status.state == "running":
        is_paused = any(questions_of(status, kind) for kind in ("approval", "form", "agent"))
        return Result(run.id, "paused" if is_paused else "running")
    if status.state == "parked":
        return Result(run.id, "parked", error=RunError("Parked", status.reason or ""))
    answer = await run.ask(Watch(or_parked=True))
    if answer.refused:
        value_of(answer)
    if answer.failure is None:
        return _completed(run, answer)
    return Result(run.id, status.state, error=_error_of(answer.failure))


async def standing_of(run: Run) -> Standing:
    return Standing(run.id, (await result_of(run, await run.status())).status)


async def reply_after_wait(run: Run, answer: Answer) -> web.Response:
    if answer.failure is None and answer is not NO_END:
        return reply(_completed(run, answer))
    status = await in_time(run.status())
    return reply(await in_time(result_of(run, status)), 202 if status.state in ("running", "parked") else 200)


async def progress_of(board: Board, run: Run) -> Progress:
    status = await run.status(variables=True)
    result = await result_of(run, status)
    progress = Progress(run.id, result.status, result.output, result.error, status.workflow, context=status.variables)
    task = status.waiting[0].task if status.waiting else (status.failed_at or "").rpartition(" at ")[0]
    index = _STEP_INDEX.match(task)
    progress.current_step = int(index[0]) if index else status.machine_state or task or None
    if not progress.context and status.ended_at and status.started_at:
        progress.context = await _last_context(board, run, status.started_at, result)
    return progress


async def _last_context(board: Board, run: Run, started_at: datetime, result: Result) -> Object:
    """An ended run keeps no variables. In the steps language they were its input, its output and the engine's own."""
    if (beginning := await run.beginning(started_at)) is None:
        return {}
    context = {"input": beginning.input or {}}
    document = None if beginning.program in OWN_PROGRAMS else board.catalog.definition(beginning.program).document
    if document is None or document.language != "steps":
        return context
    if any(map(_writes_own_names, document.tasks.values())):
        context |= await final_context(board.store, board.catalog, run, started_at)
    return context | result.output if result.status == "completed" else context


def _writes_own_names(task: Task) -> bool:
    """Those that a step in a loop writes stay with its item."""
    return (
        isinstance(task, Agent) or (isinstance(task, Question) and task.topic == "approval")
    ) and not task.is_in_loop


def _completed(run: Run, answer: Answer) -> Result:
    output = codec.decode_to_pass_on(answer.value)
    return Result(run.id, "condition_not_met" if output == _GATE_WAS_SHUT else "completed", output)


def _error_of(failure: Failure) -> RunError:
    return RunError(failure.error_type, failure.message, codec.decode(failure.detail))
