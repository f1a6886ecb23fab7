"""Strict equality in a form that can be looked up."""

from collections.abc import Hashable
from typing import Any

from callboard.activities.steps.portions import mapped, types_in

_OWN_KEYS = frozenset({str, int, float, type(None)})


def key_of(value: Any) -> Hashable:
    """Two values have equal keys just when the condition `equal` holds for them."""
    if type(value) in _OWN_KEYS:
        return value  # type: ignore[no-any-return]
    if isinstance(value, dict):
        return dict, frozenset((name, key_of(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return list, tuple(map(key_of, value))
    return type(value).__name__, frozenset(value) if isinstance(value, set) else value


def keys_of(values: list[Any]) -> list[Any]:
    return values if types_in(values) <= _OWN_KEYS else mapped(key_of, values)
