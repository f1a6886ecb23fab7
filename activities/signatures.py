"""How values cross into and out of a user's function: as JSON, converted by its annotations."""

import inspect
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec
import msgspec.inspect

from callboard.activities.declaring import missing_field, unknown_field
from callboard.spec.errors import PermanentError, Refused
from callboard.spec.json_form import json_form

# Left for `json_form`, so that they look the same as in every other result.
_TIME_TYPES = (datetime, date, time, timedelta)


class _Parameter(msgspec.Struct, frozen=True):
    annotation: Any = Any
    strict: bool = True
    null_means_default: bool = False


class Signature:
    """Made once the function's module has run, so annotations may name classes defined further down."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._named: dict[str, _Parameter] = {}
        self._others: _Parameter | None = None
        required = []
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                self._others = _describe(function, parameter)
                continue
            self._named[parameter.name] = _describe(function, parameter)
            if parameter.default is parameter.empty:
                required.append(parameter.name)
        self.fields = frozenset(self._named) if self._others is None else None
        self.required = frozenset(required)

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        plain: dict[str, Any] = json_form(given)
        arguments = {}
        for field, value in plain.items():
            parameter = self._named.get(field, self._others)
            if parameter is None:
                raise self._misfit(unknown_field(plain, frozenset(self._named)))
            if value is None and parameter.null_means_default:
                continue
            try:
                arguments[field] = msgspec.convert(value, parameter.annotation, strict=parameter.strict, str_keys=True)
            except msgspec.ValidationError as error:
                raise self._misfit(f"the field {field!r} does not fit: {error}") from None
        if problem := missing_field(arguments, self.required):
            raise self._misfit(problem)
        return arguments

    def result(self, returned: Any) -> Any:
        try:
            return json_form(msgspec.to_builtins(returned, builtin_types=_TIME_TYPES, enc_hook=_base_value))
        except (TypeError, ValueError) as error:
            raise self._misfit(f"the result is not JSON: {error}") from None
        except RecursionError:
            raise self._misfit("the result contains itself or is nested too deeply") from None

    def _misfit(self, problem: str | None) -> PermanentError:
        return PermanentError(f"{self._name}: {problem}", "ValidationError")


def place_of(function: Callable[..., Any]) -> str:
    code = inspect.unwrap(function).__code__
    return f"{code.co_filename}:{code.co_firstlineno}"


def check_shape(function: Callable[..., Any]) -> None:
    """Raises Refused unless the function can be called with named fields, for one result."""
    subject = f"{place_of(function)}: the activity {function.__name__!r}"
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise Refused(f"{subject} is a generator; return a list instead of yielding")
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise Refused(f"{subject} takes {parameter.name!r} only by position, but input has names; remove the '/'")
        if parameter.kind is parameter.VAR_POSITIONAL:
            raise Refused(f"{subject} takes *{parameter.name}, but input has names; take a list instead")


def _describe(function: Callable[..., Any], parameter: inspect.Parameter) -> _Parameter:
    written = Any if parameter.annotation is parameter.empty else parameter.annotation
    try:
        # One at a time: the error can name the parameter, and the return annotation need not be importable.
        holder = SimpleNamespace(__annotations__={"it": written})
        annotation = get_type_hints(holder, inspect.unwrap(function).__globals__, include_extras=True)["it"]
        shape = msgspec.inspect.type_info(annotation)
    except Exception as error:  # An annotation is the user's code.
        raise Refused(
            f"{place_of(function)}: the annotation of {parameter.name!r} in the activity {function.__name__!r} "
            f"cannot be used: {error}"
        ) from None
    asks_for_none = isinstance(shape, msgspec.inspect.UnionType) and shape.includes_none
    # A timedelta crosses as a number of seconds, which msgspec reads only when it is not strict.
    strict = not any(isinstance(part, msgspec.inspect.TimeDeltaType) for part in _parts(shape, set()))
    return _Parameter(annotation, strict, parameter.default is not parameter.empty and not asks_for_none)


def _parts(shape: object, seen: set[int]) -> Iterator[object]:
    """Everything in one of msgspec's descriptions of a type, which may refer to itself."""
    if id(shape) in seen:
        return
    seen.add(id(shape))
    yield shape
    if isinstance(shape, msgspec.inspect.Type | msgspec.inspect.Field):
        shape = msgspec.structs.astuple(shape)
    if isinstance(shape, tuple):
        for part in shape:
            yield from _parts(part, seen)


def _base_value(value: Any) -> Any:
    """msgspec leaves subclasses, such as numpy's floats, to this hook."""
    for base in (str, int, float):
        if isinstance(value, base):
            return str.__str__(value) if base is str else base(value)
    raise TypeError(f"it holds a value of type {type(value).__name__!r}")
