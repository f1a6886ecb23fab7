"""Values and errors as JSON responses."""

import logging
from typing import Any

import msgspec
from aiohttp import web

from callboard.spec.errors import AlreadyStarted, CallboardError, InvalidDocument, NoSuchRun, Refused, WorkflowError
from callboard.spec.json_form import json_form

_encode = msgspec.json.Encoder().encode
_log = logging.getLogger("callboard.web")


class Rejected(Refused):
    """A refusal with an HTTP status of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ErrorReply(msgspec.Struct, omit_defaults=True):
    error: str
    error_type: str | None = None
    problems: list[dict[str, Any]] = []


_STATUSES: dict[type[CallboardError], int] = {NoSuchRun: 404, AlreadyStarted: 409, Refused: 400, CallboardError: 503}


def reply(value: Any, status: int = 200) -> web.Response:
    """Values that come from a run go through `json_form` first."""
    try:
        body = _encode(value)
    except UnicodeEncodeError:  # A lone surrogate, which only the standard library writes as an escape.
        import json

        body = json.dumps(json_form(msgspec.to_builtins(value))).encode()
    return web.Response(body=body, status=status, content_type="application/json")


def status_of(error: CallboardError) -> int:
    if isinstance(error, Rejected):
        return error.status
    if isinstance(error, WorkflowError):
        code = error.error_detail.get("code") if isinstance(error.error_detail, dict) else None
        return code if type(code) is int and 400 <= code < 600 else 409
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))


def error_reply(error: Exception, request: web.Request) -> web.Response:
    if isinstance(error, web.HTTPError):
        response = reply(ErrorReply(_wording(error, request)), error.status)
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response
    if not isinstance(error, CallboardError):
        _log.error("an internal error in %s %r", request.method, request.path, exc_info=error)
        return reply(ErrorReply("an internal error; the node's log has the details"), 500)
    body = ErrorReply(str(error), error.error_type if isinstance(error, WorkflowError) else None)
    if isinstance(error, InvalidDocument):
        body.problems = [
            {"line": found.position.line, "column": found.position.column, "message": found.message, "hint": found.hint}
            for found in error.problems
        ]
    return reply(body, status_of(error))


def _wording(error: web.HTTPError, request: web.Request) -> str:
    if isinstance(error, web.HTTPMethodNotAllowed):
        return f"{request.path} takes {', '.join(sorted(error.allowed_methods))}, not {request.method}"
    if error is request.match_info.http_exception:
        return f"there is no route {request.path}; /openapi.json lists them"
    return error.text or error.reason
