"""The inbox, approvals and forms: what runs ask of people, and the answers."""

from contextlib import suppress
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, structs

from callboard.activities.common.entries import in_portions
from callboard.client.board import Board
from callboard.client.inbox import InboxPage, Question
from callboard.client.listing import RunFilter
from callboard.spec.errors import NoSuchRun
from callboard.web.api.declaring import ExactBody, Object, Paging, Routes, Text
from callboard.web.api.progress import Standing, questions_of, standing_of
from callboard.web.replies import Rejected
from callboard.web.roles import needs

route = Routes("approvals and forms")


class Approval(Struct):
    run_id: str
    step_id: str
    comment: Any
    request_payload: Any


class Form(Struct):
    run_id: str
    step_id: str
    expected_keys: list[str]
    expires_at: str | None


class Decision(Struct):
    approved: bool
    comment: str | UnsetType | None = UNSET
    comments: str | UnsetType | None = UNSET
    data: Object | UnsetType | None = UNSET


class InboxQuery(Struct):
    after: str = ""
    limit: Annotated[int, Meta(ge=1, le=2**31)] = 100


class Answer(ExactBody):
    answer: Any
    by: Text | None = None


@route("GET /inbox")
@needs("viewer", "approver")
async def list_questions(board: Board, query: InboxQuery) -> InboxPage:
    """What waits for a person in any language: the questions of up to `limit` runs, from the oldest run on."""
    return await board.inbox.page(after=query.after, limit=query.limit)


@route("GET /inbox/{run_id}")
@needs("viewer", "approver")
async def list_questions_of_run(board: Board, run_id: str) -> list[Question]:
    """Those that one run asks."""
    return await board.inbox.of_run(run_id)


@route("POST /inbox/{run_id}/{question_id}")
@needs("approver")
async def answer_question(board: Board, run_id: str, question_id: str, body: Answer) -> Standing:
    """Answer one; 400 if the answer does not fit its `fields`, 409 if it no longer waits."""
    await board.inbox.answer(run_id, question_id, body.answer, by=body.by)
    return await standing_of(board, board.run(run_id))


@route("GET /approvals")
@needs("viewer", "approver")
async def list_approvals(board: Board, query: Paging) -> list[Approval]:
    """Those that are waited for, from the oldest run on."""
    return [_approval(run_id, asked) for run_id, asked in await _pending(board, "approval", query.span)]


@route("GET /approvals/{run_id}")
@needs("viewer", "approver")
async def list_approvals_of_run(board: Board, run_id: str) -> list[Approval]:
    """Those that one run waits for."""
    return [_approval(run_id, asked) for asked in questions_of(await board.run(run_id).status(), "approval")]


@route("POST /approvals/{run_id}/{step_id}")
@needs("approver")
async def decide(board: Board, run_id: str, step_id: str, body: Decision) -> Standing:
    """Approve or reject; 409 if that step is not waiting."""
    decision = {name: value for name, value in structs.asdict(body).items() if value is not UNSET}
    await answer(board, run_id, "approval", step_id, decision)
    return await standing_of(board, board.run(run_id))


@route("GET /forms/pending")
@needs("viewer", "approver")
async def list_forms(board: Board, query: Paging) -> list[Form]:
    """Those that are waited for, from the oldest run on."""
    return [
        Form(run_id, asked["step_id"], asked["expected_keys"], asked["expires_at"])
        for run_id, asked in await _pending(board, "form", query.span)
    ]


@route("POST /forms/{run_id}/{step_id}/submit")
@needs("approver")
async def submit_form(board: Board, run_id: str, step_id: str, body: Object) -> Standing:
    """Submit the fields, under `data` or bare; 400 if an expected one is absent, 409 if that step is not waiting."""
    expected = set((await _question(board, run_id, "form", step_id))["expected_keys"])
    inner = body.get("data")
    # A form may itself ask for an object named `data`.
    is_bare = not isinstance(inner, dict) or (expected <= body.keys() and not expected <= inner.keys())
    await answer(board, run_id, "form", step_id, body if is_bare else inner)
    return await standing_of(board, board.run(run_id))


async def answer(board: Board, run_id: str, kind: str, step_id: str | None, data: Any) -> None:
    """With no `step_id`, the step that has waited longest takes it."""
    asked = await _question(board, run_id, kind, step_id)
    await board.inbox.answer(run_id, asked["question_id"], data)


async def _question(board: Board, run_id: str, kind: str, step_id: str | None) -> Object:
    status = await board.run(run_id).status()
    waiting = questions_of(status, kind)
    if (asked := next((asked for asked in waiting if step_id in (None, asked["step_id"])), None)) is not None:
        return asked
    if waiting:
        steps = ", ".join(asked["step_id"] for asked in waiting[:10])
        raise Rejected(409, f"the step {step_id!r} of the run {run_id!r} is not waiting; these are: {steps}")
    cause = f"has no {kind} waiting" if status.state == "running" else f"is {status.state}"
    raise Rejected(409, f"the run {run_id!r} {cause}")


async def _pending(board: Board, kind: str, span: slice) -> list[tuple[str, Object]]:
    async def of_run(run_id: str) -> list[tuple[str, Object]]:
        with suppress(NoSuchRun):
            return [(run_id, asked) for asked in questions_of(await board.run(run_id).status(), kind)]
        return []

    oldest = (await board.listing.oldest(RunFilter(asks=(kind,)), limit=span.stop)).places
    return [pair for pairs in await in_portions(of_run(run.id) for run in oldest) for pair in pairs][span]


def _approval(run_id: str, asked: Object) -> Approval:
    return Approval(run_id, asked["step_id"], asked["comment"], asked["request_payload"])
