"""How values cross into and out of users' Python code: as JSON, converted by annotations.

`lenient` asks for the rules under which format 1 recorded its histories, and a replay of one has to follow them:
a number that is not finite becomes null, a long one the nearest float, and Pydantic's constraints count for nothing.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from inspect import isawaitable, unwrap
from math import isfinite
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec

from callboard.spec.values.annotations import fields_of, is_pydantic_class, unwrapped
from callboard.spec.values.instances import Change, each_changed, with_own_defaults, with_parts
from callboard.spec.values.json_form import json_form
from callboard.spec.values.misfits import Misfit
from callboard.spec.values.readers import read_by_msgspec, reader_of, traits_of
from callboard.spec.values.sets import rank
from callboard.spec.values.type_checks import check_type
from callboard.spec.values.typed_numbers import (
    finite_json,
    nearest_or_text,
    refuse_not_finite,
    with_numbers_settled,
)

# Left for `json_form`, so that they look the same as in every other result.
_LEFT_AS_THEY_ARE = (datetime, date, time, timedelta, Decimal)
_SCALARS = frozenset({type(None), bool, int, str})
_SETS = (set, frozenset)
_LEAVES = _SCALARS | {float, bytes, *_LEFT_AS_THEY_ARE}


def outward(value: Any, *, lenient: bool = False, sorts_sets: bool = True) -> Any:
    """In JSON's own types. Raises ValueError."""
    if type(value) in _SCALARS or (type(value) is float and isfinite(value)):
        return value
    try:
        if lenient:
            return json_form(_builtins(_with_sorted_sets(value) if sorts_sets else value))
        return _written(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    except RecursionError:
        raise ValueError("contains itself or is nested too deeply") from None


def holds_a_set(value: Any) -> bool:
    """Of a value that `outward` takes."""
    return _with_sorted_sets(value) is not value


def _written(value: Any) -> Any:
    return json_form(_builtins(_prepared(value)), nearest_or_text, refuse_not_finite)


def _builtins(value: Any) -> Any:
    return msgspec.to_builtins(value, builtin_types=_LEFT_AS_THEY_ARE, enc_hook=_base_value)


def _prepared(value: Any) -> Any:
    if type(value) is dict or type(value) is list or isinstance(value, msgspec.Struct):
        return with_parts(value, _prepared, _LEAVES)
    if isinstance(value, _SETS):
        return _sorted(value, _prepared)
    if hasattr(value, "__pydantic_serializer__") and not isinstance(value, type):
        return _dumped(value)  # msgspec would take Pydantic's dataclasses for plain ones.
    return with_parts(with_own_defaults(value), _prepared, _LEAVES)


def _with_sorted_sets(value: Any) -> Any:
    """A copy with a sorted tuple for each set, or the value itself if it has none."""
    if isinstance(value, _SETS):
        return _sorted(value, _with_sorted_sets)
    return value if hasattr(value, "__pydantic_extra__") else with_parts(value, _with_sorted_sets, _LEAVES)


def _sorted(members: Any, change: Change) -> tuple[Any, ...]:
    """msgspec's own option to sort would reorder mappings too, and refuses members that Python cannot compare."""
    members = each_changed(members, change, _LEAVES)
    return tuple(sorted(members, key=None if set(map(type, members)) in ({str}, {int}) else _place_of))


def _place_of(member: Any) -> tuple[Any, str]:
    """By what it becomes, since an object's own hash or repr may differ between processes."""
    plain = json_form(_builtins(member))
    return rank(plain), repr(plain)


def _dumped(value: Any) -> Any:
    from callboard.spec.values import pydantic_values

    return pydantic_values.dumped(value, _written)


def _base_value(value: Any) -> Any:
    """msgspec leaves subclasses, such as numpy's floats, to this hook."""
    for base in (str, int, float):
        if isinstance(value, base):
            return str.__str__(value) if base is str else base(value)
    if is_pydantic_class(type(value)):
        return _dumped(value)
    hint = "; is an `await` missing?" if isawaitable(value) else ""
    raise TypeError(f"it holds a value of type {type(value).__name__!r}{hint}")


def inward(value: Any, annotation: Any, *, lenient: bool = False) -> Any:
    """Raises msgspec.ValidationError. A Decimal gets all the digits of a value from `codec.decode_to_pass_on`."""
    if type(value) in _SCALARS and type(value) is annotation:
        return value
    try:
        if annotation is Any:
            return json_form(value) if lenient else finite_json(value)
        traits = traits_of(annotation)
        if lenient and not traits.has_models:  # No history of format 1 has read a model, so that is newer code.
            return read_by_msgspec(annotation, traits, json_form(value))
        if not traits.parses_numbers:
            return read_by_msgspec(annotation, traits, finite_json(value))
        plain = with_numbers_settled(value, annotation)
        return reader_of(annotation)(plain) if traits.needs_pydantic else read_by_msgspec(annotation, traits, plain)
    except (msgspec.ValidationError, MemoryError):
        raise
    except Exception as error:  # A class's own checks are the user's code.
        raise Misfit.of(error) from None


def field_keys(annotation: Any) -> tuple[str, ...] | None:
    """The keys that it reads from a mapping. None if it is not a class with named fields."""
    bare = unwrapped(annotation)[0]
    if (fields := fields_of(bare)) is None or getattr(bare, "__pydantic_root_model__", False):
        return None
    return tuple(dict.fromkeys(str(path[0]) for field in fields for path in ((field.key,), *field.other_paths)))


def evaluated(written: Any, function: Callable[..., Any]) -> Any:
    """One annotation of a function, which may be text."""
    holder = SimpleNamespace(__annotations__={"it": written})
    return get_type_hints(holder, unwrap(function).__globals__, include_extras=True)["it"]


def resolved(written: Any, function: Callable[..., Any]) -> Any:
    """The same, for values that cross. Raises whatever is wrong with it."""
    check_type(annotation := evaluated(written, function))
    return annotation
