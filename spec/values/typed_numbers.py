"""Numbers on their way to and from annotated types: all their digits for a Decimal, and none that JSON lacks."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from math import isfinite
from typing import Any, NoReturn

from callboard.spec.values.annotations import choices, item_annotations
from callboard.spec.values.json_form import json_form
from callboard.spec.values.long_numbers import LongNumber
from callboard.spec.values.misfits import read_at

_EXACT = frozenset({type(None), bool, int})
_spells_no_number = re.compile(r"[\s_]*[+-]?(inf|infinity|s?nan\d*)[\s_]*", re.IGNORECASE).fullmatch


def refuse_not_finite(number: object) -> NoReturn:
    raise ValueError(f"{number} is not a finite number, and JSON has no others; use None for a missing number or limit")


def nearest_or_text(number: Decimal) -> Any:
    return float(number) if type(number) is LongNumber else long_or_text(number)


def long_or_text(number: Decimal) -> Any:
    if not number.is_finite():
        refuse_not_finite(number)
    return number if type(number) is LongNumber else str(number)


def finite_json(value: Any) -> Any:
    """In JSON's own types, and not copied if it is so already. Raises ValueError."""
    return value if _is_settled((value,), False) else json_form(value, nearest_or_text, refuse_not_finite)


def with_numbers_settled(value: Any, annotation: Any) -> Any:
    """In JSON's own types, but with a Decimal for a long number where the type asks for one. Raises ValueError.

    Both libraries read text such as "NaN" as a number, so that is refused here.
    """
    if _is_settled((value,), True):
        return value
    return _settled([annotation], json_form(value, long_or_text, refuse_not_finite))


def _is_settled(values: Iterable[Any], parses_text: bool) -> bool:
    for value in values:
        cls = type(value)
        if cls is str:
            if parses_text and _spells_no_number(value):
                return False
        elif cls is dict:
            for key in value:
                if type(key) is not str:
                    return False
            if not _is_settled(value.values(), parses_text):
                return False
        elif cls is list:
            if not _is_settled(value, parses_text):
                return False
        elif cls not in _EXACT and not (cls is float and isfinite(value)):
            return False
    return True


def _settled(annotations: list[Any], value: Any) -> Any:
    if _is_settled((value,), True):
        return value
    types = list(choices(annotations))
    if type(value) is LongNumber:
        return Decimal(value) if Decimal in types else float(value)
    if type(value) is str:
        return refuse_not_finite(value) if str not in types and (Decimal in types or float in types) else value

    def item_at(place: str | int) -> Any:
        inner = [annotation for bare in types for annotation in item_annotations(bare, place)]
        return read_at(place, partial(_settled, inner), value[place])

    return {key: item_at(key) for key in value} if type(value) is dict else list(map(item_at, range(len(value))))
