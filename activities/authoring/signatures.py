"""An activity function's parameters, as the fields of its input."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import NoneType
from typing import Any

import msgspec

from callboard.activities.common.declaring import missing_field, unknown_field
from callboard.spec.errors import PermanentError, Refused
from callboard.spec.values.annotations import choices
from callboard.spec.values.python_values import evaluated, inward, outward, resolved
from callboard.spec.values.schemas import schemas_of
from callboard.spec.values.type_checks import CannotCross, check_default, check_type


class _Parameter(msgspec.Struct, frozen=True):
    annotation: Any = Any
    null_means_default: bool = False


class Signature:
    """Made once the function's module has run, so annotations may name classes defined further down."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._function = function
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
        _check_result(function)

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        arguments = {}
        for key, value in given.items():
            field = str(key)
            parameter = self._named.get(field, self._others)
            if parameter is None:
                raise self._misfit(unknown_field(dict.fromkeys(map(str, given)), frozenset(self._named)))
            if value is None and parameter.null_means_default:
                continue
            try:
                arguments[field] = inward(value, parameter.annotation)
            except msgspec.ValidationError as error:
                raise self._misfit(f"the field {field!r} does not fit: {error}") from None
        if not arguments.keys() >= self.required:
            raise self._misfit(missing_field(arguments, self.required))
        return arguments

    def result(self, returned: Any) -> Any:
        try:
            return outward(returned)
        except ValueError as error:
            raise self._misfit(f"the result {error}") from None

    def schema(self) -> dict[str, Any]:
        parameters = inspect.signature(self._function).parameters
        described = [*self._named.values(), self._others or _Parameter()]
        shapes, definitions = schemas_of([parameter.annotation for parameter in described])
        properties = dict(zip(self._named, shapes, strict=False))
        for field in self._named.keys() - self.required:
            with suppress(ValueError):
                properties[field] = properties[field] | {"default": outward(parameters[field].default)}
        return {
            "description": inspect.getdoc(self._function) or "",
            "type": "object",
            "properties": properties,
            "additionalProperties": False if self._others is None else shapes[-1],
        } | ({"$defs": definitions} if definitions else {})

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


def result_type(function: Callable[..., Any]) -> Any:
    """For a workflow that reads the result. Raises Refused."""
    written = inspect.signature(function).return_annotation
    with _refusing(function, "the result"):
        return Any if written is inspect.Parameter.empty else resolved(written, function)


def _check_result(function: Callable[..., Any]) -> None:
    """A document takes the result as JSON, so its annotation need not be one that can be imported, or read back."""
    written = inspect.signature(function).return_annotation
    if written is not inspect.Parameter.empty:
        with _refusing(function, "the result"):
            try:
                check_type(evaluated(written, function), is_read=False)
            except CannotCross:
                raise
            except Exception:  # An annotation is the user's code.
                return


@contextmanager
def _refusing(function: Callable[..., Any], what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # An annotation is the user's code.
        raise Refused(
            f"{place_of(function)}: the annotation of {what} in the activity {function.__name__!r} "
            f"cannot be used: {error}"
        ) from None


def _describe(function: Callable[..., Any], parameter: inspect.Parameter) -> _Parameter:
    has_default = parameter.default is not parameter.empty
    with _refusing(function, repr(parameter.name)):
        check_default(parameter.default)
        annotation = Any if parameter.annotation is parameter.empty else evaluated(parameter.annotation, function)
        try:
            check_type(annotation)
        except CannotCross:
            if not has_default:  # With one it may be there for tests to fill, as a client or a clock is.
                raise
    return _Parameter(annotation, has_default and NoneType not in choices([annotation]))


def binder_of(function: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Turns a call's arguments into one mapping by parameter name, in the order of the parameters."""
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    names = tuple(signature.parameters)
    is_plain = all(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
    rest = next((parameter.name for parameter in parameters if parameter.kind is parameter.VAR_KEYWORD), None)

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if is_plain and not kwargs and len(args) == len(names):
            return dict(zip(names, args, strict=True))
        try:
            bound = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{function.__name__}: {error}") from None
        others: dict[str, Any] = bound.pop(rest, {}) if rest else {}
        return bound | others

    return bind
