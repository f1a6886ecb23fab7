"""The queues of limits, with how many wait in each."""

from aiohttp import web
from msgspec import Struct

from callboard.web.dashboard.pages import board_of, query_of, render
from callboard.web.roles import needs

_QUEUES_LISTED = 100

routes = web.RouteTableDef()


class _Query(Struct):
    name: str | None = None


@routes.get("/queues")
@needs("viewer")
async def queues(request: web.Request) -> web.Response:
    name = query_of(request, _Query).name
    found = await board_of(request).queues(name, fresh=False)
    return render(request, "queues.html", queues=found[:_QUEUES_LISTED], total=len(found), name=name)
