"""Agents on their own: runs of one fixed workflow, whose only step is a `loop` in mode `react`."""

import asyncio
import json
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct, structs

from callboard.activities.common.entries import in_portions
from callboard.client.board import Board
from callboard.client.listing import RunFilter
from callboard.sources.files import Sources
from callboard.spec.steps.agents import COMPLETE
from callboard.spec.values.json_form import json_form
from callboard.web.api.declaring import Object, Paging, Routes, Text, in_time
from callboard.web.api.definitions import AGENT_WORKFLOW
from callboard.web.api.people import answer
from callboard.web.api.progress import RunError, Status, progress_of, standing_of
from callboard.web.api.starting import options_of
from callboard.web.replies import Rejected, reply
from callboard.web.roles import needs

route = Routes("agents")

_LOOK_EVERY_SEC = 0.2
_LONGEST_WAIT_SEC = 600
_CANCEL_SEC = 5


class Brief(Struct):
    objective: Text
    tools: list[str | Object] | None = None
    max_iterations: Annotated[int, Meta(ge=1)] | None = None
    timeout_ms: Annotated[float, Meta(gt=0)] | None = None
    model: str | None = None
    temperature: float | None = None
    on_stuck: Object | None = None
    previous_run_id: str | None = None


_SETTINGS = tuple(name for name in Brief.__struct_fields__ if name not in ("objective", "previous_run_id"))


class TraceQuery(Struct):
    include_trace: bool = False


class ExecuteQuery(TraceQuery, rename={"at_once": "async"}):
    at_once: bool = False


class AgentQuery(Paging):
    status: Status | None = None


class Guidance(Struct):
    input: Any


class Agent(Struct):
    agent_run_id: str
    status: Status
    objective: str | None
    iterations: int
    final_answer: Any
    confidence: float | None
    triggered_runs: list[str]
    created_at: datetime | None
    completed_at: datetime | None
    question: Any = None
    error: RunError | None = None
    trace: list[Object] | None = None


@route("POST /agents/execute", gives=Agent, sets_own_deadline=True)
@needs("admin")
async def execute_agent(board: Board, request: web.Request, query: ExecuteQuery, body: Brief) -> web.Response:
    """Run an agent until it ends or pauses. With `async` it answers 202 at once."""
    run_id = await in_time(_start(board, request, body))
    if not query.at_once:
        await _settle(board, run_id, _LONGEST_WAIT_SEC)
    agent = await in_time(get_agent(board, run_id, query))
    return reply(agent, 202 if query.at_once or agent.status == "running" else 200)


@route("GET /agents")
@needs("viewer")
async def list_agents(board: Board, query: AgentQuery) -> list[Agent]:
    """Newest first."""
    if query.status == "condition_not_met":
        return []
    is_paused = query.status == "paused"
    state = None if query.status == "paused" else query.status
    rows, _ = await board.listing.rows(RunFilter(workflow=AGENT_WORKFLOW, state=state))
    if is_paused or state == "running":
        rows = [row for row in rows if bool(row.asks) == is_paused]
    return await in_portions(get_agent(board, row.id, TraceQuery()) for row in rows[query.span])


@route("GET /agents/{run_id}/status")
@needs("viewer")
async def get_agent(board: Board, run_id: str, query: TraceQuery) -> Agent:
    """Where it stands. The id may also be that of any run that is in a `react` step, or has been."""
    run = board.run(run_id)
    progress, status = await progress_of(board, run), await run.status()
    context = progress.context or {}
    working, result = context.get("__agent") or {}, {}
    if status.workflow == AGENT_WORKFLOW:
        working, result = working | {"objective": context.get("input", {}).get("objective")}, context.get("result", {})
    elif not working:
        raise Rejected(404, f"the run {run_id!r} is no agent")
    trace = result.get("trace") or working.get("trace") or []
    if not result and trace and trace[-1]["action"] == COMPLETE and trace[-1]["success"]:
        given = trace[-1]["action_input"]  # Its result is under a key of the workflow's choosing.
        result = {
            "answer": given["answer"],
            "confidence": 1 if given.get("confidence") is None else given["confidence"],
        }
    question = next((wait.asks["question"] for wait in status.waiting if wait.asks and "question" in wait.asks), None)
    return Agent(
        run_id,
        progress.status,
        working.get("objective"),
        len(trace),
        result.get("answer"),
        result.get("confidence"),
        working.get("triggered_runs") or [turn["run_id"] for turn in trace if turn.get("run_id")],
        status.started_at,
        status.ended_at,
        question,
        progress.error,
        trace if query.include_trace else None,
    )


@route("GET /agents/{run_id}/trace")
@needs("viewer")
async def get_agent_trace(board: Board, run_id: str) -> list[Object]:
    """One entry a turn."""
    return (await get_agent(board, run_id, TraceQuery(include_trace=True))).trace or []


@route("POST /agents/{run_id}/resume")
@needs("operator")
async def resume_agent(board: Board, run_id: str, query: TraceQuery, body: Guidance) -> Agent:
    """Answer an agent that has paused for a person; 409 if it has not."""
    before = await get_agent(board, run_id, query)
    await answer(board, run_id, "agent", None, {"input": body.input})
    with suppress(Rejected):  # As a step of another workflow it may be over already.
        return await get_agent(board, run_id, query)
    return structs.replace(before, status=(await standing_of(board, board.run(run_id))).status, question=None)


@route("DELETE /agents/{run_id}")
@needs("operator")
async def cancel_agent(board: Board, run_id: str, query: TraceQuery) -> Agent:
    """Cancel it."""
    before = await get_agent(board, run_id, query)
    await (run := board.run(run_id)).cancel()
    await _settle(board, run_id, _CANCEL_SEC)
    status = await run.status()
    return structs.replace(before, status=status.state, completed_at=status.ended_at, question=None)


async def _start(board: Board, request: web.Request, brief: Brief) -> str:
    given = {name: value for name in _SETTINGS if (value := getattr(brief, name)) is not None}
    # Written out, the settings get the checks of any step, which as references they would meet only in the run.
    await board.publish(_sources(board, given | {"objective": "check"}), dry_run=True)
    await board.publish(_sources(board, {name: f"@input.{name}" for name in _SETTINGS} | {"objective": "@input.task"}))
    task = brief.objective
    if brief.previous_run_id is not None:
        earlier = await get_agent(board, brief.previous_run_id, TraceQuery(include_trace=True))
        told = {"objective": earlier.objective, "turns": earlier.trace, "answer": earlier.final_answer}
        task += f"\n\nThis follows an earlier run: {json.dumps(json_form(told), ensure_ascii=False)}"
    values = given | {"objective": brief.objective, "task": task}
    run = await board.start(AGENT_WORKFLOW, values, options=options_of(request))
    return run.id


def _sources(board: Board, properties: Object) -> Sources:
    step = {"type": "loop", "properties": properties | {"mode": "react", "result_key": "result", "include_trace": True}}
    sources = Sources(board.namespace)
    sources.add_text(json.dumps({"name": AGENT_WORKFLOW, "definition": {"actions": [step]}}, indent=2), "agent")
    return sources


async def _settle(board: Board, run_id: str, longest_sec: float) -> None:
    """Until it ends or pauses. Only an end can be waited for, so a pause is looked for now and then."""
    run = board.run(run_id)
    ended = asyncio.ensure_future(run.outcome())
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(longest_sec):
                while not ended.done() and (await standing_of(board, run)).status == "running":
                    await asyncio.wait([ended], timeout=_LOOK_EVERY_SEC)
    finally:
        ended.cancel()
