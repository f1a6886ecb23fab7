"""Values and errors as JSON responses."""

import json
import logging
from typing import Any

import msgspec
from aiohttp import web

from callboard.activities.steps.refusals import Taken, Unknown
from callboard.client.access.tokens import NoSuchToken, TokenExists
from callboard.client.hooks.receiving import NoSuchHook
from callboard.client.hooks.signatures import BadSignature
from callboard.client.inbox import NotAsked
from callboard.client.scheduling.schedules import NoSuchSchedule, ScheduleExists
from callboard.spec.errors import (
    AlreadyStarted,
    CallboardError,
    InvalidDocument,
    NoSuchRun,
    QueueFull,
    Refused,
    StoreFull,
    WorkflowError,
)
from callboard.spec.program.callers import Forbidden
from callboard.spec.values.json_form import digits_or_text, json_form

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
    problems: list[dict[str, Any]] | None = None


_STATUSES: dict[type[CallboardError], int] = {
    **dict.fromkeys((NoSuchHook, NoSuchRun, NoSuchSchedule, NoSuchToken, Unknown), 404),
    **dict.fromkeys((AlreadyStarted, NotAsked, ScheduleExists, Taken, TokenExists), 409),
    BadSignature: 401,
    QueueFull: 429,
    Forbidden: 403,
    StoreFull: 507,
    Refused: 400,
    CallboardError: 503,
}


def reply(value: Any, status: int = 200) -> web.Response:
    try:
        plain = _plain(value)
        try:
            body = _encode(plain)
        except UnicodeEncodeError:  # A lone surrogate, which only the standard library writes as an escape.
            body = json.dumps(plain, default=lambda digits: float(bytes(digits))).encode()
    except (WorkflowError, ValueError) as error:
        raise Rejected(406, f"the reply has no JSON form: {error}") from None
    return web.Response(body=body, status=status, content_type="application/json")


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        fields = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
        is_sparse = value.__struct_config__.omit_defaults
        return {name: _plain(item) for name, item in fields if item is not None or not is_sparse}
    if type(value) is list and value and isinstance(value[0], msgspec.Struct):
        return [_plain(item) for item in value]
    return json_form(value, digits_or_text)


def status_of(error: CallboardError) -> int:
    if isinstance(error, Rejected):
        return error.status
    if isinstance(error, WorkflowError):
        code = error.error_detail.get("code") if isinstance(error.error_detail, dict) else None
        if error.error_type == "EventDeliveryError" and code == 500:  # The run had failed before the event came.
            return 409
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
