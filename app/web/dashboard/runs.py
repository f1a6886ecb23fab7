"""The list of runs."""

from collections import Counter
from typing import Any, TypeVar, get_args

from aiohttp import web
from msgspec import structs

from callboard.client.bulk.actions import applicable_actions
from callboard.client.listing import RunFilter
from callboard.client.results import RunState
from callboard.web.api.declaring import Count, checked_query
from callboard.web.api.runs import FilterQuery
from callboard.web.dashboard.pages import PAGE_SIZE, board_of, render
from callboard.web.roles import caller, needs

routes = web.RouteTableDef()

_Query = TypeVar("_Query", bound=FilterQuery)


class _ListQuery(FilterQuery):
    offset: Count = 0
    after: str | None = None


def filter_query_of(request: web.Request, shape: type[_Query]) -> _Query:
    """The search box is `q`. A field that was left empty counts as not given."""
    given = [(name, value) for name, value in request.query.items() if value.strip() and name != "done"]
    named = [("id_contains", value.strip()) if name == "q" else (name, value) for name, value in given]
    query: _Query = checked_query(named, shape, "the address")
    return query


def as_address(query: FilterQuery) -> dict[str, Any]:
    """Only its filters, for a link."""
    return {"q" if name == "id_contains" else name: getattr(query, name) for name in FilterQuery.__struct_fields__}


@routes.get("/runs")
@needs("viewer")
async def runs(request: web.Request) -> web.Response:
    listing, query = board_of(request).listing, filter_query_of(request, _ListQuery)
    wanted = query.filter
    kinds = (await listing.census(fresh=False)).kinds
    page = await listing.page(wanted, limit=PAGE_SIZE, offset=query.offset, after=query.after, fresh=False)
    counts = Counter[str](dict.fromkeys(get_args(RunState), 0))
    own = [kind for kind in kinds if query.workflow in (None, kind.workflow)]
    for kind in own:
        counts[kind.state] += kinds[kind]
    return render(
        request,
        "runs.html",
        page=page,
        query=as_address(query),
        counts=counts,
        is_narrowed=structs.replace(wanted, workflow=None, state=None) != RunFilter(),
        workflows=sorted(filter(None, {query.workflow, *(kind.workflow for kind in kinds)})),
        machine_states=sorted(filter(None, {query.in_state, *(kind.machine_state for kind in own)})),
        size=PAGE_SIZE,
        actions=applicable_actions(query.state) if wanted.in_words() and caller().has("operator") else [],
    )
