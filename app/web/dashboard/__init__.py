"""The pages for people."""

from aiohttp import web


def application() -> web.Application:
    return web.Application()
