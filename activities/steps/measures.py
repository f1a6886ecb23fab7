"""Amounts and dates as numbers, and the interval in which each left record wants its partner's."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from decimal import Decimal
from fractions import Fraction
from itertools import repeat
from operator import add, mul, sub, truediv
from typing import Any

from msgspec import Struct

from callboard.activities.steps.portions import mapped, portions, types_in
from callboard.spec.steps.conditions import number_of
from callboard.spec.tables.definitions import moment_of

_UNITS = 1e6
_LARGEST_IN_UNITS = 1e9
"""Below this, a number of millionths has at most 15 digits, so its float stands for no other such number."""
_SHORT_DECIMAL = re.compile(r"-?[0-9]{1,9}(?:\.[0-9]{1,6})?")

Reader = Callable[[list[Any], Decimal], tuple[list[Any], Any]]
"""Gives the values as numbers, with None for what is absent or unreadable, and a distance in the same unit."""


class Measure(Struct):
    """For each left record the least and the greatest value that its partner may have, and each right one's value."""

    lows: list[Any]
    highs: list[Any]
    right: list[Any]

    @classmethod
    def within(cls, reach: Any, left: list[Any], right: list[Any]) -> "Measure":
        return cls(mapped(sub, left, repeat(reach)), mapped(add, left, repeat(reach)), right)


def read_amounts(given: list[Any], tolerance: Decimal) -> tuple[list[Any], Any]:
    """In millionths if all are whole numbers of them, since integers are much quicker than decimals."""
    units: list[int | None] = []
    for portion in portions(len(given), 4096):
        if (found := _plain_units(given[portion]) or _any_units(given[portion])) is None:
            return mapped(number_of, given), tolerance
        units += found
    return units, int(Fraction(tolerance) * int(_UNITS))


def _plain_units(amounts: list[Any]) -> list[Any] | None:
    """None unless all are short numbers, or all are short decimal texts."""
    types = set(map(type, amounts))
    if types == {str} and all(map(_SHORT_DECIMAL.fullmatch, amounts)):
        return list(map(float.__round__, map(mul, map(float, amounts), repeat(_UNITS))))
    if types <= {int, float} and all(map(_LARGEST_IN_UNITS.__gt__, map(abs, amounts))):
        units = list(map(float.__round__, map(mul, amounts, repeat(_UNITS))))
        if list(map(truediv, units, repeat(_UNITS))) == amounts:
            return units
    return None


def _any_units(amounts: list[Any]) -> list[int | None] | None:
    units: list[int | None] = []
    for number in map(number_of, amounts):
        if number is not None and (number := number.scaleb(6)) != number.to_integral_value():
            return None
        units.append(None if number is None else int(number))
    return units


def read_days(given: list[Any], window: Decimal) -> tuple[list[Any], Any]:
    texts = given if types_in(given) == {str} else [value if isinstance(value, str) else "" for value in given]
    return mapped(_Days().__getitem__, texts), int(window)


class _Days(dict[str, int | None]):
    def __missing__(self, text: str) -> int | None:
        day = None
        if (moment := moment_of(text)) is not None:
            with suppress(OverflowError):
                day = (moment.astimezone(UTC) if moment.tzinfo else moment).toordinal()
        self[text] = day
        return day
