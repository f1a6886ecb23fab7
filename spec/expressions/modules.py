"""The modules that expressions see: read-only, with chosen members, each imported on first use."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from callboard.spec.expressions.guards import optional


class Module:
    def __init__(self, name: str, load: Callable[[], dict[str, Any]]) -> None:
        vars(self).update(_name=name, _load=load)

    def __getattr__(self, member: str) -> Any:
        if member.startswith("_"):
            raise AttributeError(member)
        vars(self).update(self._load())
        if member not in vars(self):
            raise AttributeError(f"module {self._name!r} has no attribute {member!r} in expressions")
        return vars(self)[member]

    def __setattr__(self, member: str, value: Any) -> None:
        raise AttributeError("modules are read-only")

    def __delattr__(self, member: str) -> None:
        raise AttributeError("modules are read-only")

    def __repr__(self) -> str:
        return f"<module {self._name!r}>"


class _CallableModule(Module):
    """Authors write both `glom(data, spec)` and `glom.glom(data, spec)`, and likewise `rd(days=1)`."""

    def __init__(self, name: str, load: Callable[[], dict[str, Any]], called: str) -> None:
        super().__init__(name, load)
        vars(self).update(_called=called)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return getattr(self, self._called)(*arguments, **keywords)


def _public_members(name: str) -> dict[str, Any]:
    module = import_module(name)
    return {member: getattr(module, member) for member in module.__all__}


def _guarded_members(name: str) -> dict[str, Any]:
    members: dict[str, Any] = import_module(f"callboard.spec.expressions.libraries.{name}").MEMBERS
    return members


def glom_members() -> dict[str, Any]:
    return _guarded_members("glom")


MODULES = {
    **{name: Module(name, partial(_guarded_members, name)) for name in ("json", "re", "yaml")},
    "base64": Module("base64", partial(_public_members, "base64")),
    "dt": Module("dt", partial(_public_members, "datetime")),
    "glom": _CallableModule("glom", glom_members, "glom"),
    **{
        name: Module(name, partial(optional.members, name, library))
        for name, library in {"np": "numpy", "pd": "pandas", "pa": "pyarrow", "bs4": "bs4"}.items()
    },
    "rd": _CallableModule("rd", partial(optional.members, "rd", "dateutil.relativedelta"), "relativedelta"),
    "remap": _CallableModule("remap", partial(optional.members, "remap", "boltons.iterutils"), "remap"),
}
