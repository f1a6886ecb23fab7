"""The HTTP server of a node."""

import asyncio
import errno
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec import Struct

from callboard.activities.secrets.store import SecretStore
from callboard.host.hosting import Hosted
from callboard.sources.files import PathLike
from callboard.spec.errors import Refused
from callboard.spec.limits import VALUE_SIZE
from callboard.spec.program.callers import ROLES
from callboard.web import api, dashboard
from callboard.web.address import HttpAddress, url_file
from callboard.web.authentication import authentication
from callboard.web.credentials import Credentials, token_of
from callboard.web.document_news import DocumentNews
from callboard.web.keys import (
    BOARD,
    DOCUMENT_NEWS,
    NODE,
    PUBLISHING,
    RESPONSES,
    SECRETS,
    WAITS,
    WORKFLOW_LABELS,
    Responses,
)
from callboard.web.oidc_settings import OidcSettings
from callboard.web.roles import needs
from callboard.web.sign_in import HOME, SignIn
from callboard.web.waits import Waits
from callboard.web.webhooks import Webhooks

if TYPE_CHECKING:
    from callboard.web.oidc import Provider

_DRAIN_SEC = 2
_BACKLOG = 2048

_log = logging.getLogger("callboard.web")
_protocol_log = logging.getLogger("callboard.web.protocol")
# aiohttp would log a malformed request by quoting it, token and all. Its sender is told in any case.
_protocol_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class Site(Struct, frozen=True):
    url: str
    link: str
    """Signs a browser in."""


def application(hosted: Hosted, credentials: Credentials) -> web.Application:
    board, responses = hosted.board, Responses()
    sign_in = SignIn(credentials, board.tokens, _provider())
    app = web.Application(
        middlewares=[authentication(credentials, sign_in, responses)], client_max_size=VALUE_SIZE.value
    )
    app[BOARD], app[NODE], app[RESPONSES] = board, hosted.node, responses
    app[SECRETS] = hosted.node.executor.dependencies[SecretStore]
    app[DOCUMENT_NEWS] = DocumentNews(board)
    app[PUBLISHING], app[WORKFLOW_LABELS], app[WAITS] = asyncio.Lock(), set(), Waits()
    app.cleanup_ctx.append(_background_work)
    api.add_routes(app, board)
    app.router.add_get("/", _go_home)
    app.router.add_get(HOME.rstrip("/"), _go_home)
    app.add_subapp(HOME, dashboard.application())
    return app


def _provider() -> "Provider | None":
    if (settings := OidcSettings.from_environment()) is None:
        return None
    try:
        from callboard.web.oidc import Provider
    except ModuleNotFoundError as error:
        advice = "install it with `pip install '.[oidc]'` in a clone of Callboard"
        raise Refused(f"signing in by OpenID Connect needs the library {error.name!r}; {advice}") from None
    return Provider(settings)


async def _background_work(app: web.Application) -> AsyncIterator[None]:
    await Webhooks(app[BOARD], app[SECRETS]).repair()
    telling = asyncio.create_task(app[DOCUMENT_NEWS].keep_telling())
    yield
    telling.cancel()


@needs(*ROLES)
async def _go_home(_: web.Request) -> web.Response:
    raise web.HTTPFound(HOME)


@asynccontextmanager
async def serving_http(hosted: Hosted, data: PathLike, address: HttpAddress) -> AsyncIterator[Site]:
    credentials = Credentials(token_of(data))
    runner = web.AppRunner(
        application(hosted, credentials),
        access_log=None,
        logger=_protocol_log,
        handler_cancellation=True,  # A caller who hangs up leaves no wait behind.
        shutdown_timeout=_DRAIN_SEC,
    )
    await runner.setup()
    try:
        await _listen(runner, address)
        url = address.url_at(runner.addresses[0][1])
        with suppress(OSError):  # With CALLBOARD_HTTP_TOKEN and a server elsewhere, there need be no data folder.
            url_file(data).write_text(url)
        yield Site(url, credentials.link_to(url))
    finally:
        asyncio.get_running_loop().call_later(_DRAIN_SEC / 2, runner.app[WAITS].stop_all)
        await runner.cleanup()


async def _listen(runner: web.AppRunner, address: HttpAddress) -> None:
    try:
        await web.TCPSite(runner, address.host, address.port, backlog=_BACKLOG).start()
    except OSError as error:
        if error.errno != errno.EADDRINUSE or not address.may_move:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise Refused(f"cannot listen on {address.host}:{address.port}: {cause}; change --http") from None
        _log.warning("port %d is in use, so HTTP is served on another; --http chooses one", address.port)
        await _listen(runner, HttpAddress(address.host, 0))
