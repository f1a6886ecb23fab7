"""Whether the values of a type can cross as JSON, so that a file is refused on loading and no run fails on it."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import InitVar
from typing import Any, get_args

import msgspec
import msgspec.inspect

from callboard.spec.values.annotations import (
    cached_by_annotation,
    class_of,
    fields_of,
    inner_annotations,
    is_pydantic_field,
    is_pydantics,
    is_struct,
    is_union,
    union_of,
    unwrapped,
)
from callboard.spec.values.readers import reader_of, traits_of

_JSON_TYPES = (dict, list, str, int, float)
_WRITTEN_AS_THEIR_BASE = (*_JSON_TYPES, tuple, set, frozenset)


class CannotCross(TypeError):
    """The annotation is a valid one, but no JSON value is an instance of it."""


def check_type(annotation: Any, *, is_read: bool = True) -> None:
    """Raises TypeError. Unless `is_read`, its values are only ever written, which asks less of it."""
    seen: set[str] = set()

    def check(part: Any, place: str = "") -> None:
        bare = unwrapped(part)[0]
        if (key := f"{id(class_of(part))} {part!r}") in seen:
            return
        seen.add(key)
        if is_pydantics(part):
            from callboard.spec.values import pydantic_values

            try:
                pydantic_values.check(part, check)
            except TypeError as error:
                raise CannotCross(f"{place or _place_in(class_of(part))}{error}") from None
            return
        if not _has_json_form(class_of(part), is_read):
            raise CannotCross(
                f"{place}JSON has no form for {class_of(part).__name__!r}; "
                "use text, numbers, containers, a dataclass, a Struct or a Pydantic model"
            )
        for inner, inner_place in _places_inside(bare, place):
            check(inner, inner_place)
        if is_read:
            _check_reader(part)

    check(annotation)


def check_default(default: Any, place: str = "") -> None:
    """Of a parameter or of a Struct's field. Raises TypeError."""
    if is_pydantic_field(default):
        raise TypeError(
            f"{place}Pydantic's Field would be its default value, and check nothing; write Annotated[..., Field(...)]"
        )


def check_named_result(name: str, annotation: Any) -> None:
    """For `returns=`, which is given while its module is still loading. Raises TypeError."""
    try:
        with suppress(NameError):  # Its fields may name classes that are defined further down.
            _check_once(annotation)
    except TypeError as error:
        raise TypeError(f"the result of {name} cannot have that type: {error}") from None


@cached_by_annotation
def _check_once(annotation: Any) -> None:
    """Workflow code may name an activity at each call."""
    check_type(annotation)


def _place_in(cls: Any) -> str:
    return f"in {cls.__name__}, " if isinstance(cls, type) and fields_of(cls) is not None else ""


def _places_inside(bare: Any, place: str) -> Iterator[tuple[Any, str]]:
    if (fields := fields_of(bare)) is None:
        yield from ((inner, place) for inner in inner_annotations(bare))
        return
    cls = class_of(bare)
    for field in fields:
        place = f"in {cls.__name__}.{field.name}, "
        if is_struct(cls):
            check_default(field.default, place)
        yield field.annotation, place


def _has_json_form(cls: Any, is_read: bool) -> bool:
    if not isinstance(cls, type) or cls.__module__ in ("types", "typing") or fields_of(cls) is not None:
        return True
    if not isinstance(msgspec.inspect.type_info(cls), msgspec.inspect.CustomType):
        return True
    if not is_read and (issubclass(cls, _WRITTEN_AS_THEIR_BASE) or inspect.isabstract(cls) or cls.__subclasses__()):
        return True
    with suppress(TypeError):  # A protocol may not allow the question.
        return any(issubclass(plain, cls) for plain in _JSON_TYPES)  # Such as `object` and `Iterable`.
    return not is_read


def _check_reader(annotation: Any) -> None:
    if not traits_of(annotation).needs_pydantic:
        msgspec.inspect.type_info(annotation)
        return
    reader_of(annotation)
    bare, cls = unwrapped(annotation)[0], class_of(annotation)
    if is_union(bare) and (plain := [each for each in get_args(bare) if not traits_of(each).needs_pydantic]):
        msgspec.inspect.type_info(union_of(plain))
    if any(isinstance(field.type, InitVar) for field in getattr(cls, "__dataclass_fields__", {}).values()):
        raise TypeError(f"{cls.__name__} has an InitVar, whose value no instance keeps; make it a field")
