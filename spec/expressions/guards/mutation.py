"""In-place change: which variables an expression may change, and methods that insert only storable copies."""

import ast
from collections.abc import Callable, Iterable
from typing import Any

from callboard.spec.expressions.guards.budget import charge
from callboard.spec.values.sets import SortedSet
from callboard.spec.values.storable import keep

MUTATORS = frozenset(
    {"append", "extend", "insert", "remove", "pop", "clear", "sort", "reverse", "update", "setdefault", "popitem"}
    | {"add", "discard", "difference_update", "intersection_update", "symmetric_difference_update"}
)
_GLOM_MUTATORS = frozenset({"assign", "delete", "Assign", "Delete", "A"})
# A method reached through one of these changes its argument, or a glom target.
_INDIRECT_ROOTS = frozenset({"list", "dict", "set", "glom"})


def mutated_names(nodes: list[ast.AST], names: frozenset[str], *, is_glom_spec: bool) -> frozenset[str]:
    """Those of `names` that an expression with these nodes may change. All of them, where that is not plain."""
    roots: set[str | None] = set()
    unclear: set[str | None] = {None, *_INDIRECT_ROOTS}
    for node in nodes:
        match node:
            case ast.Attribute(value=receiver, attr=method) if method in MUTATORS:
                roots.add(_root(receiver))
            case ast.Attribute(attr=name) if name in _GLOM_MUTATORS and "glom" in names:
                return names
            case ast.Name(id=name) if name in _GLOM_MUTATORS and is_glom_spec:
                return names
            case ast.Call(func=ast.Name(id=name)) if name.startswith("_"):
                return names  # A function held in a task-local may do anything to its arguments.
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                unclear.add(name)
    return names if roots & unclear else names & roots


def _root(receiver: ast.expr) -> str | None:
    match receiver:
        case ast.Name(id=name):
            return name
        case ast.Subscript(value=whole) | ast.Call(func=ast.Attribute(value=whole, attr="setdefault")):
            return _root(whole)
    return None


def _kept_items(items: Iterable[Any]) -> list[Any]:
    kept: list[Any] = keep(list(items))
    charge(len(kept))
    return kept


def _append(items: list[Any], item: Any, /) -> None:
    charge(1)  # A loop over a list that it appends to has no other end.
    items.append(keep(item))


def _insert(items: list[Any], index: int, item: Any, /) -> None:
    charge(1)
    items.insert(index, keep(item))


def _extend(items: list[Any], more: Iterable[Any], /) -> None:
    items.extend(_kept_items(more))


def _update_dict(entries: dict[Any, Any], more: Any = (), /, **named: Any) -> None:
    entries.update(keep(dict(more, **named)))


def _set_default(entries: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    return entries[key] if key in entries else entries.setdefault(keep(key), keep(default))


def _add(members: SortedSet, member: Any, /) -> None:
    members.add(keep(member))


def _update_set(members: SortedSet, /, *others: Iterable[Any]) -> None:
    members.update(*map(_kept_items, others))


def _toggle(members: SortedSet, others: Iterable[Any], /) -> None:
    members.symmetric_difference_update(_kept_items(others))


METHODS: dict[tuple[type, str], Callable[..., Any]] = {
    (list, "append"): _append,
    (list, "insert"): _insert,
    (list, "extend"): _extend,
    (dict, "update"): _update_dict,
    (dict, "setdefault"): _set_default,
    (SortedSet, "add"): _add,
    (SortedSet, "update"): _update_set,
    (SortedSet, "symmetric_difference_update"): _toggle,
}
