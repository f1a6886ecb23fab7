"""The builtins and helpers: the names that an expression finds when no variable has them."""

import builtins
from collections.abc import Callable, Iterable
from copy import copy, deepcopy
from io import StringIO
from typing import Any

from callboard.spec.expressions.guards.budget import charge, charge_text, length, paid_as_taken
from callboard.spec.expressions.guards.formatting import format_value, steady
from callboard.spec.expressions.guards.operators import power, rounded
from callboard.spec.expressions.modules import MODULES
from callboard.spec.expressions.surroundings import encrypt, now, uuid4
from callboard.spec.values.sets import SortedFrozenSet, SortedSet

_UNCHANGED = (
    *("abs", "all", "any", "bin", "bool", "callable", "chr", "complex", "dict", "divmod", "enumerate", "filter"),
    *("float", "hex", "int", "isinstance", "len", "list", "map", "max", "min", "next", "oct", "ord", "reversed"),
    *("slice", "sorted", "str", "tuple", "zip"),
)


def _guarded_type(real: type, build: Callable[..., Any]) -> type:
    """A class that passes for `real`, in `isinstance` too, but whose instances come from `build`."""

    class Guarded(type):
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            return build(*arguments, **keywords)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

        def __getattr__(cls, name: str) -> Any:
            return getattr(real, name)

    return Guarded(real.__name__, (), {"__module__": "builtins"})


def _range(*bounds: int) -> range:
    """Paid for when it is made, since any builtin may go on to walk it."""
    span = range(*bounds)
    charge(length(span))
    return span


def _bytes(source: Any = b"", *arguments: Any, **keywords: Any) -> bytes:
    if isinstance(source, int):
        charge_text(source)
    return bytes(source, *arguments, **keywords)


def _iter(source: Any, /, *sentinel: Any) -> Any:
    return paid_as_taken(iter(source, *sentinel)) if sentinel else iter(source)


def _sum(items: Iterable[Any], /, start: Any = 0) -> Any:
    cls = type(start)
    if cls is not list and cls is not tuple:
        return sum(items, start)
    joined = list(start)  # Python's own copies the total for each item, in one call that cannot be interrupted.
    for part in items:
        if not isinstance(part, cls):
            raise TypeError(f'can only concatenate {cls.__name__} (not "{type(part).__name__}") to {cls.__name__}')
        charge(len(part))
        joined += part
    return cls(joined)


HELPERS: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in _UNCHANGED},
    **MODULES,
    "ascii": steady(ascii),
    "bytes": _guarded_type(bytes, _bytes),
    "format": format_value,
    "frozenset": SortedFrozenSet,
    "iter": _iter,
    "pow": power,
    "range": _guarded_type(range, _range),
    "repr": steady(repr),
    "round": rounded,
    "set": SortedSet,
    "sum": _sum,
    "copy": copy,
    "deepcopy": deepcopy,
    "StringIO": StringIO,
    "encrypt": encrypt,
    "now": now,
    "uuid4": uuid4,
}
