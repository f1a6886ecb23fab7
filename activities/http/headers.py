"""The headers of a call over HTTP: those that a task states, and those that hold its secrets."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from callboard.activities.secrets.access import open_envelope, reveal_all
from callboard.spec.program.activities import ActivityContext
from callboard.spec.values.json_form import json_form

TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")

_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
# These follow from the body. A wrong one would garble the next call on the same connection.
_FRAMING_HEADERS = frozenset({"content-length", "transfer-encoding"})


class OverHttp(Struct, frozen=True, kw_only=True):
    headers: dict[str, Any] = {}
    secret_headers: dict[str, str] = {}
    skip_cert_verify: bool = False

    async def all_headers(self, context: ActivityContext, envelope: Any = None) -> dict[str, Any]:
        """A secret one replaces a stated one of its name, and the envelope's token replaces either."""
        headers = _laid_over(self.headers, await reveal_all(context, self.secret_headers))
        if envelope is None:
            return headers
        return _laid_over(headers, {"Authorization": f"Bearer {await open_envelope(context, envelope)}"})


def _laid_over(below: dict[str, Any], above: dict[str, str]) -> dict[str, Any]:
    hidden = {name.lower() for name in above}
    kept = {name: value for name, value in below.items() if name.lower() not in hidden}
    return kept | {name: secret.strip() for name, secret in above.items()}  # A stored one may end in a newline.


def header_lines(headers: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Raises ValueError."""
    lines = []
    for name, value in headers.items():
        is_sent = value is not None and name.lower() not in _FRAMING_HEADERS
        text = header_text(name, value if is_sent else None)
        if is_sent:
            lines.append((name, text))
    return lines


def header_text(name: str, value: Any) -> str:
    """For HTTP and for NATS. Raises ValueError, which never quotes the value: it may be a credential."""
    if not TOKEN.fullmatch(name):
        raise ValueError(f"{name.partition(':')[0][:80]!r} in 'headers' is not a header's name")
    if _NOT_IN_A_HEADER.search(text := scalar_text(value, name, "headers")):
        raise ValueError(f"{name!r} in 'headers' holds a line break or another control character")
    return text


def scalar_text(value: Any, name: str | int, field: str) -> str:
    plain = json_form(value)
    if isinstance(plain, dict | list):
        raise ValueError(f"{name!r} in {field!r} must be text, a number or a boolean, not a {type(plain).__name__}")
    if plain is None:
        return ""
    return plain if isinstance(plain, str) else json.dumps(plain)
