"""Copies of users' values with some of their parts changed, and the rest shared."""

from collections import deque
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import lru_cache
from operator import is_
from typing import Any

import msgspec

Change = Callable[[Any], Any]

_SEQUENCES = (list, tuple, deque)


def with_parts(value: Any, change: Change, spared: frozenset[type]) -> Any:
    """A copy of a mapping, a sequence or an object with fields, or the value itself if no part changes."""
    if isinstance(value, dict):
        if spared.issuperset(map(type, value.values())) and spared.issuperset(map(type, value)):
            return value
        keys, items = each_changed(value, change, spared), each_changed(plain := value.values(), change, spared)
        return value if keys is value and items is plain else dict(zip(keys, items, strict=True))
    if isinstance(value, _SEQUENCES):
        items = each_changed(value, change, spared)
        return value if items is value else getattr(value, "_make", _plain_class(value))(items)
    if isinstance(value, Enum):
        return value if (inner := change(value.value)) is value.value else inner
    cls: Any = type(value)
    names = _field_names(cls)
    parts = [getattr(value, name, None) for name in names]
    if (changed := each_changed(parts, change, spared)) is parts:
        return value
    duplicate = copy(value)
    assign = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
    for name, old, new in zip(names, parts, changed, strict=True):
        if new is not old:
            assign(duplicate, name, new)
    return duplicate


def with_own_defaults(value: Any) -> Any:
    """msgspec leaves a dataclass's defaults on its class when it reads one, and writes only what an instance holds."""
    if not hasattr(value, "__dataclass_fields__") or isinstance(value, type) or not hasattr(value, "__dict__"):
        return value
    cls: Any = type(value)
    if not (missing := [name for name in _field_names(cls) if name not in vars(value) and hasattr(value, name)]):
        return value
    duplicate = copy(value)
    for name in missing:
        object.__setattr__(duplicate, name, getattr(value, name))
    return duplicate


def each_changed(items: Collection[Any], change: Change, spared: frozenset[type]) -> Collection[Any]:
    if spared.issuperset(map(type, items)):
        return items
    changed = [item if type(item) in spared else change(item) for item in items]
    return items if all(map(is_, changed, items)) else changed


def _plain_class(sequence: Any) -> type:
    return next(cls for cls in _SEQUENCES if isinstance(sequence, cls))


@lru_cache(maxsize=4096)
def _field_names(cls: Any) -> tuple[str, ...]:
    """Of a Struct, a dataclass, an attrs class or a Pydantic model."""
    if is_dataclass(cls):
        return tuple(field.name for field in fields(cls))
    if hasattr(cls, "__pydantic_fields__"):
        return (*cls.__pydantic_fields__, "__pydantic_extra__")
    return getattr(cls, "__struct_fields__", ()) or tuple(field.name for field in getattr(cls, "__attrs_attrs__", ()))
