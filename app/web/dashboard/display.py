"""Times, numbers and values in words. These give plain text, which the templates escape."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from callboard.spec.values.durations import span
from callboard.spec.values.json_form import json_form
from callboard.spec.wording import brief
from callboard.web.dashboard.edits import text_to_edit

_ITEMS_SHOWN = 200
_TEXT_SHOWN = 2000
_ITEM_COST = 10
_MOST_INLINE = 20_000
_LEAST_ITEM_LENGTH = 4
_DEEPEST = 20
_LARGEST_NUMBER = 10**100


def clipped(text: str, length: int = _TEXT_SHOWN) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def pieces(name: str) -> list[str]:
    """Between these a line may break. Left to itself, a browser breaks a name only at a hyphen, or inside a word."""
    return re.split(r"(?<=[^_./:][_./:])(?=[^_./:])", name)


class _Excerpt:
    """The beginning of a value, in JSON's types. A value may have 64 MB, and a page has hundreds."""

    def __init__(self, room: int) -> None:
        self._room = room

    def of(self, value: Any, depth: int = 0) -> Any:
        self._room -= _ITEM_COST
        if isinstance(value, dict):
            pairs = {}
            for key, item in islice(value.items(), _ITEMS_SHOWN if depth < _DEEPEST else 0):
                if self._room > 0:
                    pairs[self.of(key if isinstance(key, str) else brief(key))] = self.of(item, depth + 1)
            return pairs | ({"…": f"{len(value) - len(pairs):,} more"} if len(value) > len(pairs) else {})
        if isinstance(value, list | tuple | set | frozenset):
            first = islice(value, _ITEMS_SHOWN if depth < _DEEPEST else 0)
            items = [self.of(item, depth + 1) for item in first if self._room > 0]
            return items + ([f"… {len(value) - len(items):,} more"] if len(value) > len(items) else [])
        if isinstance(value, range) or (isinstance(value, int) and abs(value) > _LARGEST_NUMBER):
            return brief(value)
        value = json_form(value[:_TEXT_SHOWN] if isinstance(value, bytes) else value)
        if isinstance(value, str):
            value = clipped(value)
            self._room -= len(value)
        return value


def pretty(value: Any) -> str:
    return json.dumps(_Excerpt(8000).of(value), ensure_ascii=False, indent=2)


def whole(value: Any) -> str:
    """All of it, with text as it is."""
    return value if isinstance(value, str) else text_to_edit(value) or pretty(value)


def is_short(value: Any) -> bool:
    """Whether a list may show all of it. A list is fetched often, so finding this out reads no more than that."""
    room, waiting = _MOST_INLINE, [value]
    while waiting and room >= 0:
        part = waiting.pop()
        if isinstance(part, str | bytes):
            room -= len(part)
        elif isinstance(part, int):
            room -= part.bit_length() // 3
        elif isinstance(part, range):
            room -= len(part[:_MOST_INLINE]) * _LEAST_ITEM_LENGTH
        elif isinstance(part, dict | list | tuple | set | frozenset):
            room -= len(part) * _LEAST_ITEM_LENGTH
            if room >= 0:
                waiting += [*part, *part.values()] if isinstance(part, dict) else part
    return room >= 0


def inline(value: Any, length: int = 120) -> str:
    return clipped(json.dumps(_Excerpt(8 * length).of(value), ensure_ascii=False), length)


def lasting(since: datetime, until: datetime | None = None) -> str:
    seconds = max(0, ((until or datetime.now(UTC)) - since).total_seconds())
    if until is None or seconds >= 60:
        return span(seconds)
    if seconds >= 1:
        return f"{seconds:.1f}s"
    return f"{seconds * 1000:.0f}ms" if seconds >= 0.001 else "<1ms"


def relative(moment: datetime) -> str:
    seconds = (moment - datetime.now(UTC)).total_seconds()
    if abs(seconds) < 1:
        return "just now"
    return f"in {span(seconds)}" if seconds > 0 else f"{span(seconds)} ago"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


FILTERS: dict[str, Callable[..., object]] = {
    "clipped": clipped,
    "inline": inline,
    "is_short": is_short,
    "lasting": lasting,
    "moment": datetime.fromisoformat,
    "number": "{:,}".format,
    "pieces": pieces,
    "plural": plural,
    "pretty": pretty,
    "relative": relative,
    "whole": whole,
}
