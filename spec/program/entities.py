"""Entities, which are classes whose fields are a run's state and whose methods handle its events, as declared."""

import inspect
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cached_property
from types import NoneType
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar, get_args, get_origin, overload

from msgspec import Struct

from callboard.spec.errors import Position, Refused, WorkflowError
from callboard.spec.program.code import ENTITY, Event, Workflow, WorkflowRef
from callboard.spec.program.tree import Task
from callboard.spec.values.annotations import Field, fields_of, is_array_like, is_pydantic_class, is_struct, is_union
from callboard.spec.values.python_values import evaluated, field_keys, inward
from callboard.spec.values.schemas import Schema, schema_of
from callboard.spec.values.type_checks import check_type

_Class = TypeVar("_Class", bound=type)
_Method = TypeVar("_Method", bound=Callable[..., Coroutine[Any, Any, Any]])

TIMER_EVENT = "sys.timer."
"""With a timer's name, the type of the event that it is when it has fired."""

_HANDLES = "__callboard_handles__"
"""The attribute under which a method lists the kinds of event that it handles."""

_PLAIN_TYPES = (NoneType, bool, int, float, str)

_Kind = tuple[str | None, str | None]
"""A topic and an event type. None stands for any."""


class Handler(Struct, frozen=True):
    name: str
    function: Callable[..., Coroutine[Any, Any, Any]]
    task: Task
    takes_data: bool = False
    data_type: Any = Any
    takes_event: bool = False
    """Whether it wants the data inside its Event."""


class PlainField(NamedTuple):
    """One that holds a number, a text or the like, and checks nothing but its type."""

    name: str
    key: str
    types: frozenset[type]
    texts: frozenset[str]
    """Of a Literal."""


