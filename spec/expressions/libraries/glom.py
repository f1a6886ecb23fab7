"""glom as expressions see it. The steps of a path obey the same rules as attributes and in-place changes do."""

import operator
from collections.abc import Callable, Mapping
from types import BuiltinMethodType, ModuleType
from typing import Any

import glom as library

from callboard.spec.expressions.guards.attributes import get_attribute, guarded_method, is_barred
from callboard.spec.expressions.guards.operators import multiply, power
from callboard.spec.values.storable import keep

# These change the library for the whole process, print, or start a debugger.
_WITHHELD = frozenset({"register", "register_op", "Glommer", "Inspect"})


def _get(owner: Any, step: Any) -> Any:
    if isinstance(owner, Mapping):
        return owner[step]
    if is_barred(step):
        raise AttributeError(f"the attribute {step!r} is not allowed")
    return get_attribute(owner, step)


def _assign(container: Any, step: Any, value: Any) -> None:
    container[int(step) if isinstance(container, list) else keep(step)] = keep(value)


def _delete(container: Any, step: Any) -> None:
    operator.delitem(container, int(step) if isinstance(container, list) else step)


def _for_containers(handler: Callable[..., None]) -> Callable[[type], Any]:
    return lambda cls: issubclass(cls, dict | list) and handler


# Python would iterate over `T` by its subscripts, and it has every one.
library.core.TType.__iter__ = None

_GLOMMER = library.Glommer()
_GLOMMER.register(object, get=_get)
_REGISTRY = _GLOMMER.scope[library.core.TargetRegistry]
_REGISTRY.register_op("assign", auto_func=_for_containers(_assign), exact=False)
_REGISTRY.register_op("delete", auto_func=_for_containers(_delete), exact=False)


class _Operand:
    """Stands on the right of a `*` or `**` that was recorded on `T`. Python then leaves the operation to this side."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def glomit(self, target: Any, scope: Any) -> "_Operand":
        return _Operand(library.core.arg_val(target, self.value, scope))

    def __rmul__(self, left: Any) -> Any:
        return multiply(left, self.value)

    def __rpow__(self, left: Any) -> Any:
        return power(left, self.value)

    def __repr__(self) -> str:
        return repr(self.value)


def _guarded_step(target: Any, spec: Any, scope: Any) -> Any:
    """glom applies each part of a spec through this, also the calls and the arithmetic recorded on `T`."""
    if type(spec) is library.Call and isinstance(spec.func, BuiltinMethodType):
        if (method := guarded_method(spec.func.__self__, spec.func.__name__)) is not None:
            spec = library.Call(method, spec.args, spec.kwargs)
    elif type(spec) is library.core.TType:
        root, *steps = spec.__ops__
        for index in range(0, len(steps), 2):
            if steps[index] in ("*", ":"):
                steps[index + 1] = _Operand(steps[index + 1])
        spec = library.core.TType()
        spec.__ops__ = (root, *steps)
    return _STEP(target, spec, scope)


_STEP = _GLOMMER.scope[library.glom]


def glom(target: Any, spec: Any, *, scope: Mapping[Any, Any] | None = None, **options: Any) -> Any:
    # With glom_debug an error comes out as it was raised. Without, its message gains a traceback with file paths.
    scope = {library.core.TargetRegistry: _REGISTRY, library.glom: _guarded_step, **(scope or {})}
    return library.glom(target, library.Spec(spec), scope=scope, glom_debug=True, **options)


def assign(obj: Any, path: Any, val: Any, missing: Any = None) -> Any:
    return glom(obj, library.Assign(path, val, missing=missing))


def delete(obj: Any, path: Any, ignore_missing: bool = False) -> Any:
    return glom(obj, library.Delete(path, ignore_missing=ignore_missing))


MEMBERS: dict[str, Any] = {
    name: member
    for name, member in vars(library).items()
    if not (name.startswith("_") or name in _WITHHELD or isinstance(member, ModuleType))
} | {"glom": glom, "assign": assign, "delete": delete}
