"""Workflows written as Python functions, as they are declared."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, Generic, NoReturn, Protocol, overload

import msgspec
from msgspec import Struct
from typing_extensions import TypeVar

from callboard.spec.errors import NotDurableError, Refused, WorkflowError
from callboard.spec.values.durations import parse_duration
from callboard.spec.values.python_values import field_keys, inward, outward, resolved
from callboard.spec.values.schemas import Schema, schema_of
from callboard.spec.values.type_checks import check_default, check_named_result

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
_In = TypeVar("_In", default=Any)
_In_contra = TypeVar("_In_contra", contravariant=True, default=Any)
_Function = Callable[..., Coroutine[Any, Any, _T]]

CALL_PLAN = "__callboard_call__"
"""The attribute under which an activity has a function that gives its CallPlan."""
ENTITY = "__callboard_entity__"
"""The attribute under which an entity's class has its Workflow."""


def workflow_of(given: Any) -> Any:
    """The workflow of an entity's class. Anything else is given back."""
    return vars(given).get(ENTITY, given) if isinstance(given, type) else given


class Event(Struct, Generic[_T_co], frozen=True, omit_defaults=True):
    """An event as a run receives it, with its data converted to the type that was asked for."""

    topic: str
    event_type: str | None
    data: _T_co
    metadata: Any
    event_id: str
    source: str | None
    timestamp: str
    params: dict[str, str] = {}
    """The parts of its subject that its trigger names."""


class CallPlan(Struct, frozen=True):
    """What `ctx.call` needs to know of an activity."""

    name: str
    bind: Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]
    """Arguments by parameter name. Raises TypeError."""
    returns: Any
    policy: dict[str, Any]
    """Fields to lay over the activity type's own RetryPolicy."""


class NoLoop:
    """Stands in for the event loop while workflow code runs. `asyncio.sleep` asks for the loop before it yields."""

    def __getattr__(self, name: str) -> NoReturn:
        raise not_durable()


NO_LOOP: Any = NoLoop()


def not_durable() -> NotDurableError:
    return NotDurableError(
        "workflow code cannot use asyncio, because it is replayed without an event loop; "
        "use ctx.sleep to pause, ctx.wait to wait for several things, and ctx.call to do I/O in an activity"
    )


def in_workflow_code() -> bool:
    return type(asyncio._get_running_loop()) is NoLoop  # type: ignore[comparison-overlap]


class WorkflowRef(Generic[_T_co, _In_contra]):
    """A workflow in any language, known by its name. The type arguments are those of its result and its input."""

    def __init__(self, name: str, returns: Any) -> None:
        self.name = name
        self._returns = returns

    @property
    def returns(self) -> Any:
        return self._returns

    def __repr__(self) -> str:
        return f"<workflow {self.name}>"


