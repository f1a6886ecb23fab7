"""The methods of text, bytes and numbers whose result can be far larger than what they are given.

An argument of the wrong type is passed on unmeasured, so that the error is Python's own.
"""

import sys
from collections.abc import Callable, Iterable
from io import StringIO
from typing import Any

from callboard.spec.expressions.guards.budget import charge_text, check_size


def _padding(name: str) -> Callable[..., Any]:
    def pad(text: Any, width: Any, /, *fill: Any) -> Any:
        if isinstance(width, int):
            charge_text(width, len(text))
        return getattr(text, name)(width, *fill)

    return pad


def _expand_tabs(text: Any, /, tabsize: Any = 8) -> Any:
    if isinstance(tabsize, int):
        charge_text(len(text) + tabsize * text.count("\t" if isinstance(text, str) else b"\t"), len(text))
    return text.expandtabs(tabsize)


def charge_replacement(text: Any, old: Any, new: Any, count: Any) -> None:
    if type(text) is type(old) is type(new) and isinstance(count, int) and len(new) > len(old):
        found = text.count(old)
        charge_text(len(text) + (found if count < 0 else min(found, count)) * (len(new) - len(old)), len(text))


def _replace(text: Any, old: Any, new: Any, /, count: Any = -1) -> Any:
    charge_replacement(text, old, new, count)
    return text.replace(old, new, count)


def _join(separator: Any, parts: Iterable[Any], /) -> Any:
    listed = list(parts)
    try:
        existing = sum(map(len, listed))
    except TypeError:
        return separator.join(listed)
    charge_text(existing + len(separator) * len(listed) + 1, existing)
    return separator.join(listed)


def _translate(text: str, table: Any, /) -> str:
    entries = table.items() if isinstance(table, dict) else enumerate(table) if isinstance(table, list | tuple) else ()
    added = sum(
        text.count(chr(code)) * (len(new) - 1)
        for code, new in entries
        if isinstance(new, str) and len(new) > 1 and isinstance(code, int) and 0 <= code <= sys.maxunicode
    )
    charge_text(len(text) + added, len(text))
    return text.translate(table)


def _seek(file: StringIO, position: Any, /, *whence: Any) -> int:
    if isinstance(position, int):
        check_size(position)  # A write there would fill all that lies before it.
    return file.seek(position, *whence)


def _to_bytes(number: int, /, length: Any = 1, *arguments: Any, **keywords: Any) -> bytes:
    if isinstance(length, int):
        charge_text(length)
    return number.to_bytes(length, *arguments, **keywords)


_TEXT_METHODS: dict[str, Callable[..., Any]] = {
    **{name: _padding(name) for name in ("ljust", "rjust", "center", "zfill")},
    "expandtabs": _expand_tabs,
    "replace": _replace,
    "join": _join,
}

METHODS: dict[tuple[type, str], Callable[..., Any]] = {
    **{(cls, name): method for cls in (str, bytes) for name, method in _TEXT_METHODS.items()},
    (str, "translate"): _translate,
    (StringIO, "seek"): _seek,
    (int, "to_bytes"): _to_bytes,
}
