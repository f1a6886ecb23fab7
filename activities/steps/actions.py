"""Registered actions that call the outside: `steps.http` and `steps.db`."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct, structs

from callboard.activities.common.declaring import checking_input, declare
from callboard.activities.http import activities as http
from callboard.activities.http.inputs import Request
from callboard.activities.http.statuses import status_detail
from callboard.activities.secrets.access import masked
from callboard.activities.sql import activities as sql
from callboard.activities.steps.secret_texts import Path, Text, fill_in, filled
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.program.activities import (
    ATTEMPTS_IF_THROTTLED,
    TOO_MANY_REQUESTS,
    ActivityContext,
    RetryPolicy,
    Terms,
)
from callboard.spec.values.json_form import json_form

ONE_CALL = RetryPolicy(max_attempts=1, timeout_sec=None, attempts_if_throttled=ATTEMPTS_IF_THROTTLED)
"""What limits it is the silence of the server."""
SILENCE_SEC = 30.0

_ONE_QUERY = RetryPolicy(max_attempts=1)
_FORM = "application/x-www-form-urlencoded"
_QUOTED_REPLY = 300


class HttpAction(Struct, frozen=True, kw_only=True):
    """Calls a registered action of the kind `http`. Gives the reply's body."""

    action: str = "the action"
    method: str
    url: Text
    headers: dict[str, Text] = {}
    content_type: str = "application/json"
    properties: dict[str, Any] = {}
    secret_paths: list[Path] = []


async def body_of_reply(name: str, request: Request, context: ActivityContext) -> Any:
    """Parsed if it is JSON, and None if it is empty. A status outside 200 to 299 fails."""
    now = asyncio.get_running_loop().time
    try:
        async with asyncio.timeout(SILENCE_SEC) as silence:

            def note_heard() -> None:
                if not silence.expired():
                    silence.reschedule(now() + SILENCE_SEC)

            reply = await http.send(request, context, note_heard)
    except TimeoutError:
        raise WorkflowError(f"{name} heard nothing from its server for {SILENCE_SEC:g} s", "TimeoutError") from None
    text, status = reply["text"].removeprefix("\ufeff"), reply["status_code"]
    if not reply["is_success"]:
        said = " ".join(masked(context, text)[:_QUOTED_REPLY].split())
        message = f"{name} was answered with {status}" + (f": {said}" if said else "")
        kind = WorkflowError if status == TOO_MANY_REQUESTS else PermanentError
        raise kind(message, "HTTPStatusError", error_detail=status_detail(status, reply["headers"]))
    # Many servers do not label their JSON. But a bare 12.50 that is not labelled may be meant as text.
    if "json" in reply["headers"].get("content-type", "").lower() or text.lstrip().startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
    return text if text.strip() else None


def _query_text(properties: dict[str, Any]) -> str:
    """An array repeats its key, and null leaves it out."""
    from callboard.spec.steps.references import as_text

    listed = ((name, value if isinstance(value, list) else [value]) for name, value in properties.items())
    pairs = [(name, as_text(item)) for name, items in listed for item in items if item is not None]
    return urlencode(pairs, quote_via=quote)


async def _call(action: HttpAction, context: ActivityContext) -> Any:
    await fill_in({"properties": action.properties}, action.secret_paths, context)
    url = (await filled(action.url, context)).partition("#")[0]
    headers = {name: await filled(value, context) for name, value in action.headers.items()}
    stated_type = next((value for name, value in headers.items() if name.lower() == "content-type"), None)
    with checking_input(action.action):
        request = Request(method=action.method, url=url, headers=headers)
        if action.method.upper() in ("GET", "DELETE"):
            if query := _query_text(action.properties):
                request = structs.replace(request, url=f"{url}{'&' if '?' in url else '?'}{query}")
        else:
            is_form = (stated_type or action.content_type).lower().startswith(_FORM)
            body = {"data": _query_text(action.properties)} if is_form else {"json_data": action.properties}
            typed = headers if stated_type else headers | {"Content-Type": action.content_type}
            request = structs.replace(request, headers=typed, **body)
    return await body_of_reply(action.action, request, context)


def _http_terms(given: Mapping[str, Any]) -> Terms:
    return Terms(ONE_CALL, http.ACTIVITIES[0].terms(given).unsafe_to_repeat)


class DbAction(Struct, frozen=True, kw_only=True):
    """Calls a registered action of the kind `db`. Gives the rows."""

    datasource: Text
    query: str
    params: list[Any] = []
    secret_paths: list[Path] = []


def _in_json(value: Any) -> Any:
    """The language has only JSON's types. A decimal that no float can stand for stays exact as text."""
    if isinstance(value, list):
        return [_in_json(item) for item in value]
    if not isinstance(value, Decimal) or not value.is_finite():
        return json_form(value)
    if value == value.to_integral_value():
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else format(value, "f")


async def _query(action: DbAction, context: ActivityContext) -> list[dict[str, Any]]:
    await fill_in({"params": action.params}, action.secret_paths, context)
    found = await sql.run_query(await filled(action.datasource, context), action.query, action.params, context)
    return [{name: _in_json(value) for name, value in row.items()} for row in found["rows"]]


def _db_terms(given: Mapping[str, Any]) -> Terms:
    return Terms(_ONE_QUERY, sql.query_terms(given.get("query")).unsafe_to_repeat)


ACTIVITIES = (declare("steps.http", HttpAction, _http_terms, _call), declare("steps.db", DbAction, _db_terms, _query))
