"""`http.request`'s input, and how its body is written on the wire."""

import json
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct

from callboard.activities.http.headers import TOKEN, OverHttp, scalar_text
from callboard.spec.values.json_form import json_form

NAME = "http.request"


class Body(Struct, frozen=True):
    content: bytes
    content_type: str


class Request(OverHttp, frozen=True, kw_only=True):
    """Makes one HTTP request. Gives `status_code`, `is_success`, `headers`, and `text` or `json`.

    A POST or PATCH has one attempt unless it carries an `Idempotency-Key`, or is answered with 429.
    """

    method: str
    url: str
    json_data: Any = None
    data: dict[Any, Any] | str | None = None
    content: Any = None
    output_json: bool = False
    raise_for_status: bool = False
    follow_redirects: bool = False
    proxy: str | None = None
    encrypted_auth_token: Any = None

    def __post_init__(self) -> None:
        if not TOKEN.fullmatch(self.method):
            raise ValueError("'method' must be one word, such as GET or POST")
        bodies = [repr(field) for field in ("json_data", "data", "content") if getattr(self, field) is not None]
        if len(bodies) > 1:
            raise ValueError(f"a request has one body, but {' and '.join(bodies)} are given")
        if not isinstance(self.content, str | bytes | None):
            raise ValueError("'content' must be text or bytes; use 'json_data' for other values")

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
            (name, scalar_text(item, name, "data"))
            for name, value in json_form(form).items()
            for item in (value if isinstance(value, list) else [value])
        ]
    )
