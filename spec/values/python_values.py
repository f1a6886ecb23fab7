"""How values cross into and out of users' Python code: as JSON, converted by annotations."""

from collections.abc import Callable, Collection, Iterator
from copy import copy
from dataclasses import fields as fields_of
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from enum import Enum
from functools import lru_cache
from inspect import isawaitable, unwrap
from operator import is_
from types import SimpleNamespace
from typing import Any, cast, get_type_hints

import msgspec
import msgspec.inspect

from callboard.spec.values.json_form import json_form
from callboard.spec.values.sets import rank

# Left for `json_form`, so that they look the same as in every other result.
_TIME_TYPES = (datetime, date, time, timedelta)
_SCALARS = frozenset({type(None), bool, int, str})
_SEQUENCES = (list, tuple)
_LEAVES = _SCALARS | {float, bytes, *_TIME_TYPES}


def outward(value: Any, *, sorts_sets: bool = True) -> Any:
    """In JSON's own types. Raises ValueError."""
    if type(value) in _SCALARS:
        return value
    try:
        return _as_json(_with_sorted_sets(value) if sorts_sets else value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    except RecursionError:
        raise ValueError("contains itself or is nested too deeply") from None


def holds_a_set(value: Any) -> bool:
    """Of a value that `outward` takes."""
    return _with_sorted_sets(value) is not value


def _as_json(value: Any) -> Any:
    return json_form(msgspec.to_builtins(value, builtin_types=_TIME_TYPES, enc_hook=_base_value))


def _with_sorted_sets(value: Any) -> Any:
    """A copy with a sorted tuple for each set, or the value itself if it has none.

    msgspec's own option to sort would reorder mappings too, and refuses members that Python cannot compare.
    """
    if isinstance(value, dict):
        keys, items = _each_sorted(value), _each_sorted(plain := value.values())
        return value if keys is value and items is plain else dict(zip(keys, items, strict=True))
    if isinstance(value, _SEQUENCES):
        return _each_sorted(value)
    if isinstance(value, set | frozenset):
        members = _each_sorted(value)
        return tuple(sorted(members, key=None if set(map(type, members)) in ({str}, {int}) else _place_of))
    if isinstance(value, Enum):
        return value if (inner := _with_sorted_sets(value.value)) is value.value else inner
    names = _field_names(cast("Any", type(value)))
    fields = [getattr(value, name, None) for name in names]
    if (sorted_fields := _each_sorted(fields)) is fields:
        return value
    duplicate = copy(value)
    assign = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
    for name, old, new in zip(names, fields, sorted_fields, strict=True):
        if new is not old:
            assign(duplicate, name, new)
    return duplicate


def _each_sorted(items: Collection[Any]) -> Collection[Any]:
    if _LEAVES.issuperset(map(type, items)):
        return items
    changed = [item if type(item) in _LEAVES else _with_sorted_sets(item) for item in items]
    return items if all(map(is_, changed, items)) else tuple(changed)


def _place_of(member: Any) -> tuple[Any, str]:
    """By what it becomes, since an object's own hash or repr may differ between processes."""
    plain = _as_json(member)
    return rank(plain), repr(plain)


@lru_cache(maxsize=4096)
def _field_names(cls: Any) -> tuple[str, ...]:
    """Of a Struct, a dataclass or an attrs class."""
    if is_dataclass(cls):
        return tuple(field.name for field in fields_of(cls))
    return getattr(cls, "__struct_fields__", ()) or tuple(field.name for field in getattr(cls, "__attrs_attrs__", ()))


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
