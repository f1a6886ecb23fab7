"""Events that went nowhere."""

from typing import Annotated, Any

from aiohttp import web
from msgspec import UNSET, Meta, Struct

from callboard.client.dead_letters import BOOKMARK, DeadLetter
from callboard.web.dashboard.edits import is_unchanged, text_to_edit, with_types_of
from callboard.web.dashboard.pages import PAGE_SIZE, board_of, form_of, json_in, query_of, render, see
from callboard.web.replies import Rejected
from callboard.web.roles import needs

routes = web.RouteTableDef()


class _Query(Struct):
    after: Annotated[str, Meta(pattern=BOOKMARK)] = ""
    id: str | None = None
    all: bool = False

    @property
    def ids(self) -> list[str] | None:
        return None if self.all else [self.id or ""]


@routes.get("/dead-letters")
@needs("viewer")
async def dead_letters(request: web.Request) -> web.Response:
    after = query_of(request, _Query).after
    letters, onward = await board_of(request).dead_letters.page(after=after, limit=PAGE_SIZE)
    return render(request, "dead_letters.html", letters=letters, after=after, onward=onward, body_of=_body_of)


@routes.get("/dead-letter")
@needs("operator")
async def dead_letter(request: web.Request) -> web.Response:
    letter = await board_of(request).dead_letters.get(query_of(request, _Query).id or "")
    return render(request, "dead_letter.html", letter=letter, body_of=_body_of)


def _body_of(letter: DeadLetter) -> str:
    data = letter.event and letter.event["data"]
    return text_to_edit(data) if letter.is_readable else str(data)


def _data_for(letter: DeadLetter, text: str) -> Any:
    edited = json_in(text, "the data")
    if letter.event is None or not letter.is_readable:
        return edited
    return UNSET if is_unchanged(edited, letter.event["data"]) else with_types_of(letter.event["data"], edited)


@routes.post("/dead-letters/resend")
@needs("operator")
async def resend(request: web.Request) -> web.Response:
    query, text = query_of(request, _Query), (await form_of(request)).get("data", "")
    letters = board_of(request).dead_letters
    data = _data_for(await letters.get(query.id or ""), text) if text.strip() else UNSET
    if not (outcomes := await letters.resend(query.ids, data=data)):
        raise Rejected(409, "nothing was sent, since somebody else has just resent or deleted it")
    if refusals := list(filter(None, outcomes.values())):
        if len(outcomes) == 1:
            raise Rejected(409, f"it was not delivered, and stays here with its own data: {refusals[0]}")
        how_many = f"{len(refusals):,} of {len(outcomes):,}"
        raise Rejected(409, f"{how_many} were not delivered, and stay here; the first: {refusals[0]}")
    return await see(request, "dead-letters", after=query.after, done="resent")


@routes.post("/dead-letters/purge")
@needs("operator")
async def purge(request: web.Request) -> web.Response:
    query = query_of(request, _Query)
    await board_of(request).dead_letters.purge(query.ids)
    return await see(request, "dead-letters", after=query.after, done="purged")
