"""Assignments, and the `output` that ends a task."""

from collections.abc import Iterable
from typing import Any

from callboard.actors.behaviours.interpreter.scope import Layer, Scope
from callboard.actors.behaviours.world import Observer
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Destination, Locals, Output, Write
from callboard.spec.values.storable import keep

_CONTEXT, _SCOPE, _LOCAL = Destination.CONTEXT, Destination.SCOPE, Destination.LOCAL


def perform(
    writes: Iterable[Write], scope: Scope, local: Locals, observer: Observer, stored: Layer | None = None
) -> None:
    """Carry out writes in order. `stored` collects a copy of what went to the context or a scope."""
    for write in writes:
        destination, name = write.destination, write.name
        if destination is _CONTEXT or destination is _SCOPE:
            layer = scope.context[0] if destination is _CONTEXT else scope.nearest
            if write.addition is not None and type(layer.get(name)) is list and scope.holder(name) is layer:
                if scope.backups:
                    scope.own(name)
                value = layer[name]
                value.extend(keep(write.addition.evaluate(scope, local)))
            else:
                value = layer[name] = keep(write.value.evaluate(scope, local))
            if stored is not None:
                stored[name] = keep(value)
        elif destination is _LOCAL:
            value = local[name] = _handle(write, scope, local)
        else:
            value = keep(write.value.evaluate(scope, local))
            _assign_inside(write, value, scope, local)
        if write.logged:
            observer.value_logged(name, value)


def apply_output(output: Output, raw: Any, is_read: bool, scope: Scope, local: Locals, observer: Observer) -> Any:
    """The task's result, or None if nobody reads it. `raw` is shared with nothing, so one use of it needs no copy."""
    local["_"] = raw
    if output.writes:
        perform(output.writes, scope, local, observer)
    store = output.store
    result = raw
    if output.data is not None:
        result = keep(output.data.evaluate(scope, local))
    if store is not None:
        value = result if store.passes is None else keep(store.passes(result, scope, local))
        if store.destination is not _LOCAL:
            layer = scope.context[0] if store.destination is _CONTEXT else scope.nearest
            layer[store.name] = keep(value) if is_read else value
        if store.logged:
            observer.value_logged(store.name, value)
    return result if is_read else None


def _handle(write: Write, scope: Scope, local: Locals) -> Any:
    if scope.copies is not None or scope.backups:
        for name in [name for layer in scope.layers for name in layer] if write.handles is None else write.handles:
            scope.own(name)
    return write.value.evaluate(scope, local)


def _assign_inside(write: Write, value: Any, scope: Scope, local: Locals) -> None:
    scope.own(write.name)
    holder = local if write.name in local else scope.holder(write.name)
    if holder is None:
        raise WorkflowError(f"name {write.name!r} is not defined", "NameError")
    try:
        container = holder[write.name]
        for key in write.path[:-1]:
            container = container[key]
        container[write.path[-1]] = value
    except Exception as error:
        raise WorkflowError.of(error) from None
