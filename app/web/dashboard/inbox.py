"""What waits for a person, and the answers."""

from itertools import groupby
from typing import Any, Literal

from aiohttp import web
from msgspec import Struct
from multidict import MultiDict

from callboard.client.inbox import Question
from callboard.web.dashboard.forms import answer_in, form_for
from callboard.web.dashboard.pages import board_of, form_of, json_in, query_of, render, see
from callboard.web.roles import needs

_RUNS_A_PAGE = 20
_QUESTIONS_A_RUN = 20

routes = web.RouteTableDef()


class _Page(Struct):
    after: str = ""


class _Named(_Page, kw_only=True):
    id: str
    question: str
    back: Literal["inbox", "run"] = "inbox"


@routes.get("/inbox")
@needs("viewer", "approver")
async def inbox(request: web.Request) -> web.Response:
    inbox, after = board_of(request).inbox, query_of(request, _Page).after
    page = await inbox.page(after=after, limit=_RUNS_A_PAGE, fresh=False)
    is_first = not after or (not page.questions and page.after is None)
    if after and is_first:  # All that was on this page has been answered.
        page = await inbox.page(limit=_RUNS_A_PAGE, fresh=False)
    by_run = [list(questions) for _, questions in groupby(page.questions, lambda question: question.run_id)]
    runs = [(questions[:_QUESTIONS_A_RUN], len(questions[_QUESTIONS_A_RUN:])) for questions in by_run]
    return render(request, "inbox.html", runs=runs, page=page, after=after, is_first=is_first, form_for=form_for)


@routes.get("/question")
@needs("viewer", "approver")
async def question(request: web.Request) -> web.Response:
    """All of one, however long."""
    named = query_of(request, _Named)
    found = await board_of(request).inbox.question(named.id, named.question)
    return render(request, "question.html", question=found, form_for=form_for)


@routes.post("/answer")
@needs("approver")
async def take_answer(request: web.Request) -> web.Response:
    inbox, named, form = board_of(request).inbox, query_of(request, _Named), await form_of(request)
    answer = _answer(await inbox.question(named.id, named.question), form)
    await inbox.answer(named.id, named.question, answer)
    place = {"id": named.id} if named.back == "run" else {"after": named.after}
    return await see(request, named.back, **place, done="answered")


def _answer(question: Question, form: MultiDict[str]) -> Any:
    if question.kind == "ask":
        return answer_in(form, form_for(question.fields))
    if question.kind == "approval":
        return {"approved": json_in(form.get("approved", ""), "the decision"), "comment": form.get("comment") or None}
    if question.kind == "agent":
        return {"input": form.get("input", "")}
    fields = zip(form.getall("key", []), form.getall("value", []), form.getall("as", []), strict=False)
    return {key: json_in(value, f"the field {key!r}") if read_as == "json" else value for key, value, read_as in fields}
