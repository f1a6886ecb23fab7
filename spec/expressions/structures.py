"""Constants, and lists and mappings of compiled values."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from callboard.spec.program.tree import Locals, Value, Variables
from callboard.spec.values.storable import keep

_CONTAINERS = (list, dict, set, tuple)


def constant(value: Any) -> Value:
    """Gives a fresh copy each time. Raises WorkflowError if `value` cannot be stored."""
    kept = keep(value)
    if not isinstance(kept, _CONTAINERS):
        return Value(lambda variables, local: kept, is_constant=True)
    parts = kept.values() if isinstance(kept, dict) else kept
    if isinstance(kept, tuple) or any(isinstance(part, _CONTAINERS) for part in parts):
        return Value(lambda variables, local: keep(kept), is_constant=True)
    return Value(lambda variables, local: kept.copy(), is_constant=True)


def mapping_of(entries: dict[Any, Value]) -> Value:
    steps = [(key, value.evaluate) for key, value in entries.items()]
    return made_of(entries.values(), lambda variables, local: {key: step(variables, local) for key, step in steps})


def list_of(items: list[Value]) -> Value:
    steps = [item.evaluate for item in items]
    return made_of(items, lambda variables, local: [step(variables, local) for step in steps])


def made_of(parts: Collection[Value], evaluate: Callable[[Variables, Locals], Any]) -> Value:
    """A value that reads and changes what its parts do."""
    return Value(
        evaluate,
        _union(part.names for part in parts),
        _union(part.mutated for part in parts),
        all(part.is_constant for part in parts),
    )


def _union(groups: Iterable[frozenset[str] | None]) -> frozenset[str] | None:
    union: set[str] = set()
    for group in groups:
        if group is None:
            return None
        union |= group
    return frozenset(union)
