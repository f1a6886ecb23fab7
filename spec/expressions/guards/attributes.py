"""Which attributes are barred, and which give a guarded method in place of Python's own."""

from collections.abc import Callable
from types import MethodType
from typing import Any

from callboard.spec.expressions.guards import clock, formatting, growth, mutation, optional

_INTERNALS = frozenset({"gi_frame", "gi_code", "cr_frame", "cr_code", "ag_frame", "ag_code", "mro"})
_METHODS = clock.METHODS | formatting.METHODS | growth.METHODS | mutation.METHODS

GUARDED_NAMES = frozenset(name for _, name in _METHODS | clock.CLASS_METHODS) | optional.GUARDED_NAMES


def is_barred(name: str) -> bool:
    return name.startswith("_") or name in _INTERNALS


def guarded_method(owner: Any, name: str) -> Callable[..., Any] | None:
    """What stands in for `owner.name`, if anything does. The owner may be an instance or its class."""
    method = _METHODS.get((type(owner), name))
    if method is not None:
        return MethodType(method, owner)
    key = (owner if isinstance(owner, type) else type(owner), name)
    return _METHODS.get(key) or clock.CLASS_METHODS.get(key) or optional.guarded_method(owner, name)


def get_attribute(owner: Any, name: str) -> Any:
    return guarded_method(owner, name) or getattr(owner, name)
