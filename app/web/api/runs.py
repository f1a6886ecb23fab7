"""Looking at runs, and stopping or resuming them."""

from datetime import UTC
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct

from callboard.client.board import Board
from callboard.client.handle import TERMINATED
from callboard.client.history import HistoryItem
from callboard.client.index.filters import RunFilter, parse_filter
from callboard.client.results import RunState, RunStatus, RunSummary
from callboard.web.api.declaring import Count, Routes, Seconds, in_time
from callboard.web.api.progress import (
    Progress,
    Result,
    Standing,
    progress_of,
    reply_after_wait,
    standing_of,
)
from callboard.web.keys import WAITS
from callboard.web.replies import reply
from callboard.web.roles import needs

route = Routes("runs")

_PageSize = Annotated[int, Meta(ge=0, le=10_000)]


class FilterQuery(Struct):
    workflow: str | None = None
    state: RunState | None = None
    label: list[str] = []
    id: str | None = None
    id_contains: str | None = None
    version: str | None = None
    namespace: str | None = None
    started_after: str | None = None
    started_before: str | None = None
    in_state: str | None = None
    in_state_over: str | None = None
    waiting_over: str | None = None
    failing: bool = False

    @property
    def filter(self) -> RunFilter:
        given = {name: getattr(self, name) for name in FilterQuery.__struct_fields__}
        return parse_filter(given, UTC)


class RunQuery(FilterQuery):
    limit: _PageSize = 100
    offset: Count = 0
    after: str | None = None


class StatusQuery(Struct):
    variables: bool = False


class HistoryQuery(Struct):
    before: Annotated[int, Meta(ge=0)] | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000


class ResultQuery(Struct):
    timeout: Seconds = 60


class Termination(Struct, forbid_unknown_fields=True):
    reason: str = TERMINATED
    force: bool = False


@route("GET /runs", gives=list[RunSummary])
@needs("viewer")
async def list_runs(board: Board, request: web.Request, query: RunQuery) -> web.Response:
    """Newest first. The header `X-Total-Count` says how many there are, and `Link` leads to the next page."""
    page = await board.listing.page(query.filter, limit=query.limit, offset=query.offset, after=query.after)
    response = _page(request, page.runs, None if page.next is None else {"after": page.next})
    response.headers["X-Total-Count"] = str(page.total)
    return response


@route("GET /runs/{run_id}")
@needs("viewer")
async def get_run(board: Board, run_id: str, query: StatusQuery) -> RunStatus:
    """What `callboard status` shows: what the run waits for, and since when."""
    return await board.run(run_id).status(variables=query.variables)


@route("GET /runs/{run_id}/status")
@needs("viewer", "sender")
async def get_run_status(board: Board, run_id: str) -> Progress:
    """Its status and context and, once it has ended, its output or error."""
    return await progress_of(board, board.run(run_id))


@route("GET /runs/{run_id}/result", gives=Result, sets_own_deadline=True)
@needs("viewer", "sender")
async def get_run_result(board: Board, request: web.Request, run_id: str, query: ResultQuery) -> web.Response:
    """Wait for its end. Answers 202 if it is parked, or has not ended within `timeout` seconds."""
    run = board.run(run_id)
    await in_time(run.status())  # This gives an event that is about to start the run the time to do so.
    return await reply_after_wait(board, run, await request.app[WAITS].for_end(run.watch(), query.timeout))


@route("GET /runs/{run_id}/history", gives=list[HistoryItem])
@needs("viewer")
async def get_run_history(board: Board, request: web.Request, run_id: str, query: HistoryQuery) -> web.Response:
    """About `limit` of the latest items, oldest first. The header `Link` leads to those before them."""
    page = await board.run(run_id).history_page(before=query.before, limit=query.limit)
    return _page(request, page.items, None if page.before is None else {"before": page.before})


@route("GET /runs/{run_id}/queries/{name}")
@needs("viewer", "sender")
async def query_run(board: Board, run_id: str, name: str) -> Any:
    """What a Python run offers under that name. It changes nothing."""
    return await board.run(run_id).query(name)


@route("POST /runs/{run_id}/cancel")
@needs("operator")
async def cancel_run(board: Board, run_id: str) -> Standing:
    """Ask it to stop. Its `on_cancel` function runs first."""
    await (run := board.run(run_id)).cancel()
    return await standing_of(board, run)


@route("POST /runs/{run_id}/terminate")
@needs("operator")
async def terminate_run(board: Board, run_id: str, body: Termination) -> Standing:
    """Stop it at once. With `force` it also gives up a run that has failed."""
    await (run := board.run(run_id)).terminate(body.reason, force=body.force)
    return await standing_of(board, run)


@route("POST /runs/{run_id}/retry")
@needs("operator")
async def retry_run(board: Board, run_id: str) -> Standing:
    """Resume a failed or parked run at the task that failed."""
    await (run := board.run(run_id)).retry()
    return await standing_of(board, run)


@route("POST /runs/{run_id}/pause")
@needs("operator")
async def pause_run(board: Board, run_id: str) -> Standing:
    """Hold it until it is resumed. It keeps its mail, and its timers wait."""
    await (run := board.run(run_id)).pause()
    return await standing_of(board, run)


@route("POST /runs/{run_id}/resume")
@needs("operator")
async def resume_run(board: Board, run_id: str) -> Standing:
    """Let a run go on that `pause` has held."""
    await (run := board.run(run_id)).resume()
    return await standing_of(board, run)


def _page(request: web.Request, items: object, following: dict[str, Any] | None) -> web.Response:
    response = reply(items)
    if following is not None:
        response.headers["Link"] = (
            f'<{request.rel_url.without_query_params("offset").update_query(following)}>; rel="next"'
        )
    return response
