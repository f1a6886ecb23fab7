"""The REST routes: a thin layer on the Python client."""

from functools import cache

from aiohttp import web

from callboard.client.board import Board
from callboard.spec.program.callers import ROLES
from callboard.web.api import (
    agents,
    bulk,
    definitions,
    documents,
    events,
    health,
    hooks,
    metrics,
    people,
    runs,
    schedules,
    secrets,
    starting,
    tables,
    tokens,
    tools,
    triggers,
    webhooks,
)
from callboard.web.api.declaring import Object, Routes
from callboard.web.api.openapi import document_of
from callboard.web.roles import needs

route = Routes("health")


@route("GET /openapi.json")
@needs(*ROLES)
async def get_openapi() -> Object:
    """This document."""
    return _document()


# `starting` is first because routes with the same beginning are tried in order.
_FAMILIES = (
    starting,
    definitions,
    runs,
    bulk,
    events,
    hooks,
    people,
    agents,
    tables,
    documents,
    secrets,
    webhooks,
    schedules,
    triggers,
    tokens,
    tools,
)
ROUTES = [declared for family in (*_FAMILIES, health, metrics) for declared in family.route] + route


@cache
def _document() -> Object:
    return document_of(ROUTES)


def add_routes(app: web.Application, board: Board) -> None:
    for declared in ROUTES:
        app.router.add_route(declared.method, declared.pattern, declared.handler(board))
