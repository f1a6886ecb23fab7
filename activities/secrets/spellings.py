"""The forms that a secret takes when it is quoted, escaped or encoded."""

import html
import json
import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

from msgspec import Struct

SHORT = 8
"""Shorter text occurs inside other words by chance, so it is hidden only where it stands alone."""
_SHORTEST_WRAPPED_TEXT = 16
"""Ordinary words with spaces between them could spell a shorter one."""

_CREDENTIAL = r"[\w-]{0,32}(?:password|passwd|pwd|secret|token|api_?key|private_?key)"
_INNER_SECRETS = (
    r"^[\w+.-]+://[^:/@]*:(.+)@",
    r"^[\w+.-]+://[^:/@]*:([^@]+)@",
    r"^(?:Bearer|Basic|Token) +(\S+)$",
    rf"(?:^|[\s;?&]){_CREDENTIAL} *= *(?:'([^']+)'|([^\s;&]+))",
    rf'"{_CREDENTIAL}"\s*:\s*("(?:[^"\\]|\\.)+")',
)


class Form(Struct, frozen=True):
    data: bytes
    may_be_wrapped: bool
    """Whether it counts with line breaks and indentation inside it."""


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


@lru_cache(maxsize=256)
def forms_of(secret: str) -> frozenset[Form]:
    forms = set()
    for part in filter(str.strip, set(_parts(secret))):
        forms |= {Form(as_bytes(text), len(text) >= _SHORTEST_WRAPPED_TEXT) for text in _escapings(part)}
        forms |= {Form(text.encode(), len(text) >= SHORT) for text in _encodings(as_bytes(part))}
    return frozenset(forms)


def _parts(secret: str) -> Iterator[str]:
    """The secret, and the credentials inside one that is a connection string, a header's value or JSON."""
    yield secret
    yield (secret := secret.strip())
    for pattern in _INNER_SECRETS:
        for found in re.finditer(pattern, secret, re.IGNORECASE):
            part = found[found.lastindex or 0]
            with suppress(ValueError):
                part = json.loads(part) if part.startswith('"') else part
            yield from (part, unquote(part))


def _escapings(text: str) -> Iterator[str]:
    raw = as_bytes(text)
    in_json = json.dumps(text)[1:-1]
    yield from (text, in_json, in_json.replace("/", "\\/"), json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (repr(text)[1:-1], repr(raw)[2:-1], raw.decode("latin-1"))
    yield from (html.escape(text), html.escape(text, quote=False), html.escape(text).replace("&#x27;", "&#39;"))
    for quoted in (quote(raw), quote(raw, safe=""), quote_plus(raw), quote(raw, safe="!$&'()*+,;=:@/?")):
        yield from (quoted, re.sub("%..", lambda escape: escape[0].lower(), quoted))


def _encodings(raw: bytes) -> Iterator[str]:
    yield from (raw.hex(), raw.hex().upper())
    encodings = [b64encode(raw).decode()]
    for offset in range(3):
        # Inside a longer text, as in Basic authentication: the characters that its neighbours have no part in.
        middle = b64encode(bytes(offset) + raw).decode()[-(-offset * 4 // 3) : (offset + len(raw)) * 4 // 3]
        if len(middle) >= SHORT:
            encodings.append(middle)
    for encoded in encodings:
        yield from (encoded, encoded.replace("+", "-").replace("/", "_"))
        yield from (quote(encoded, safe=""), encoded.replace("/", "\\/"))