class Entity(Workflow[Any, Any]):
    """Its class stands where a workflow has its function, and its input is the first values of its fields."""

    def __init__(
        self,
        cls: type,
        position: Position,
        name: str | None = None,
        triggers: Sequence[Mapping[str, Any]] = (),
        schedules: Mapping[str, Mapping[str, Any]] | None = None,
        labels: Mapping[str, Any] | None = None,
        limit: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(cls, type):
            raise TypeError(f"@entity goes on a class, and takes options by keyword; it got {cls!r}")
        WorkflowRef.__init__(self, cls.__name__ if name is None else name, Any)
        self.function = cls
        self.file, self.line = position.file, position.line
        self.triggers, self.schedules, self.labels, self.limit = triggers, schedules, labels, limit
        self.__doc__ = cls.__doc__
        self._check_name()

    # The class is looked at on first use, so its annotations may name classes that are defined further down.

    @cached_property
    def returns(self) -> Any:
        _ = self._fields, self._handlers
        return Any

    @property
    def input_fields(self) -> tuple[str, ...]:
        """A trigger takes only these from the event. The rest of its data is for a handler to judge."""
        return tuple(field.key for field in self._fields if field.is_required)

    @property
    def input_schema(self) -> Schema:
        return schema_of(self.function)

    @cached_property
    def keys(self) -> frozenset[str]:
        """Those under which it reads its fields."""
        return frozenset(field_keys(self.function) or ())

    @cached_property
    def plain_fields(self) -> tuple[PlainField, ...] | None:
        """None unless all are plain, and the class runs no code of its own when it is made."""
        cls: Any = self.function
        if is_struct(cls):
            is_simple = not cls.__struct_config__.omit_defaults
        else:
            is_simple = is_dataclass(cls) and not is_pydantic_class(cls)
        plain = tuple(filter(None, map(_plain, self._fields)))
        return plain if is_simple and not hasattr(cls, "__post_init__") and len(plain) == len(self._fields) else None

    def arguments(self, given: Any, *, lenient: bool = False) -> tuple[Any, ...]:
        try:
            return (inward({} if given is None else given, self.function),)
        except Exception as error:  # A class's own checks are the user's code.
            raise WorkflowError(f"the input of {self.name!r} does not fit: {error}", "ValidationError") from None

    def handler_for(self, topic: str, event_type: str | None) -> Handler | None:
        get = self._handlers.get
        if event_type is not None and event_type.startswith(TIMER_EVENT):
            return get((None, event_type))
        return get((topic, event_type)) or get((None, event_type)) or get((topic, None)) or get((None, None))

    @cached_property
    def _fields(self) -> tuple[Field, ...]:
        cls: Any = self.function
        try:
            fields = fields_of(cls)
            if has_fields := not (field_keys(cls) is None or issubclass(cls, dict) or is_array_like(cls)):
                check_type(cls)
        except Exception as error:  # An annotation is the user's code.
            self._refuse(f"has a field that cannot be stored: {error}")
        if fields is None or not has_fields:
            self._refuse("must be a dataclass, a Struct or a Pydantic model, with fields that go by their names")
        if _is_frozen(cls):
            self._refuse("is frozen, so no handler could change its fields")
        return fields

    @cached_property
    def _handlers(self) -> dict[_Kind, Handler]:
        cls: Any = self.function
        handlers: dict[_Kind, Handler] = {}
        for name, method in {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}.items():
            for kind in vars(method).get(_HANDLES, ()) if inspect.isfunction(method) else ():
                if kind in handlers:
                    self._refuse(f"has two handlers for {kind[1] or 'any event'!r}, {handlers[kind].name} and {name}")
                handlers[kind] = _handler(name, method, is_for_a_timer=(kind[1] or "").startswith(TIMER_EVENT))
        if not handlers:
            self._refuse('has no handler; mark a method with @callboard.on("event type")')
        return handlers

    def _refuse(self, problem: str) -> NoReturn:
        raise Refused(f"{self.file}:{self.line}: the entity {self.function.__name__!r} {problem}") from None


def _plain(field: Field) -> PlainField | None:
    choices = get_args(field.annotation) if is_union(field.annotation) else (field.annotation,)
    literals = [choice for choice in choices if get_origin(choice) is Literal]
    types = [choice for choice in choices if choice in _PLAIN_TYPES]
    if len(literals) + len(types) < len(choices):
        return None
    texts = frozenset(text for literal in literals for text in get_args(literal) if type(text) is str)
    return PlainField(field.name, field.key, frozenset(types), texts)


def _is_frozen(cls: Any) -> bool:
    if is_struct(cls):
        return bool(cls.__struct_config__.frozen)
    parameters = getattr(cls, "__dataclass_params__", None)
    return bool(getattr(cls, "model_config", {}).get("frozen") if parameters is None else parameters.frozen)


def _handler(name: str, method: Callable[..., Any], *, is_for_a_timer: bool) -> Handler:
    code = inspect.unwrap(method).__code__
    at, parameters = Position(code.co_filename, code.co_firstlineno, 1), inspect.signature(method).parameters.values()
    subject = f"{at.file}:{at.line}: the handler {name!r}"
    if not inspect.iscoroutinefunction(method):
        raise Refused(f"{subject} must be an async def that does not yield")
    is_positional = all(given.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for given in parameters)
    if not is_positional or len(parameters) not in ((2,) if is_for_a_timer else (2, 3)):
        raise Refused(f"{subject} must take (self, ctx){'' if is_for_a_timer else ' or (self, ctx, data)'}")
    task = Task(place="", position=at, kind="", name=name)
    if len(parameters) == 2:
        return Handler(name, method, task)
    try:
        written = [*parameters][2].annotation
        data_type = Any if written is inspect.Parameter.empty else evaluated(written, method)
        if takes_event := (get_origin(data_type) or data_type) is Event:
            (data_type,) = get_args(data_type) or (Any,)
        check_type(data_type)
    except Exception as error:  # An annotation is the user's code.
        raise Refused(f"{subject} has an annotation on its data that cannot be used: {error}") from None
    return Handler(name, method, task, True, data_type, takes_event)


@overload
def entity(cls: _Class, /) -> _Class: ...


@overload
def entity(
    *,
    name: str | None = None,
    triggers: Sequence[Mapping[str, Any]] = (),
    schedules: Mapping[str, Mapping[str, Any]] | None = None,
    labels: Mapping[str, Any] | None = None,
    limit: Mapping[str, Any] | None = None,
) -> Callable[[_Class], _Class]: ...


def entity(cls: type | None = None, /, **options: Any) -> Any:
    """Marks a dataclass, a Struct or a Pydantic model as an entity, as `@entity` or as `@entity(name=...)`."""
    caller = sys._getframe(1)
    position = Position(caller.f_code.co_filename, caller.f_lineno, 1)

    def mark(cls: type) -> type:
        setattr(cls, ENTITY, Entity(cls, position, **options))
        return cls

    return mark if cls is None else mark(cls)


def on(event_type: str | None, *, topic: str | None = None) -> Callable[[_Method], _Method]:
    """Marks an entity's method as the handler of that type of event, or with None of all that have no other."""
    if not all(given is None or (isinstance(given, str) and given) for given in (event_type, topic)):
        raise TypeError(f'@on takes an event type and a topic as text, as in @on("reading"); it got {event_type!r}')

    def mark(method: _Method) -> _Method:
        if not inspect.isfunction(method):
            raise TypeError(f"a handler must be a plain method, not {method!r}")
        setattr(method, _HANDLES, (*getattr(method, _HANDLES, ()), (topic, event_type)))
        return method

    return mark


def on_timer(name: str) -> Callable[[_Method], _Method]:
    """Marks an entity's method as the handler of the timer that `ctx.set_timer` sets under that name."""
    if not isinstance(name, str) or not name:
        raise TypeError(f'@on_timer takes the timer\'s name, as in @on_timer("silence"); it got {name!r}')
    return on(TIMER_EVENT + name)
