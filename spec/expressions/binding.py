"""Finding the variables that an expression or a Jinja template names."""

from collections.abc import Callable
from typing import Any, NoReturn

from callboard.spec.program.tree import COMPUTED_NAMES, Locals, Variables

Binder = Callable[[Variables, Locals, dict[str, Any]], dict[str, Any]]
"""Adds the variables to the dict that it is given, and returns that."""


class ReadOnlyMapping(dict[str, Any]):
    """How `__context__` and its like appear. Unlike a mapping proxy, a dict can be copied and written as JSON."""

    __slots__ = ()

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("this mapping is read-only; write a variable with a 'set' task")

    clear = pop = popitem = setdefault = update = __setitem__ = __delitem__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # A copy is its holder's to change.


def unless_any(names: frozenset[str]) -> frozenset[str] | None:
    """Names as a `Value` lists them: through `__context__` any variable can be reached."""
    return None if "__context__" in names else names


def binder(names: frozenset[str], mutated: frozenset[str] | None) -> Binder:
    stored = tuple(names - COMPUTED_NAMES)
    computed = sorted(names & COMPUTED_NAMES)
    owned = None if mutated is None else sorted(mutated)

    def bind_stored(variables: Variables, local: Locals, scope: dict[str, Any]) -> dict[str, Any]:
        for name in stored:
            if name in local:
                scope[name] = local[name]
                continue
            for layer in variables.layers:
                if name in layer:
                    scope[name] = layer[name]
                    break
        return scope

    def bind(variables: Variables, local: Locals, scope: dict[str, Any]) -> dict[str, Any]:
        for name in [name for layer in variables.layers for name in layer] if owned is None else owned:
            variables.own(name)
        for name in computed:
            scope[name] = ReadOnlyMapping(variables.computed(name, local))
        return bind_stored(variables, local, scope)

    return bind_stored if owned == [] and not computed else bind
