"""One action on all the runs that pass a filter."""

from typing import Annotated, Any, cast

from aiohttp import web
from msgspec import UNSET, Meta, Struct, UnsetType

from callboard.client.board import Board
from callboard.client.bulk.actions import BulkAction, Details
from callboard.client.bulk.jobs import BulkReport
from callboard.web.api.declaring import Count, ExactBody, Routes
from callboard.web.api.runs import FilterQuery
from callboard.web.replies import reply
from callboard.web.roles import needs

route = Routes("runs")


class BulkOrder(ExactBody, forbid_unknown_fields=True):
    action: BulkAction
    dry_run: bool = False
    id: str | None = None
    at_most: Count | None = None
    reason: str | UnsetType = UNSET
    force: bool | UnsetType = UNSET
    event_type: str | UnsetType = UNSET
    data: Any = UNSET
    topic: str | UnsetType = UNSET
    metadata: dict[str, Any] | UnsetType = UNSET
    event_id: str | UnsetType = UNSET

    @property
    def details(self) -> Details:
        given = {name: getattr(self, name) for name in Details.__annotations__}
        return cast("Details", {name: value for name, value in given.items() if value is not UNSET})


class BulkQuery(Struct):
    limit: Annotated[int, Meta(ge=0, le=1000)] = 100


@route("POST /bulk", 202, gives=BulkReport)
@needs("operator")
async def start_bulk_action(board: Board, query: FilterQuery, body: BulkOrder) -> web.Response:
    """Act on all the runs that pass the filter in the query. Answers once that is stored, or with 200 for a dry run.

    It refuses more runs than `at_most`. With the `id` of an earlier action it starts nothing, and reports on that one.
    """
    if body.dry_run:
        return reply((await board.bulk.select(body.action, query.filter, **body.details)).report)
    job = await board.bulk.start(body.action, query.filter, id=body.id, at_most=body.at_most, **body.details)
    return reply(await job.report(), 202)


@route("GET /bulk")
@needs("viewer")
async def list_bulk_actions(board: Board, query: BulkQuery) -> list[BulkReport]:
    """Newest first."""
    return await board.bulk.list(limit=query.limit)


@route("GET /bulk/{bulk_id}")
@needs("viewer")
async def get_bulk_action(board: Board, bulk_id: str) -> BulkReport:
    """What it has done so far."""
    return await board.bulk.job(bulk_id).report()


@route("POST /bulk/{bulk_id}/stop")
@needs("operator")
async def stop_bulk_action(board: Board, bulk_id: str) -> BulkReport:
    """The runs to which the order is on its way still get it, and no others."""
    await (job := board.bulk.job(bulk_id)).stop()
    return await job.report()
