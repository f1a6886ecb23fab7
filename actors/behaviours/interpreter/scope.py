"""What a task can see and where its writes go.

The variables belong to frames, which store them. A Scope only points at them, and is built again on a restore.
"""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any

from msgspec import Struct

from callboard.actors.behaviours.world import Definition
from callboard.spec.program.tree import Locals, is_reserved
from callboard.spec.values.storable import keep

Layer = dict[str, Any]

_USER_INFO = {"user_id": "default", "user_org": None, "requester_user_id": None, "auth_mode": None}


class Activation(Struct, kw_only=True):
    """One running workflow or function."""

    definition: Definition
    root: Layer
    """Where `k@` goes outside every container."""
    callers: tuple[str, ...]
    functions: tuple[str, ...] = ()
    """Those of this workflow that are on the call chain."""
    info: dict[str, Any]
    """What its children inherit of `__sys_info__`."""
    run_info: Callable[[], dict[str, Any]]
    restart: Callable[[bool], None] | None = None
    """Only the run's own workflow can be restarted. Takes whether to keep the context."""
    is_foreign: bool = False
    """It is of an inline child, in another document than the run's own."""


class Scope(Struct, eq=False):
    layers: tuple[Layer, ...]
    nearest: Layer
    """Where `k@` goes."""
    context: tuple[Layer, ...]
    """The last of the layers: writes that parallel children hold back, the innermost first, then the context."""
    activation: Activation
    machine_info: Callable[[], dict[str, Any]] | None = None
    error: tuple[Layer, ...] = ()
    """The layer with a handler's `_`, if under one."""
    borrowed: tuple[Layer, ...] = ()
    """Layers that parallel children share, though each behaves as if it had a copy."""
    copies: Layer | None = None
    """Where a borrowed variable is copied to before it is changed."""
    backups: tuple[Layer, ...] = ()
    """Shallow copies of the context that machines may go back to. A variable is copied there before it is changed."""

    @classmethod
    def of(
        cls, activation: Activation, context: Layer, machine_info: Callable[[], dict[str, Any]] | None = None
    ) -> "Scope":
        return cls((activation.root, context), activation.root, (context,), activation, machine_info)

    def nested(self, variables: Layer) -> "Scope":
        return self._with((variables, *self.layers), variables, self.error)

    def handling(self, error: Layer) -> "Scope":
        return self._with((error, *self.layers), self.nearest, (error,))

    def alone(self) -> "Scope":
        """Sees no variables at all."""
        return Scope((), {}, (), self.activation)

    def branch(self, variables: Layer, held: Layer) -> "Scope":
        """For a parallel child."""
        borrowed = self.layers[: -len(self.context)]
        context = (held, *self.context)
        layers = (variables, *borrowed, *context)
        return Scope(
            layers,
            variables,
            context,
            self.activation,
            self.machine_info,
            self.error,
            borrowed,
            variables,
            self.backups,
        )

    def apart(self, variables: Layer, machine_info: Callable[[], dict[str, Any]] | None = None) -> "Scope":
        """For the callbacks of a machine or of rules, which see no container around them."""
        outer = (*self.error, self.activation.root)
        layers = (variables, *outer, *self.context)
        scope = Scope(layers, variables, self.context, self.activation, machine_info or self.machine_info, self.error)
        scope.backups = self.backups
        if self.copies is not None:
            scope.borrowed, scope.copies = outer, variables
        return scope

    def holder(self, name: str) -> Layer | None:
        for layer in self.layers:
            if name in layer:
                return layer
        return None

    def is_private(self, name: str) -> bool:
        """Whether only this fiber can change what the name gives.

        A parallel child copies a borrowed variable before it changes it, and its parent waits. The context is another
        matter: each child that ends writes to it.
        """
        return any(name in layer for layer in self.layers[: len(self.layers) - len(self.context)])

    def own(self, name: str) -> None:
        if self.copies is not None:
            holder = self.holder(name)
            if holder is not None and any(holder is layer for layer in self.borrowed):
                self.copies[name] = keep(holder[name])
        for backup in self.backups:
            if name in backup and any(layer.get(name) is backup[name] for layer in self.context):
                backup[name] = keep(backup[name])

    def computed(self, name: str, local: Locals) -> Any:
        if name == "__sys_info__":
            return MappingProxyType(self._sys_info())
        if name == "__user_info__":
            return MappingProxyType(_USER_INFO)
        visible: Layer = {}
        for layer in (*reversed(self.layers), local):
            visible.update(layer)
        return MappingProxyType({key: value for key, value in visible.items() if not is_reserved(key)})

    def _sys_info(self) -> dict[str, Any]:
        activation = self.activation
        info = {
            **activation.run_info(),
            "wfspec_name": activation.definition.program.name,
            "wfspec_version": activation.definition.version,
            "wfspec_callstack": list(activation.callers),
            "tier": None,
            "debug_mode": False,
            "enable_otel_trace": False,
        }
        if activation.info:
            info |= keep(activation.info)
        if self.machine_info is not None:
            info["state_machine"] = self.machine_info()
        return info

    def _with(self, layers: tuple[Layer, ...], nearest: Layer, error: tuple[Layer, ...]) -> "Scope":
        return Scope(
            layers,
            nearest,
            self.context,
            self.activation,
            self.machine_info,
            error,
            self.borrowed,
            self.copies,
            self.backups,
        )
