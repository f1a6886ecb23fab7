"""Where a run stands, in the words of the steps language, which fit the other languages too."""

import re
from typing import Any, Literal

from aiohttp import web
from msgspec import Struct

from callboard.actors.behaviours.messages import Failure, ProgramRef
from callboard.actors.behaviours.own_programs import OWN_PROGRAMS
from callboard.actors.runtime.mail import Answer, Watch
from callboard.actors.runtime.status import RunStatus
from callboard.calls import value_of
from callboard.client import Board
from callboard.handle import Run
from callboard.spec import codec
from callboard.spec.json_form import json_form
from callboard.spec.steps.decisions import note_decision
from callboard.spec.steps.nodes import Question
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
        # An ended run keeps no variables. In the steps language they were its input, its output and its decisions.
        beginning = await run.beginning(status.started_at)
        progress.context = {} if beginning is None else {"input": beginning.input or {}}
        if beginning is not None and result.status == "completed" and _is_in_steps(board, beginning.program):
            progress.context |= result.output | await _decisions(board, run, beginning.program)
    return progress


def _is_in_steps(board: Board, program: ProgramRef) -> bool:
    return program not in OWN_PROGRAMS and board.library.definition(program).document.language == "steps"


async def _decisions(board: Board, run: Run, program: ProgramRef) -> dict[str, Any]:
    """Those in a loop stay with their item. The decision that a step took is the last that was not left unconsumed."""
    tasks = board.library.definition(program).document.tasks.values()
    approvals = {t.name for t in tasks if isinstance(t, Question) and t.topic == "approval" and not t.is_in_loop}
    context: dict[str, Any] = {}
    if not approvals:
        return context
    received: dict[str, Any] = {}
    by_step: list[dict[str, Any]] = []
    async for item in run.history():
        if item.event is not None and (item.event["topic"], item.event["event_type"]) == ("approval", "decision"):
            if item.kind == "event_received":
                received[item.event["event_id"]] = item.event["data"]
            elif item.kind == "unconsumed":
                for decisions in (received, *by_step[-1:]):
                    decisions.pop(item.event["event_id"], None)
        elif item.kind == "task_completed" and item.name in approvals:
            by_step.append(received)
            received = {}
    for decisions in filter(None, by_step):
        note_decision(json_form(decisions.popitem()[1]), context)
    return context


def _completed(run: Run, answer: Answer) -> Result:
    output = codec.decode_to_pass_on(answer.value)
    return Result(run.id, "condition_not_met" if output == _GATE_WAS_SHUT else "completed", output)


def _error_of(failure: Failure) -> RunError:
    return RunError(failure.error_type, failure.message, codec.decode(failure.detail))
