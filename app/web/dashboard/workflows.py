"""Workflows and their versions, and starting a run of one."""

import asyncio
import json
from collections import Counter, defaultdict
from contextlib import suppress

from aiohttp import web
from msgspec import Struct

from callboard.client.board import Board
from callboard.client.results import Publication
from callboard.spec.errors import CallboardError
from callboard.spec.program.refs import OWN_NAMESPACE, version_order
from callboard.spec.values.json_form import json_form
from callboard.web.api.definitions import AGENT_WORKFLOW
from callboard.web.dashboard.diagram import figures_of
from callboard.web.dashboard.display import clipped
from callboard.web.dashboard.overview import by_workflow
from callboard.web.dashboard.pages import board_of, form_of, json_in, query_of, render, see
from callboard.web.replies import Rejected

_SOURCE_SHOWN = 200_000

routes = web.RouteTableDef()


class _Query(Struct):
    digest: str | None = None
    like: str | None = None
    """A run whose input to begin with."""


async def _catalog(board: Board) -> list[list[Publication]]:
    """Each workflow's versions, newest first."""
    versions: dict[tuple[str, str, str], list[Publication]] = defaultdict(list)
    for found in await board.definitions.versions():
        versions[found.name, found.namespace, found.package].append(found)
    return [
        sorted(versions[key], key=lambda found: version_order(found.version or "0"), reverse=True)
        for key in sorted(versions)
    ]


def _users_own(catalog: list[list[Publication]]) -> list[list[Publication]]:
    """Without those behind webhooks and the agent routes, which are reached only from their runs."""
    return [
        versions
        for versions in catalog
        if versions[0].namespace != OWN_NAMESPACE and versions[0].name != AGENT_WORKFLOW
    ]


def _chosen(catalog: list[list[Publication]], digest: str | None) -> tuple[Publication, list[Publication]]:
    for versions in catalog:
        for found in versions:
            if found.digest == digest:
                return found, versions
    raise Rejected(404, "no such workflow is published")


@routes.get("/workflows")
async def workflows(request: web.Request) -> web.Response:
    board = board_of(request)
    counts = defaultdict(Counter, by_workflow((await board.listing.census(fresh=False)).kinds))
    return render(request, "workflows.html", catalog=_users_own(await _catalog(board)), counts=counts)


@routes.get("/workflow")
async def workflow(request: web.Request) -> web.Response:
    board = board_of(request)
    shown, versions = _chosen(await _catalog(board), query_of(request, _Query).digest)
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for kind, count in (await board.listing.census(fresh=False)).kinds.items():
        if kind.workflow == shown.name:
            counts[kind.version][kind.state] += count
    program = shown.document.entry
    lines = [] if shown.is_code else clipped(shown.text, _SOURCE_SHOWN).removesuffix("\n").split("\n")
    return render(
        request,
        "workflow.html",
        shown=shown,
        versions=versions,
        counts=counts,
        triggers=program.triggers,
        figures=None if shown.is_code else await asyncio.to_thread(figures_of, program),
        lines=lines,
    )


@routes.get("/start")
async def start_form(request: web.Request) -> web.Response:
    board, query = board_of(request), query_of(request, _Query)
    everything = await _catalog(board)
    if not (catalog := _users_own(everything)) and query.digest is None:
        return render(request, "start.html", catalog=catalog)
    chosen, versions = _chosen(everything, query.digest or catalog[0][0].digest)
    catalog += [] if versions in catalog else [versions]
    values = chosen.document.entry.body.defaults
    if chosen.is_code:
        values = dict.fromkeys(chosen.input_fields or ())
    if query.like is not None:
        with suppress(CallboardError):
            earlier = board.run(query.like)
            if (at := (await earlier.status()).started_at) and (beginning := await earlier.beginning(at)):
                values = values if beginning.input in (None, {}) else beginning.input
    text = "" if values in (None, {}) else json.dumps(json_form(values), ensure_ascii=False, indent=2)
    return render(request, "start.html", catalog=catalog, chosen=chosen, input=text)


@routes.post("/start")
async def start(request: web.Request) -> web.Response:
    board, form = board_of(request), await form_of(request)
    chosen, _ = _chosen(await _catalog(board), form.get("digest"))
    values = json_in(form.get("input", ""), "the input")
    run = await board.start(chosen.ref, values, id=form.get("id", "").strip() or None)
    return await see(request, "run", id=run.id, done="started")
