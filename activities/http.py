"""`http.request`: its input, how that is written on the wire, and which calls may be repeated."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct

from callboard.activities.declaring import declare
from callboard.spec.activities import ActivityContext, RetryPolicy, Terms
from callboard.spec.json_form import json_form

NAME = "http.request"

_REPEATABLE = Terms()
_AT_MOST_ONCE = Terms(RetryPolicy(max_attempts=1), unsafe_to_repeat=True)
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# These follow from the body. A wrong one would garble the next call on the same connection.
_FRAMING_HEADERS = frozenset({"content-length", "transfer-encoding"})


class Body(Struct, frozen=True):
    content: bytes
    content_type: str


class Request(Struct, frozen=True, kw_only=True):
    method: str
    url: str
    headers: dict[str, Any] = {}
    json_data: Any = None
    data: dict[Any, Any] | str | None = None
    content: Any = None
    output_json: bool = False
    raise_for_status: bool = False
    follow_redirects: bool = False
    proxy: str | None = None
    skip_cert_verify: bool = False

    def __post_init__(self) -> None:
        if not _TOKEN.fullmatch(self.method):
            raise ValueError("'method' must be one word, such as GET or POST")
        bodies = [repr(field) for field in ("json_data", "data", "content") if getattr(self, field) is not None]
        if len(bodies) > 1:
            raise ValueError(f"a request has one body, but {' and '.join(bodies)} are given")
        if not isinstance(self.content, str | bytes | None):
            raise ValueError("'content' must be text or bytes; use 'json_data' for other values")

    def header_lines(self) -> list[tuple[str, str]]:
        """Raises ValueError, which never quotes a value: it may be a credential."""
        lines = []
        for name, value in self.headers.items():
            if not _TOKEN.fullmatch(name):
                raise ValueError(f"{name.partition(':')[0]!r} in 'headers' is not a header's name")
            if value is None or name.lower() in _FRAMING_HEADERS:
                continue
            text = _scalar_text(value, name, "headers")
            if _NOT_IN_A_HEADER.search(text):
                raise ValueError(f"{name!r} in 'headers' holds a line break or another control character")
            lines.append((name, text))
        return lines

    def body(self) -> Body | None:
        """Raises ValueError."""
        if self.json_data is not None:
            return Body(json.dumps(json_form(self.json_data), separators=(",", ":")).encode(), "application/json")
        if self.data is not None:
            form = self.data if isinstance(self.data, str) else _form_text(self.data)
            return Body(form.encode(), "application/x-www-form-urlencoded")
        if isinstance(self.content, str):
            return Body(self.content.encode(), "text/plain; charset=utf-8")
        return None if self.content is None else Body(self.content, "application/octet-stream")


def _form_text(form: dict[Any, Any]) -> str:
    return urlencode(
        [
            (name, _scalar_text(item, name, "data"))
            for name, value in json_form(form).items()
            for item in (value if isinstance(value, list) else [value])
        ]
    )


def _scalar_text(value: Any, name: str, field: str) -> str:
    plain = json_form(value)
    if isinstance(plain, dict | list):
        raise ValueError(f"{name!r} in {field!r} must be text, a number or a boolean, not a {type(plain).__name__}")
    if plain is None:
        return ""
    return plain if isinstance(plain, str) else json.dumps(plain)


def _terms(given: Mapping[str, Any]) -> Terms:
    method, headers = given.get("method"), given.get("headers")
    if not isinstance(method, str) or method.upper() not in ("POST", "PATCH"):
        return _REPEATABLE
    has_key = isinstance(headers, Mapping) and any(
        str(name).lower() == "idempotency-key" and value not in (None, "") for name, value in headers.items()
    )
    return _REPEATABLE if has_key else _AT_MOST_ONCE


async def _perform(request: Request, context: ActivityContext) -> dict[str, Any]:
    from callboard.activities.http_client import open_client

    client = await context.shared(open_client)
    return await client.send(request)


ACTIVITIES = (declare(NAME, Request, _terms, _perform),)
