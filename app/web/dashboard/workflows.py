"""Workflows and their versions."""

import asyncio
from collections import Counter, defaultdict

from aiohttp import web
from msgspec import Struct

from callboard.client.board import Board
from callboard.client.results import Publication
from callboard.client.triggers.statuses import TriggerStatus
from callboard.spec.program.refs import OWN_NAMESPACE, version_order
from callboard.web.api.definitions import AGENT_WORKFLOW
from callboard.web.dashboard.diagram import figures_of
from callboard.web.dashboard.display import clipped
from callboard.web.dashboard.pages import board_of, query_of, render, see
from callboard.web.replies import Rejected
from callboard.web.roles import needs

_SOURCE_SHOWN = 200_000

_Place = tuple[str, str, str]
"""A workflow's name, namespace and package."""

routes = web.RouteTableDef()


class _Query(Struct):
    digest: str | None = None


def _place_of(publication: Publication) -> _Place:
    return publication.name, publication.namespace, publication.package


async def _counts(board: Board) -> dict[_Place, dict[str | None, Counter[str]]]:
    """For each workflow, its runs by version and state."""
    counts: dict[_Place, dict[str | None, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for kind, count in (await board.listing.census(fresh=False)).kinds.items():
        counts[kind.workflow or "", kind.namespace, kind.package][kind.version][kind.state] += count
    return counts


async def _stopped_triggers(board: Board, shown: Publication) -> dict[str, TriggerStatus]:
    """Those that are paused, set aside or the like, by position."""
    return {
        found.position: found
        for found in await board.triggers(ask_node=False)
        if (found.workflow, found.namespace, found.version) == (shown.name, shown.namespace, shown.version)
        and found.state != "live"
    }


async def catalog_of(board: Board) -> list[list[Publication]]:
    """Each workflow's versions, newest first."""
    versions: dict[_Place, list[Publication]] = defaultdict(list)
    for found in await board.definitions.versions():
        versions[_place_of(found)].append(found)
    return [
        sorted(versions[key], key=lambda found: version_order(found.version or "0"), reverse=True)
        for key in sorted(versions)
    ]


def users_own(catalog: list[list[Publication]]) -> list[list[Publication]]:
    """Without those behind webhooks and the agent routes, which are reached only from their runs."""
    return [
        versions
        for versions in catalog
        if versions[0].namespace != OWN_NAMESPACE and versions[0].name != AGENT_WORKFLOW
    ]


def chosen_in(catalog: list[list[Publication]], digest: str | None) -> tuple[Publication, list[Publication]]:
    for versions in catalog:
        for found in versions:
            if found.digest == digest:
                return found, versions
    raise Rejected(404, "no such workflow is published")


@routes.get("/workflows")
@needs("viewer")
async def workflows(request: web.Request) -> web.Response:
    board = board_of(request)
    catalog, counts = users_own(await catalog_of(board)), await _counts(board)
    totals = {newest.digest: sum(counts[_place_of(newest)].values(), Counter[str]()) for newest, *_ in catalog}
    return render(request, "workflows.html", catalog=catalog, counts=totals)


@routes.get("/workflow")
@needs("viewer")
async def workflow(request: web.Request) -> web.Response:
    board = board_of(request)
    shown, versions = chosen_in(await catalog_of(board), query_of(request, _Query).digest)
    program = shown.document.entry
    lines = [] if shown.is_code else clipped(shown.text, _SOURCE_SHOWN).removesuffix("\n").split("\n")
    return render(
        request,
        "workflow.html",
        shown=shown,
        versions=versions,
        counts=(await _counts(board))[_place_of(shown)],
        triggers=shown.triggers,
        stopped=await _stopped_triggers(board, shown) if shown.triggers else {},
        figures=None if shown.is_code else await asyncio.to_thread(figures_of, program),
        lines=lines,
    )


@routes.post("/workflow/triggers/{verb:pause|resume}")
@needs("operator")
async def steer_triggers(request: web.Request) -> web.Response:
    board, verb = board_of(request), request.match_info["verb"]
    shown, _ = chosen_in(await catalog_of(board), query_of(request, _Query).digest)
    await (board.pause_triggers if verb == "pause" else board.resume_triggers)(shown.ref)
    return await see(request, "workflow", digest=shown.digest, done=f"triggers_{verb}d")


@routes.post("/workflow/undeploy")
@needs("admin")
async def undeploy(request: web.Request) -> web.Response:
    board = board_of(request)
    shown, _ = chosen_in(await catalog_of(board), query_of(request, _Query).digest)
    await board.withdraw(shown)
    return await see(request, "workflows", done="undeployed")
