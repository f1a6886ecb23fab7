"""The pages for people. Each is whole HTML from the server, and a small script keeps it up to date."""

from aiohttp import web

from callboard.web.dashboard import bulk, dead_letters, inbox, overview, run, runs, schedules, workflows
from callboard.web.dashboard.pages import STATIC, guard


def application() -> web.Application:
    app = web.Application(middlewares=[guard])
    for module in (overview, runs, bulk, run, inbox, workflows, schedules, dead_letters):
        app.add_routes(module.routes)
    app.router.add_static("/static", STATIC)
    return app
