"""Where a run stands, in the words of the steps language, which fit the other languages too."""

from typing import Any, Literal

from aiohttp import web
from msgspec import Struct

from callboard.actors.behaviours.messages import Failure
from callboard.client.board import Board
from callboard.client.handle import Run
from callboard.client.inbox import questions_in
from callboard.client.results import LIVE_STATES, Outcome, RunState, RunStatus
from callboard.spec.program.document import Document
from callboard.spec.program.tree import Task
from callboard.spec.steps.nodes import GATE_WAS_FALSE, STATUS, Agent, Question, Step, Workflow
from callboard.spec.values import codec
from callboard.web.api.declaring import Object, in_time
from callboard.web.replies import reply

Status = Literal[RunState, "condition_not_met"]
"""A run counts as `paused` also while it waits for a person."""

_OUTPUT_IF_GATE_IS_FALSE = {"status": GATE_WAS_FALSE}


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


async def standing_of(board: Board, run: Run) -> Standing:
    status = await run.status()
    return Standing(run.id, (await _result(board, run, status, await _outcome(run, status))).status)


async def reply_after_wait(board: Board, run: Run, outcome: Outcome) -> web.Response:
    if outcome.failure is None:
        return reply(await _completed(board, run, outcome))
    status = await in_time(run.status())
    result = await in_time(_result(board, run, status, await in_time(_outcome(run, status))))
    return reply(result, 202 if status.state in LIVE_STATES else 200)


async def progress_of(board: Board, run: Run) -> Progress:
    status = await run.status(variables=True)
    outcome = await _outcome(run, status)
    result = await _result(board, run, status, outcome)
    progress = Progress(run.id, result.status, result.output, result.error, status.workflow, context=status.variables)
    progress.current_step = await _current_step(board, run, status, outcome.failure if outcome else None)
    if not progress.context and status.ended_at and status.started_at:
        progress.context = await _last_context(board, run, status, result)
    return progress


async def _outcome(run: Run, status: RunStatus) -> Outcome | None:
    """None unless it has ended."""
    if status.state in LIVE_STATES:
        return None
    if (outcome := await run.outcome()).is_refusal:
        outcome.check()
    return outcome


async def _result(board: Board, run: Run, status: RunStatus, outcome: Outcome | None) -> Result:
    if status.state == "parked":
        return Result(run.id, "parked", error=RunError("Parked", status.reason or ""))
    if outcome is None:
        return Result(run.id, "paused" if questions_in(status) else status.state)
    if outcome.failure is None:
        return await _completed(board, run, outcome)
    return Result(run.id, status.state, error=_error_of(outcome.failure))


async def _completed(board: Board, run: Run, outcome: Outcome) -> Result:
    output = outcome.value(codec.decode_to_pass_on)
    # Any workflow can give that output, so it only spares all other runs a closer look.
    was_gated = output == _OUTPUT_IF_GATE_IS_FALSE and await in_time(_gate_was_false(board, run))
    return Result(run.id, "condition_not_met" if was_gated else "completed", output)


async def _gate_was_false(board: Board, run: Run) -> bool:
    status = await run.status()
    document = await document_of(board, run, status)
    main = document and document.entry.body.main
    if not isinstance(main, Workflow) or main.gate is None or status.started_at is None:
        return False
    context = await board.final_context(run, status.started_at)
    return STATUS in context or not context  # It is empty if the run cannot be replayed, and then its output stands.


async def _current_step(board: Board, run: Run, status: RunStatus, failure: Failure | None) -> int | str | None:
    """In the steps language, the index of a top-level step. In the others, a state or a task."""
    if status.waiting:
        task, position = status.waiting[0].task, status.waiting[0].position
    elif failure is not None and failure.origin is not None:
        task, position = failure.origin.task, str(failure.origin.position)
    else:
        return status.machine_state
    document = await document_of(board, run, status)
    steps = (step for step in document.tasks.values() if isinstance(step, Step)) if document else ()
    return next((step.top_index for step in steps if str(step.position) == position), status.machine_state or task)


async def document_of(board: Board, run: Run, status: RunStatus) -> Document | None:
    """The run's beginning is read only if its workflow's name and version do not tell."""
    definition = board.definitions.of_run(status, None)
    if definition is None and status.started_at is not None:
        definition = board.definitions.of_run(status, await run.beginning(status.started_at))
    return definition.document if definition else None


async def _last_context(board: Board, run: Run, status: RunStatus, result: Result) -> Object:
    """An ended run keeps no variables. In the steps language they were its input, its output and the engine's own."""
    assert status.started_at is not None
    if (beginning := await run.beginning(status.started_at)) is None:
        return {}
    context = {"input": beginning.input or {}}
    definition = board.definitions.of_run(status, beginning)
    if definition is None or definition.document.language != "steps":
        return context
    if any(map(_writes_own_names, definition.document.tasks.values())):
        context |= await board.final_context(run, status.started_at)
    return context | result.output if result.status == "completed" else context


def _writes_own_names(task: Task) -> bool:
    """Those that a step in a loop writes stay with its item."""
    return (
        isinstance(task, Agent) or (isinstance(task, Question) and task.topic == "approval")
    ) and not task.is_in_loop


def _error_of(failure: Failure) -> RunError:
    return RunError(failure.error_type, failure.message, codec.decode(failure.detail))
