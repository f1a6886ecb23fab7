"""Stored values as JSON, for whoever is outside: a run's result, a request body."""

import json
import math
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from callboard.spec.errors import WorkflowError
from callboard.spec.limits import EXPRESSION_WORK
from callboard.spec.values.long_numbers import LongNumber

_AS_THEY_ARE = frozenset({type(None), bool, int, str})


def _nearest_or_text(number: Decimal) -> Any:
    return float(number) if type(number) is LongNumber else str(number)


def digits_or_text(number: Decimal) -> Any:
    """For a value that msgspec is to encode, which then writes a long number with all its digits."""
    return msgspec.Raw(str(number).lower()) if type(number) is LongNumber else str(number)


def json_form(
    value: Any,
    decimal_form: Callable[[Decimal], Any] = _nearest_or_text,
    not_finite: Callable[[float], None] = lambda _: None,
) -> Any:
    """The same value in JSON's own types. Raises WorkflowError for a range too long to write out."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {
            key if type(key) is str else _key_text(key): (
                item if type(item) in _AS_THEY_ARE else json_form(item, decimal_form, not_finite)
            )
            for key, item in value.items()
        }
    if isinstance(value, range) and value[EXPRESSION_WORK.value :]:
        raise WorkflowError(EXPRESSION_WORK.exceeded_by(repr(value)), "ValueError")
    if isinstance(value, (list, tuple, range, set, frozenset)):
        return [item if type(item) in _AS_THEY_ARE else json_form(item, decimal_form, not_finite) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else not_finite(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return decimal_form(value) if isinstance(value, Decimal) else str(value)


def json_text(value: Any, indent: int | None = None) -> str:
    """Laid out as by `json.dumps`, with all the digits of long numbers. Raises WorkflowError as `json_form` does."""
    plain = json_form(value, digits_or_text)
    with suppress(TypeError):  # The standard library has no way to write a number's own digits.
        return json.dumps(plain, ensure_ascii=False, indent=indent)
    with suppress(UnicodeEncodeError):  # And msgspec none to write a lone surrogate.
        return msgspec.json.format(msgspec.json.encode(plain), indent=indent or 0).decode()
    return json.dumps(json_form(value), ensure_ascii=False, indent=indent)


def _key_text(key: Any) -> str:
    return json.dumps(key) if key is None or isinstance(key, int | float) else str(key)
