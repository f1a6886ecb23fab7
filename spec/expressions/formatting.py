"""Values as text: with no huge widths, no attribute steps, and none of the memory addresses that differ on replay."""

import re
from collections.abc import Callable, Iterator
from datetime import date, time
from typing import Any

from callboard.spec.expressions.budget import charge_text
from callboard.spec.expressions.clock import strftime
from callboard.spec.wording import without_addresses

_LONG_NUMBER = re.compile(r"\d{4,}")
_PERCENT_FIELD = re.compile(r"%(?:\([^()]*\))?[-+ #0]*(\*|\d*)(?:\.(\*|\d*))?[hlL]?(.?)")
_PLAIN = frozenset({str, int, float, bool, type(None), list, dict})


def steadied(value: Any) -> Any:
    """The value or, if its text would hold its address, that text without it. Forgetting to call a method does that."""
    cls: Any = type(value)
    if cls not in _PLAIN and (callable(value) or isinstance(value, Iterator) or cls.__repr__ is object.__repr__):
        return without_addresses(str(value))
    return value


def steady(convert: Callable[..., str]) -> Callable[..., str]:
    """`str`, `repr` or `ascii`, giving the same text in every process."""

    def converted(*arguments: Any, **keywords: Any) -> str:
        text = convert(*arguments, **keywords)
        if " at 0x" in text and arguments and steadied(arguments[0]) is not arguments[0]:
            return without_addresses(text)
        return text

    return converted


def format_value(value: Any, spec: str = "", /) -> str:
    if spec and isinstance(spec, str):
        if isinstance(value, date | time):
            return strftime(value, spec)
        for digits in _LONG_NUMBER.findall(spec):
            charge_text(int(digits))
    return format(steadied(value), spec)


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
