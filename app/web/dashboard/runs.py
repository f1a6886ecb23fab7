"""The list of runs."""

from collections import Counter
from typing import get_args

from aiohttp import web
from msgspec import Struct, structs

from callboard.client.listing import RunFilter
from callboard.client.results import RunState
from callboard.spec.errors import Refused
from callboard.spec.values.durations import parse_duration
from callboard.web.api.declaring import Count
from callboard.web.dashboard.pages import PAGE_SIZE, board_of, query_of, render

routes = web.RouteTableDef()


class _Query(Struct):
    workflow: str | None = None
    state: RunState | None = None
    in_state: str | None = None
    waiting_over: str | None = None
    q: str | None = None
    offset: Count = 0


@routes.get("/runs")
async def runs(request: web.Request) -> web.Response:
    listing, query = board_of(request).listing, query_of(request, _Query)
    try:
        waiting_over = None if query.waiting_over is None else parse_duration(query.waiting_over)
    except ValueError as error:
        raise Refused(f"waiting over: {error}") from None
    wanted = RunFilter(
        workflow=query.workflow,
        state=query.state,
        in_state=query.in_state,
        waiting_over=waiting_over,
        id_contains=query.q and query.q.strip(),
    )
    kinds = (await listing.census(fresh=False)).kinds
    page = await listing.page(wanted, limit=PAGE_SIZE, offset=query.offset, fresh=False)
    counts = Counter[str](dict.fromkeys(get_args(RunState), 0))
    own = [kind for kind in kinds if query.workflow in (None, kind.workflow)]
    for kind in own:
        counts[kind.state] += kinds[kind]
    return render(
        request,
        "runs.html",
        page=page,
        query=structs.asdict(query),
        counts=counts,
        is_narrowed=any((query.in_state, query.waiting_over, query.q)),
        workflows=sorted(filter(None, {query.workflow, *(kind.workflow for kind in kinds)})),
        machine_states=sorted(filter(None, {query.in_state, *(kind.machine_state for kind in own)})),
        size=PAGE_SIZE,
    )
