"""Finds secrets in values, errors and log records, however they were encoded on the way, and hides them."""

import html
import json
import logging
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, AnyStr
from urllib.parse import quote, quote_plus, unquote

from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.values.storable import keep

MASK = "***"

_SHORT = 8
"""Shorter text occurs inside other words by chance, so it is hidden only where it stands alone."""
_SHORTEST_NUMBER = 4
_REMEMBERED = 256

_CREDENTIAL = r"[\w-]{0,32}(?:password|passwd|pwd|secret|token|api_?key|private_?key)"
_INNER_SECRETS = (
    r"^[\w+.-]+://[^:/@]*:(.+)@",
    r"^[\w+.-]+://[^:/@]*:([^@]+)@",
    r"^(?:Bearer|Basic|Token) +(\S+)$",
    rf"(?:^|[\s;?&]){_CREDENTIAL} *= *(?:'([^']+)'|([^\s;&]+))",
    rf'"{_CREDENTIAL}"\s*:\s*("(?:[^"\\]|\\.)+")',
)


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


def _spellings(text: str) -> Iterator[str]:
    raw = text.encode(errors="surrogatepass")
    in_json = json.dumps(text)[1:-1]
    yield from (text, in_json, in_json.replace("/", "\\/"), json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (repr(text)[1:-1], repr(raw)[2:-1], raw.decode("latin-1"))
    yield from (html.escape(text), html.escape(text, quote=False), html.escape(text).replace("&#x27;", "&#39;"))
    for quoted in (quote(raw), quote(raw, safe=""), quote_plus(raw), quote(raw, safe="!$&'()*+,;=:@/?")):
        yield from (quoted, re.sub("%..", lambda escape: escape[0].lower(), quoted))
    yield from (raw.hex(), raw.hex().upper())
    encodings = [b64encode(raw).decode()]
    for offset in range(3):
        # Inside a longer text, as in Basic authentication: the characters that its neighbours have no part in.
        middle = b64encode(bytes(offset) + raw).decode()[-(-offset * 4 // 3) : (offset + len(raw)) * 4 // 3]
        if len(middle) >= _SHORT:
            encodings.append(middle)
    for encoded in encodings:
        yield from (encoded, encoded.replace("+", "-").replace("/", "_"))


@lru_cache(maxsize=_REMEMBERED)
def _forms_of(secret: str) -> frozenset[str]:
    return frozenset(form for part in set(_parts(secret)) if part.strip() for form in _spellings(part))


def _hide(text: AnyStr, form: AnyStr, mask: AnyStr) -> AnyStr:
    if len(form) >= _SHORT or form not in text:
        return text.replace(form, mask)
    if isinstance(form, bytes):
        return re.sub(rb"(?<![A-Za-z0-9_])%b(?![A-Za-z0-9_])" % re.escape(form), mask, text)
    return re.sub(rf"(?<![A-Za-z0-9_]){re.escape(form)}(?![A-Za-z0-9_])", mask, text)


class Masks:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: list[str] = []
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        # The longest first, or hiding a part would leave the rest of the whole in sight.
        self._forms = sorted(set(self._forms).union(*map(_forms_of, secrets)), key=lambda form: (-len(form), form))

    def in_text(self, text: str) -> str:
        for form in self._forms:
            if form in text:
                text = _hide(text, form, MASK)
        return text

    def in_value(self, value: Any) -> Any:
        """A masked copy. Raises WorkflowError if the value cannot be stored."""
        return self._in_kept(keep(value))

    def in_error(self, exception: BaseException) -> WorkflowError:
        error = WorkflowError.of(exception)
        try:
            detail = self.in_value(error.error_detail)
        except WorkflowError:
            detail = None
        kind = PermanentError if isinstance(error, PermanentError) else WorkflowError
        masked = kind(self.in_text(str(error.error_message)), self.in_text(error.error_type), error_detail=detail)
        masked.origin = error.origin
        return masked

    def _in_kept(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.in_text(value)
        if isinstance(value, dict):
            return {self._in_kept(key): self._in_kept(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return type(value)(map(self._in_kept, value))
        if isinstance(value, bytes):
            for form in self._forms:
                value = _hide(value, form.encode(errors="surrogatepass"), MASK.encode())
            return value
        is_number = type(value) is int and 10 ** (_SHORTEST_NUMBER - 1) <= value < 10**100
        return MASK if is_number and str(value) in self._forms else value


class _LogMasks:
    """Of the whole process, since a library may log from a task of its own, or after the attempt is over."""

    def __init__(self) -> None:
        self._recent: dict[str, None] = {}
        self._masks: Masks | None = None
        self._make_record = logging.getLogRecordFactory()
        logging.setLogRecordFactory(self._masked_record)

    def add(self, secret: str) -> None:
        if secret not in self._recent:
            self._masks = None
        self._recent.pop(secret, None)  # So that it becomes the newest.
        self._recent[secret] = None
        if len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]

    @property
    def masks(self) -> Masks:
        self._masks = self._masks or Masks(list(self._recent))
        return self._masks

    def _masked_record(self, *arguments: Any, **keywords: Any) -> logging.LogRecord:
        record, masks = self._make_record(*arguments, **keywords), self.masks
        try:
            message = record.getMessage()
        except Exception:  # The handler would report the mistake, with the arguments as they are.
            message = f"{record.msg!r} does not fit {record.args!r}"
            record.msg, record.args = message, None
        if (masked := masks.in_text(message)) != message:
            record.msg, record.args = masked, None
        if record.exc_info:
            traceback = logging.Formatter().formatException(record.exc_info)
            if (masked := masks.in_text(traceback)) != traceback:
                record.exc_info, record.exc_text = None, masked
        return record


log_masks = cache(_LogMasks)
