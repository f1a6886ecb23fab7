"""The pages for people. Each is whole HTML from the server, and a small script keeps it up to date."""

from aiohttp import web

from callboard.web.dashboard import bulk, dead_letters, inbox, overview, queues, run, runs, schedules, start, workflows
from callboard.web.dashboard.pages import guard, static


def application() -> web.Application:
    app = web.Application(middlewares=[guard])
    for module in (overview, runs, bulk, run, inbox, workflows, start, queues, schedules, dead_letters):
        app.add_routes(module.routes)
    app.router.add_get("/static/{version}/{name}", static)
    return app
