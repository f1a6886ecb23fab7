"""`routes.fetch`, which tells apart the ways in which a call can fail."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any, NoReturn
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct

from callboard.activities.common.declaring import ONCE_WITHOUT_TIMEOUT, declare
from callboard.activities.http.inputs import Request
from callboard.activities.http.statuses import status_detail
from callboard.activities.secrets.access import masked
from callboard.spec.errors import WorkflowError
from callboard.spec.program.activities import ActivityContext
from callboard.spec.values.storable import keep

_MESSAGE_BYTES = 512
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Fetch(Struct, frozen=True, kw_only=True):
    """An expression whose type could not be told may give anything, so the values are checked here."""

    task: str
    timeout_sec: float
    url: Any = None
    method: Any = None
    headers: Any = None
    body: Any = None
    accepted_status: Any = None
    query: Any = None
    has_body: dict[str, bool] | None = None
    """For each pattern in its `responses`. With these, no other body is read."""
    reply_fields: list[str] = []
    """With any, the result is a mapping of those and `body`."""


def _are_texts(values: Any) -> bool:
    return all(isinstance(value, str) for value in values)


def _with_query(url: str, query: Any) -> str:
    from callboard.spec.routes.evaluation import as_text
    from callboard.spec.values.decimals import failure

    if not isinstance(query, Mapping):
        raise failure("the query must be an object")
    listed = ((name, value if isinstance(value, list) else [value]) for name, value in query.items())
    pairs = [(name, as_text(value)) for name, values in listed for value in values if value is not None]
    if not pairs:
        return url
    base = url.strip().partition("#")[0]
    joint = "" if base.endswith(("?", "&")) and "?" in base else "&" if "?" in base else "?"
    # With `quote` a space is %20, which a server cannot take for a plus sign.
    return base + joint + urlencode(pairs, quote_via=quote, errors="replace")


def _request(fetch: Fetch, run_id: str) -> Request:
    from callboard.spec.routes.responses import STATUS
    from callboard.spec.values.decimals import failure

    headers, accepted = fetch.headers, fetch.accepted_status or []
    if (
        not _are_texts((fetch.url, fetch.method))
        or not isinstance(headers, Mapping)
        or not _are_texts(headers.values())
    ):
        raise failure("the url, the method and each header must be strings")
    if not isinstance(accepted, list) or not _are_texts(accepted) or not all(map(STATUS.fullmatch, accepted)):
        raise failure('accepted_status must be a list of strings such as "404" and "4xx"')
    # A run's id may be any text, and a header may not.
    ids = {"X-Genroc-Instance-Id": run_id, "X-Genroc-Task-Id": fetch.task}
    ids = {name: text if text.isprintable() else quote(text) for name, text in ids.items()}
    headers = {name: value for name, value in headers.items() if name.title() not in ids} | ids
    url = fetch.url if fetch.query is None else _with_query(fetch.url, fetch.query)
    method = fetch.method.upper() or "POST"
    content = None if method in ("GET", "HEAD") else fetch.body
    try:
        if content is not None and not isinstance(content, str):
            content = _encode(content)
            if not any(name.lower() == "content-type" for name in headers):
                headers["Content-Type"] = "application/json"
        return Request(method=method, url=url, headers=headers, content=content)
    except ValueError as error:
        raise WorkflowError(str(error), "pre.error") from None


async def _send(request: Request, timeout_sec: float, context: ActivityContext) -> dict[str, Any]:
    from callboard.activities.http.client import open_client

    client, connected = await context.shared(open_client), asyncio.Event()
    try:
        async with asyncio.timeout(timeout_sec):
            return await client.send(request, connected.set)
    except TimeoutError:
        code, what = ("http.timeout", "reply") if connected.is_set() else ("pre.timeout", "connection")
        raise WorkflowError(f"no {what} within {timeout_sec:g} s", code) from None
    except WorkflowError as error:
        code = "http.disconnected" if connected.is_set() else "pre.error"
        is_too_large = isinstance(error.error_detail, dict) and error.error_detail.get("too_large")
        raise WorkflowError(error.error_message, "output.too_large" if is_too_large else code) from None


def _no_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a number")


def _parsed(text: str, subject: str) -> Any:
    from callboard.spec.values.decimals import from_json

    try:
        return keep(json.loads(text, parse_float=from_json, parse_constant=_no_constant)) if text.strip() else None
    except (ValueError, RecursionError, WorkflowError) as error:
        raise WorkflowError(f"{subject} cannot be read as JSON: {error}", "output.parse") from None


async def _perform(fetch: Fetch, context: ActivityContext) -> Any:
    from callboard.spec.routes.responses import accepted_patterns, pattern_for

    reply = await _send(_request(fetch, context.workflow_id), fetch.timeout_sec, context)
    status, text, declared = reply["status_code"], reply["text"].removeprefix("\ufeff"), fetch.has_body or {}
    is_declared = declared.get(pattern_for(status, declared) or "")
    if pattern_for(status, accepted_patterns(fetch.accepted_status, declared)) is None:
        message = masked(context, text).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore").strip()
        detail = status_detail(status, reply["headers"])
        if is_declared:
            detail["body"] = _parsed(text, f"the reply with the status {status}")
        message = message or f"the reply had the status {status}, and no body"
        raise WorkflowError(message, f"http.{status}", error_detail=detail)
    body = _parsed(text, "the reply") if is_declared or fetch.has_body is None else None
    if not fetch.reply_fields:
        return body
    fields = {"status": status, "headers": reply["headers"]}
    return {"body": body} | {name: fields[name] for name in fetch.reply_fields}


ACTIVITIES = (declare("routes.fetch", Fetch, lambda _: ONCE_WITHOUT_TIMEOUT, _perform),)
