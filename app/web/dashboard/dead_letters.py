"""Events that went nowhere."""

from typing import Annotated

from aiohttp import web
from msgspec import UNSET, Meta, Struct

from callboard.client.dead_letters import BOOKMARK
from callboard.web.dashboard.pages import PAGE_SIZE, board_of, form_of, json_in, query_of, render, see
from callboard.web.replies import Rejected

routes = web.RouteTableDef()


class _Query(Struct):
    after: Annotated[str, Meta(pattern=BOOKMARK)] = ""
    id: str | None = None
    all: bool = False

    @property
    def ids(self) -> list[str] | None:
        return None if self.all else [self.id or ""]


@routes.get("/dead-letters")
async def dead_letters(request: web.Request) -> web.Response:
    after = query_of(request, _Query).after
    letters, onward = await board_of(request).dead_letters.page(after=after, limit=PAGE_SIZE)
    return render(request, "dead_letters.html", letters=letters, after=after, onward=onward)


@routes.post("/dead-letters/resend")
async def resend(request: web.Request) -> web.Response:
    query, text = query_of(request, _Query), (await form_of(request)).get("data", "")
    data = json_in(text, "the data") if text.strip() else UNSET
    outcomes = await board_of(request).dead_letters.resend(query.ids, data=data)
    if refusals := list(filter(None, outcomes.values())):
        how_many = "" if len(outcomes) == 1 else f"{len(refusals):,} of {len(outcomes):,} stay here; the first: "
        raise Rejected(409, how_many + refusals[0])
    return await see(request, "dead-letters", after=query.after, done="resent")


@routes.post("/dead-letters/purge")
async def purge(request: web.Request) -> web.Response:
    query = query_of(request, _Query)
    await board_of(request).dead_letters.purge(query.ids)
    return await see(request, "dead-letters", after=query.after, done="purged")
