"""How values cross into and out of users' Python code: as JSON, converted by annotations."""

from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from inspect import isawaitable, unwrap
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec
import msgspec.inspect

from callboard.spec.values.json_form import json_form

# Left for `json_form`, so that they look the same as in every other result.
_TIME_TYPES = (datetime, date, time, timedelta)
_SCALARS = frozenset({type(None), bool, int, str})


def outward(value: Any) -> Any:
    """In JSON's own types. Raises ValueError."""
    if type(value) in _SCALARS:
        return value
    try:
        return json_form(msgspec.to_builtins(value, builtin_types=_TIME_TYPES, enc_hook=_base_value))
    except (TypeError, ValueError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    except RecursionError:
        raise ValueError("contains itself or is nested too deeply") from None


def inward(value: Any, annotation: Any) -> Any:
    """Raises msgspec.ValidationError."""
    if type(value) in _SCALARS and type(value) is annotation:
        return value
    if annotation is Any:
        return json_form(value)
    return msgspec.convert(json_form(value), annotation, strict=_is_strict(annotation), str_keys=True)


def resolved(written: Any, function: Callable[..., Any]) -> Any:
    """One annotation of a function, which may be text. Raises whatever is wrong with it."""
    holder = SimpleNamespace(__annotations__={"it": written})
    annotation = get_type_hints(holder, unwrap(function).__globals__, include_extras=True)["it"]
    msgspec.inspect.type_info(annotation)
    return annotation


@lru_cache(maxsize=4096)
def _is_strict(annotation: Any) -> bool:
    """A timedelta crosses as a number of seconds, which msgspec reads only when it is not strict."""
    parts = _parts(msgspec.inspect.type_info(annotation), set())
    return not any(isinstance(part, msgspec.inspect.TimeDeltaType) for part in parts)


def _parts(shape: object, seen: set[int]) -> Iterator[object]:
    """Everything in one of msgspec's descriptions of a type, which may refer to itself."""
    if id(shape) in seen:
        return
    seen.add(id(shape))
    yield shape
    if isinstance(shape, msgspec.inspect.Type | msgspec.inspect.Field):
        shape = msgspec.structs.astuple(shape)
    if isinstance(shape, tuple):
        for part in shape:
            yield from _parts(part, seen)


def _base_value(value: Any) -> Any:
    """msgspec leaves subclasses, such as numpy's floats, to this hook."""
    for base in (str, int, float):
        if isinstance(value, base):
            return str.__str__(value) if base is str else base(value)
    hint = "; is an `await` missing?" if isawaitable(value) else ""
    raise TypeError(f"it holds a value of type {type(value).__name__!r}{hint}")
