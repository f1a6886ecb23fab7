"""Schedules, with when each fires next and how its last fires went."""

from aiohttp import web

from callboard.web.api.declaring import Paging
from callboard.web.dashboard.pages import PAGE_SIZE, board_of, query_of, render, see
from callboard.web.replies import Rejected
from callboard.web.roles import needs

routes = web.RouteTableDef()


class _Named(Paging, kw_only=True):
    id: str


@routes.get("/schedules")
@needs("viewer")
async def schedules(request: web.Request) -> web.Response:
    calls = board_of(request).schedules
    total = len(await calls.ids())
    # The last page stands in for one whose schedules have all been deleted.
    offset = min(query_of(request, Paging).offset, max(total - 1, 0) // PAGE_SIZE * PAGE_SIZE)
    shown = await calls.list(limit=PAGE_SIZE, offset=offset)
    return render(request, "schedules.html", schedules=shown, total=total, offset=offset, size=PAGE_SIZE)


@routes.post("/schedules/{verb:pause|resume|trigger|delete}")
@needs("operator")
async def steer(request: web.Request) -> web.Response:
    calls, named, verb = board_of(request).schedules, query_of(request, _Named), request.match_info["verb"]
    if verb != "trigger":
        await {"pause": calls.pause, "resume": calls.resume, "delete": calls.delete}[verb](named.id)
        return await see(request, "schedules", offset=named.offset, done=verb)
    fire = await calls.fire(named.id)
    if fire.fate == "skipped":
        raise Rejected(409, f"no run has started: {fire.reason or 'the overlap policy skipped this one'}")
    if fire.fate == "queued":
        return await see(request, "schedules", offset=named.offset, done="fire_queued")
    return await see(request, "run", id=fire.run_id, done=verb)
