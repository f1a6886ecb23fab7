"""Values as text: with no huge widths, no attribute steps, and none of the memory addresses that differ on replay."""

import re
from collections import deque
from collections.abc import Callable, Iterator, MappingView
from datetime import date, time
from itertools import chain
from typing import Any

from callboard.spec.expressions.guards.budget import charge_text
from callboard.spec.expressions.guards.clock import strftime
from callboard.spec.wording import ADDRESS

_LONG_NUMBER = re.compile(r"\d{4,}")
_PERCENT_FIELD = re.compile(r"%(?:\([^()]*\))?[-+ #0]*(\*|\d*)(?:\.(\*|\d*))?[hlL]?(.?)")
_SCALARS = frozenset({str, int, float, bool, type(None)})
_CONTAINERS = (list, dict, tuple, set, frozenset, deque, MappingView)
_ADDRESS_MARK = " at 0x"


class _Printed(str):
    """The text of a value that stands in for it, and so gains no quotes from `!r`."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _prints_its_address(value: Any) -> bool:
    """As a method does that somebody forgot to call."""
    cls: Any = type(value)
    return callable(value) or isinstance(value, Iterator) or cls.__repr__ is object.__repr__


def _addresses_in(whole: Any) -> set[str]:
    found: set[str] = set()
    pending, visited = [whole], {}
    while pending:
        value = pending.pop()
        if type(value) in _SCALARS or id(value) in visited:
            continue
        visited[id(value)] = value  # Held, or the pairs of a view of items would share an id.
        if isinstance(value, _CONTAINERS):
            pending += chain(value, value.values()) if isinstance(value, dict) else value  # type: ignore[arg-type]
        elif _prints_its_address(value):
            found.update(ADDRESS.findall(repr(value)))
    return found


def steady_text(text: str, made_from: Any) -> str:
    """Without the addresses of what it was made from. Data that only looks like an address stays."""
    if _ADDRESS_MARK not in text or not (addresses := _addresses_in(made_from)):
        return text
    return ADDRESS.sub(lambda found: "" if found[0] in addresses else found[0], text)


def steadied(value: Any) -> Any:
    """The value or, if its text might hold an address, that text without any."""
    if type(value) not in _SCALARS and (isinstance(value, _CONTAINERS) or _prints_its_address(value)):
        return _Printed(steady_text(str(value), value))
    return value


def steady(convert: Callable[..., str]) -> Callable[..., str]:
    """`str`, `repr` or their like, giving the same text in every process."""

    def converted(*arguments: Any, **keywords: Any) -> str:
        text = convert(*arguments, **keywords)
        return steady_text(text, (arguments, keywords)) if _ADDRESS_MARK in text else text

    return converted


def format_value(value: Any, spec: str = "", /) -> str:
    if spec and isinstance(spec, str):
        if isinstance(value, date | time):
            return strftime(value, spec)
        for digits in _LONG_NUMBER.findall(spec):
            charge_text(int(digits))
    text = format(value, spec)
    return steady_text(text, value) if _ADDRESS_MARK in text else text


def check_percent_widths(template: str | bytes, operand: Any) -> None:
    text = template if isinstance(template, str) else template.decode("latin-1")
    arguments = iter(operand if isinstance(operand, tuple) else (operand,))
    for width, precision, kind in _PERCENT_FIELD.findall(text):
        for written in (width, precision):
            size = next(arguments, 0) if written == "*" else int(written or 0)
            if isinstance(size, int):
                charge_text(abs(size))
        if kind != "%":
            next(arguments, None)


class _Converted(str):
    """What `!r` or `!s` gave, with its width still to come."""

    __slots__ = ()

    def __format__(self, spec: str) -> str:
        return format_value(str(self), spec)


class _Field:
    """Wraps an argument of `str.format`. Python does the parsing, and each step that it takes comes through here."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getattribute__(self, name: str) -> Any:
        raise ValueError(f"the attribute step '.{name}' is not allowed in a format field; use an f-string")

    def __getitem__(self, key: Any) -> "_Field":
        return _Field(_held_by(self)[key])

    def __format__(self, spec: str) -> str:
        return format_value(_held_by(self), spec)

    def __str__(self) -> str:
        return _Converted(steadied(_held_by(self)))

    def __repr__(self) -> str:
        return _Converted(steady(repr)(_held_by(self)))


def _held_by(field: _Field) -> Any:
    return object.__getattribute__(field, "value")


def _format(template: str, /, *arguments: Any, **keywords: Any) -> str:
    return str(template.format(*map(_Field, arguments), **{name: _Field(value) for name, value in keywords.items()}))


def _format_map(template: str, mapping: Any, /) -> str:
    return str(template.format_map(_Field(mapping)))


METHODS: dict[tuple[type, str], Callable[..., Any]] = {(str, "format"): _format, (str, "format_map"): _format_map}
