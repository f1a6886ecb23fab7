"""Schedules, with when each fires next and how its last fires went."""

from aiohttp import web
from msgspec import Struct

from callboard.web.api.declaring import Paging
from callboard.web.dashboard.pages import PAGE_SIZE, board_of, query_of, render, see

routes = web.RouteTableDef()


class _Named(Struct):
    id: str


@routes.get("/schedules")
async def schedules(request: web.Request) -> web.Response:
    desk, offset = board_of(request).schedules, query_of(request, Paging).offset
    shown, total = await desk.list(limit=PAGE_SIZE, offset=offset), len(await desk.ids())
    return render(request, "schedules.html", schedules=shown, total=total, offset=offset, size=PAGE_SIZE)


@routes.post("/schedules/{verb:pause|resume|trigger|delete}")
async def steer(request: web.Request) -> web.Response:
    desk, schedule_id, verb = board_of(request).schedules, query_of(request, _Named).id, request.match_info["verb"]
    if verb != "trigger":
        await {"pause": desk.pause, "resume": desk.resume, "delete": desk.delete}[verb](schedule_id)
        return await see(request, "schedules", done=verb)
    run_id = await desk.trigger(schedule_id)
    return await (see(request, "run", id=run_id, done=verb) if run_id else see(request, "schedules", done="overlap"))
