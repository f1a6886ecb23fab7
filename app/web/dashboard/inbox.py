"""What waits for a person: approvals, forms, and agents' questions."""

import asyncio
from typing import Any, Literal

from aiohttp import web
from msgspec import Struct
from multidict import MultiDict

from callboard.client.board import Board
from callboard.client.listing import RunFilter
from callboard.client.results import RunStatus
from callboard.spec.errors import NoSuchRun
from callboard.web.api.declaring import Paging
from callboard.web.api.people import answer
from callboard.web.dashboard.pages import board_of, form_of, json_in, query_of, render, see

ASKING = RunFilter(asks=("approval", "form", "agent"))

_RUNS_A_PAGE = 20

routes = web.RouteTableDef()


class _Answered(Struct):
    id: str
    kind: Literal["approval", "form", "agent"]
    step: str
    back: Literal["inbox", "run"] = "inbox"


@routes.get("/inbox")
async def inbox(request: web.Request) -> web.Response:
    board, offset = board_of(request), query_of(request, Paging).offset
    rows, total = await board.listing.rows(ASKING, fresh=False)
    # Oldest first, so that a new arrival never moves another's buttons under the pointer.
    shown = rows[::-1][offset : offset + _RUNS_A_PAGE]
    statuses = await asyncio.gather(*(_status(board, row.id) for row in shown))
    questions = [
        (status, waits)
        for status in filter(None, statuses)
        if (waits := [wait for wait in status.waiting if wait.asks and wait.asks["kind"] in ASKING.asks])
    ]
    return render(request, "inbox.html", questions=questions, total=total, offset=offset, size=_RUNS_A_PAGE)


async def _status(board: Board, run_id: str) -> RunStatus | None:
    try:
        return await board.run(run_id).status()
    except NoSuchRun:
        return None


@routes.post("/answer")
async def take_answer(request: web.Request) -> web.Response:
    asked, form = query_of(request, _Answered), await form_of(request)
    await answer(board_of(request), request, asked.id, asked.kind, asked.step, _data(asked.kind, form))
    return await see(request, asked.back, id=asked.id if asked.back == "run" else None, done="answered")


def _data(kind: str, form: MultiDict[str]) -> dict[str, Any]:
    if kind == "approval":
        return {"approved": json_in(form.get("approved", ""), "the decision"), "comment": form.get("comment") or None}
    if kind == "agent":
        return {"input": form.get("input", "")}
    fields = zip(form.getall("key", []), form.getall("value", []), form.getall("as", []), strict=False)
    return {key: json_in(value, f"the field {key!r}") if read_as == "json" else value for key, value, read_as in fields}
