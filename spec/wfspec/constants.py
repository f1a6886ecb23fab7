"""`header.metadata.constants`: names that are compiled into a version's expressions, and so are in no run's state."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from callboard.spec.program.tree import Locals, Value, Variables
from callboard.spec.values.storable import keep


def with_constants(value: Value, constants: Mapping[str, Any], *, is_aliased: bool = False) -> Value:
    """All runs share the constants, so whatever might change one gets a copy. `is_aliased` says that the result might
    be changed later, without having been copied."""
    if not constants or (value.names is not None and value.names.isdisjoint(constants)):
        return value
    used = {name: each for name, each in constants.items() if value.names is None or name in value.names}
    is_at_risk, inner = is_aliased or value.mutated != frozenset(), value.evaluate

    def evaluate(variables: Variables, local: Locals) -> Any:
        return inner(variables, {**local, **(keep(used) if is_at_risk else used)})

    return structs.replace(value, evaluate=evaluate, names=value.names and value.names.difference(used))
