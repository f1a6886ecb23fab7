"""What all pages share: templates, links, forms, and errors as pages."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler
from multidict import MultiDict
from zlib_ng.zlib_ng import crc32

from callboard.client.board import Board
from callboard.spec.errors import CallboardError, Refused
from callboard.spec.program.callers import ROLES
from callboard.spec.values.long_numbers import decode_json
from callboard.web.api.declaring import checked, in_time, parsed
from callboard.web.dashboard.display import FILTERS
from callboard.web.keys import BOARD
from callboard.web.replies import status_of
from callboard.web.roles import caller, check_role, needs, role_in_words
from callboard.web.sign_in import HOME, SIGN_OUT

if TYPE_CHECKING:
    from jinja2 import Environment

PAGE_SIZE = 50

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_PATIENCE_SEC = 2
_NOTICES = {
    "started": "The run has started.",
    "in_line": "The run is stored, and begins as soon as its limit lets it.",
    "sent": "The run has taken the event.",
    "cancel": "The run has been asked to stop.",
    "terminate": "The run has been terminated.",
    "retry": "The run has been retried.",
    "run_paused": "The run is paused.",
    "run_resumed": "The run has been resumed.",
    "answered": "The run has your answer.",
    "resent": "Sent again, and delivered.",
    "bulk_stop": "The action has been asked to stop.",
    "triggers_paused": "The triggers are paused, and their events are kept.",
    "triggers_resumed": "The triggers are live again.",
    "undeployed": "The workflow has been undeployed. Its runs go on.",
    "purged": "Deleted.",
    "pause": "The schedule is paused.",
    "resume": "The schedule has been resumed.",
    "trigger": "The schedule has started this run.",
    "delete": "The schedule has been deleted.",
}
_CAUTIONS = {
    "kept": "Nothing in the run has taken the event so far. The run keeps it for later.",
    "fire_queued": "No run has started yet: this one is queued until the last one has ended.",
}
"""A link names one by its key, so that nobody else's link can put words on the page."""

_T = TypeVar("_T")
_log = logging.getLogger("callboard.web")


def link(page: str, **query: object) -> str:
    """Ids go in the query: in a path, a browser would read `..` as a step up."""
    given = {name: value for name, value in query.items() if value not in (None, "", 0, [])}
    return f"{HOME}{page}?{urlencode(given, doseq=True, errors='backslashreplace')}" if given else HOME + page


@cache
def _assets() -> dict[str, Path]:
    return {path.name: path for path in sorted(Path(__file__).with_name("static").iterdir())}


@cache
def _asset(name: str) -> str:
    """The version is in the path, so that it also holds for the scripts that a script imports."""
    version = crc32(b"".join(path.read_bytes() for path in _assets().values()))
    return link(f"static/{version}/{name}")


@needs(*ROLES)
async def static(request: web.Request) -> web.FileResponse:
    if (path := _assets().get(request.match_info["name"])) is None:
        raise web.HTTPNotFound
    return web.FileResponse(path)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        extensions=["jinja2.ext.loopcontrols"],
        lstrip_blocks=True,
    )
    environment.filters.update(FILTERS)
    environment.globals.update(link=link, asset=_asset, sign_out=SIGN_OUT)
    environment.globals.update(person=caller, role_in_words=role_in_words, may=lambda *roles: caller().has(*roles))
    return environment


def render(request: web.Request, template: str, http_status: int = 200, **values: Any) -> web.Response:
    done = request.query.get("done", "")
    text = _templates().get_template(template).render(values, notice=_NOTICES.get(done), caution=_CAUTIONS.get(done))
    body = text.encode(errors="backslashreplace")
    return web.Response(body=body, status=http_status, content_type="text/html", charset="utf-8")


def board_of(request: web.Request) -> Board:
    return request.config_dict[BOARD]


def query_of(request: web.Request, shape: type[_T]) -> _T:
    """A field that was left empty counts as not given."""
    given = {name: value for name, value in request.query.items() if value}
    query: _T = checked(given, shape, "the address", strict=False)
    return query


async def form_of(request: web.Request) -> MultiDict[str]:
    try:
        fields = await request.post()
    except (ValueError, LookupError, web.RequestPayloadError):
        raise Refused("the form cannot be read") from None
    # A browser sends each line break as CR LF, whatever was typed.
    return MultiDict((name, text.replace("\r\n", "\n")) for name, text in fields.items() if isinstance(text, str))


def json_in(text: str, what: str) -> Any:
    return parsed(text.encode(errors="backslashreplace"), decode_json, what) if text.strip() else None


async def unless_slow(call: Awaitable[_T]) -> _T | None:
    """For a part that needs every partition, on a page that matters most when one of them is down."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SEC):
            return await call
    return None


async def see(request: web.Request, page: str, **query: object) -> web.Response:
    """After a change. Pages read the index as it is, so this is where it is brought up to date."""
    await unless_slow(board_of(request).listing.catch_up())
    return web.Response(status=303, headers={"Location": link(page, **query)})


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    response: web.StreamResponse
    try:
        check_role(request)
        # Going through all dead letters takes as long as it takes.
        response = await (handler(request) if "all" in request.query else in_time(handler(request)))
    except CallboardError as error:
        response = _error_page(request, status_of(error), str(error))
    except web.HTTPError as error:
        response = _error_page(request, error.status, "there is no such page" if error.status == 404 else error.reason)
    except ConnectionError:
        raise
    except Exception:
        _log.exception("an internal error in %s %r", request.method, request.path)
        response = _error_page(request, 500, "an internal error; the node's log has the details")
    response.headers["Content-Security-Policy"] = _POLICY
    if isinstance(response, web.FileResponse):
        response.headers["Cache-Control"] = "private, max-age=31536000"  # Its link changes with its content.
    return response


def _error_page(request: web.Request, status: int, message: str) -> web.Response:
    return render(request, "error.html", status, status=status, message=message)
