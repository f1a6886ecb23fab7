"""Actions on all the runs that pass the list's filter."""

import os

from aiohttp import web
from msgspec import Struct, structs

from callboard.client.bulk.actions import BulkAction, Details
from callboard.web.api.declaring import Count, checked
from callboard.web.api.runs import FilterQuery
from callboard.web.dashboard.pages import board_of, form_of, json_in, query_of, render, see
from callboard.web.dashboard.runs import as_address, filter_query_of
from callboard.web.roles import needs

routes = web.RouteTableDef()


class _Choice(FilterQuery, kw_only=True):
    action: BulkAction


class _Form(Struct):
    id: str
    at_most: Count
    event_type: str = ""
    topic: str = "default"
    data: str = ""


class _Which(Struct):
    id: str


@routes.get("/bulk/new")
@needs("operator")
async def confirm(request: web.Request) -> web.Response:
    """Its form holds the count, so that no more runs are acted on than were shown, and an id, so that it acts once."""
    query = filter_query_of(request, _Choice)
    selection = await board_of(request).bulk.select(query.action, query.filter, **_details(query.action, None))
    pinned = structs.replace(query, started_before=selection.started_before.isoformat())
    return render(
        request,
        "bulk_new.html",
        report=selection.report,
        query=as_address(query),
        pinned=as_address(pinned),
        id=f"{query.action}-{os.urandom(6).hex()}",
    )


@routes.post("/bulk/new")
@needs("operator")
async def start(request: web.Request) -> web.Response:
    query = filter_query_of(request, _Choice)
    form: _Form = checked(dict(await form_of(request)), _Form, "the form", strict=False)
    details = _details(query.action, form)
    job = await board_of(request).bulk.start(query.action, query.filter, id=form.id, at_most=form.at_most, **details)
    return await see(request, "bulk/report", id=job.id)


@routes.get("/bulk")
@needs("viewer")
async def actions(request: web.Request) -> web.Response:
    return render(request, "bulk_list.html", reports=await board_of(request).bulk.list(fresh=False))


@routes.get("/bulk/report")
@needs("viewer")
async def report(request: web.Request) -> web.Response:
    job = board_of(request).bulk.job(query_of(request, _Which).id)
    return render(request, "bulk_report.html", report=await job.report())


@routes.post("/bulk/stop")
@needs("operator")
async def stop(request: web.Request) -> web.Response:
    await (job := board_of(request).bulk.job(query_of(request, _Which).id)).stop()
    return await see(request, "bulk/report", id=job.id, done="bulk_stop")


def _details(action: BulkAction, form: _Form | None) -> Details:
    """The event is typed after the runs are counted."""
    if action == "terminate":
        return {"reason": "the run was terminated from the dashboard"}
    if action != "send":
        return {}
    if form is None:
        return {"event_type": None}
    return {"event_type": form.event_type, "topic": form.topic, "data": json_in(form.data, "the data")}