class Workflow(WorkflowRef[_T_co, _In_contra]):
    """What `@workflow` makes of a function. Give it to `board.start` or `ctx.child` for a typed call."""

    tool: Mapping[str, Any] | bool = False

    def __init__(
        self,
        function: _Function[_T_co],
        name: str | None = None,
        timeout: float | timedelta | None = None,
        triggers: Sequence[Mapping[str, Any]] = (),
        schedules: Mapping[str, Mapping[str, Any]] | None = None,
        labels: Mapping[str, Any] | None = None,
        limit: Mapping[str, Any] | None = None,
        tool: Mapping[str, Any] | bool = False,
    ) -> None:
        if not hasattr(inspect.unwrap(function), "__code__"):
            raise TypeError(f"@workflow goes on an async def, and takes options by keyword; it got {function!r}")
        super().__init__(function.__name__ if name is None else name, Any)
        code = inspect.unwrap(function).__code__
        self.function: Callable[..., Any] = function
        self.file, self.line = code.co_filename, code.co_firstlineno
        self.triggers = triggers
        self.schedules = schedules
        self.labels = labels
        self.limit = limit
        self.tool = tool
        self.__doc__ = function.__doc__
        self._parameters = list(inspect.signature(function).parameters.values())
        self.takes_input = len(self._parameters) == 2
        positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        if not inspect.iscoroutinefunction(function):
            self._refuse("must be an async def that does not yield")
        if len(self._parameters) not in (1, 2) or any(given.kind not in positional for given in self._parameters):
            self._refuse("must take (ctx) or (ctx, input); put several values in one Struct or dataclass")
        self._check_name()
        try:
            self.timeout_sec = None if timeout is None else parse_duration(timeout)
        except ValueError as error:
            self._refuse(f"has a wrong timeout: {error}")

    # Annotations are read on first use, so they may name classes that are defined further down.

    @cached_property
    def input_type(self) -> Any:
        if not self.takes_input:
            return Any
        return self._annotation(self._parameters[1].annotation, "input", self._parameters[1].default)

    @cached_property
    def returns(self) -> Any:
        return self._annotation(inspect.signature(self.function).return_annotation, "result")

    @property
    def input_fields(self) -> tuple[str, ...] | None:
        """None if its input is not a class with named fields."""
        return field_keys(self.input_type) if self.takes_input else ()

    @property
    def input_schema(self) -> Schema:
        """Its `default` is that of the parameter."""
        default = self._parameters[1].default if self.takes_input else None
        stated = {} if default is None or default is inspect.Parameter.empty else {"default": outward(default)}
        return schema_of(self.input_type) | stated

    def arguments(self, given: Any, *, lenient: bool = False) -> tuple[Any, ...]:
        """What follows `ctx`. Raises WorkflowError if the input does not fit."""
        if not self.takes_input or (given is None and self._parameters[1].default is not inspect.Parameter.empty):
            return ()
        try:
            try:
                return (inward(given, self.input_type, lenient=lenient),)
            except msgspec.ValidationError:
                if given is not None or self.input_fields is None:
                    raise
                # No input suits a class whose fields all have defaults.
                return (inward({}, self.input_type, lenient=lenient),)
        except Exception as error:  # A class's own checks are the user's code.
            raise WorkflowError(f"the input of {self.name!r} does not fit: {error}", "ValidationError") from None

    def _check_name(self) -> None:
        if not isinstance(self.name, str) or not self.name or "/" in self.name or not self.name.isprintable():
            self._refuse("needs a name that is printable text without a '/'")

    def _annotation(self, written: Any, what: str, default: Any = None) -> Any:
        try:
            check_default(default)
            return Any if written in (inspect.Parameter.empty, NoReturn) else resolved(written, self.function)
        except Exception as error:  # An annotation is the user's code.
            self._refuse(f"has an annotation on its {what} that cannot be used: {error}")

    def _refuse(self, problem: str) -> NoReturn:
        raise Refused(f"{self.file}:{self.line}: the workflow {self.function.__name__!r} {problem}") from None


class _Marker(Protocol):
    @overload
    def __call__(self, function: Callable[[Any, _In], Coroutine[Any, Any, _T]], /) -> Workflow[_T, _In]: ...

    @overload
    def __call__(self, function: Callable[[Any], Coroutine[Any, Any, _T]], /) -> Workflow[_T, None]: ...


class _Decorator:
    """Marks an `async def (ctx, input)` as a workflow, as `@workflow` or with options, as `@workflow(name=...)`."""

    @overload
    def __call__(self, function: Callable[[Any, _In], Coroutine[Any, Any, _T]], /) -> Workflow[_T, _In]: ...

    @overload
    def __call__(self, function: Callable[[Any], Coroutine[Any, Any, _T]], /) -> Workflow[_T, None]: ...

    @overload
    def __call__(
        self,
        /,
        *,
        name: str | None = None,
        timeout: float | timedelta | None = None,
        triggers: Sequence[Mapping[str, Any]] = (),
        schedules: Mapping[str, Mapping[str, Any]] | None = None,
        labels: Mapping[str, Any] | None = None,
        limit: Mapping[str, Any] | None = None,
        tool: Mapping[str, Any] | bool = False,
    ) -> _Marker: ...

    def __call__(self, function: _Function[Any] | None = None, /, **options: Any) -> Any:
        return partial(Workflow, **options) if function is None else Workflow(function, **options)

    @overload
    def named(self, ref: str, returns: type[_T]) -> WorkflowRef[_T]: ...

    @overload
    def named(self, ref: str, returns: Any = ...) -> WorkflowRef[Any]: ...

    def named(self, ref: str, returns: Any = Any) -> WorkflowRef[Any]:
        """A workflow that is defined elsewhere, in any language."""
        check_named_result(ref, returns)
        return WorkflowRef(ref, returns)


workflow = _Decorator()
