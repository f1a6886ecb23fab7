"""The first page: how things stand."""

import asyncio
from collections import Counter, defaultdict

from aiohttp import web

from callboard.client.inbox import ASKING, asking_the_caller
from callboard.client.listing import Kind, RunFilter
from callboard.spec.program.callers import ROLES
from callboard.web.dashboard.pages import board_of, link, render
from callboard.web.replies import reply
from callboard.web.roles import caller, needs

MOST_DEAD_LETTERS = 100

_MINUTES = 60
_RATE_MINUTES = 5
_TROUBLES_LISTED = 5

routes = web.RouteTableDef()


def _by_workflow(kinds: Counter[Kind]) -> dict[tuple[str, str], Counter[str]]:
    """For each name and namespace, its runs by state. Those with the most runs are first."""
    workflows: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for kind, count in kinds.items():
        workflows[kind.workflow or "", kind.namespace][kind.state] += count
    return dict(sorted(workflows.items(), key=lambda pair: (-pair[1].total(), pair[0])))


@routes.get("/")
@needs(*ROLES)
async def overview(request: web.Request) -> web.Response:
    if not caller().has("viewer"):
        return web.Response(status=303, headers={"Location": link("inbox" if caller().has("approver") else "start")})
    board = board_of(request)
    census, dead_letters, triggers, nodes = await asyncio.gather(
        board.listing.census(minutes=_MINUTES, fresh=False),
        board.dead_letters.count(most=MOST_DEAD_LETTERS),
        board.triggers(),
        board.nodes(),
    )
    parked = await board.listing.page(RunFilter(state="parked"), limit=_TROUBLES_LISTED, fresh=False)
    failed = await board.listing.last_ended(RunFilter(state="failed"), limit=_TROUBLES_LISTED, fresh=False)
    workflows = _by_workflow(census.kinds)
    # The present minute has only begun, so the rate is over what has passed of it and the whole ones before.
    minutes_passed = _RATE_MINUTES - 1 + board.clock.now_us() / 60e6 % 1
    recent = sum(census.minutes[-_RATE_MINUTES:], Counter[str]())
    return render(
        request,
        "overview.html",
        states=sum(workflows.values(), Counter[str]()),
        workflows=workflows,
        asking=sum(count for kind, count in census.kinds.items() if ASKING.admits(kind)),
        dead_letters=dead_letters,
        most_dead_letters=MOST_DEAD_LETTERS,
        minutes=census.minutes,
        rates={what: recent[what] / minutes_passed for what in ("started", "completed", "failed")},
        troubles=parked.runs + failed,
        triggers=triggers,
        nodes=[] if caller().is_confined else nodes,
        partitions=board.cluster.partitions,
        has_workflows=bool(board.definitions.known),
    )


@routes.get("/badges")
@needs(*ROLES)
async def badges(request: web.Request) -> web.Response:
    """The menu's counts, and what is wrong with the store. They come apart, so that no page waits for them."""
    board = board_of(request)
    counts = {}
    if caller().has("viewer", "approver"):
        counts["inbox"] = (await board.listing.page(asking_the_caller(), limit=0, fresh=False)).total
    if caller().has("viewer"):
        counts["dead-letters"] = await board.dead_letters.count(most=MOST_DEAD_LETTERS)
    return reply({"counts": counts, "trouble": board.cluster.contact.trouble})
