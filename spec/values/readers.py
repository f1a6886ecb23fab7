"""Builds values of annotated types from JSON's own.

msgspec reads a type that has nothing of Pydantic's in it, and Pydantic reads its own. What is left is a container or a
class with something of Pydantic's inside. msgspec checks its outline, and each of its parts goes to its own reader.
"""

import dataclasses
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import cache, lru_cache, partial
from itertools import repeat
from types import NoneType
from typing import Annotated, Any, get_args

import msgspec
from msgspec import UNSET, Struct

from callboard.spec.values.annotations import (
    COLLECTIONS,
    MAPPINGS,
    cached_by_annotation,
    class_of,
    fields_of,
    is_array_like,
    is_pydantic_class,
    is_pydantics,
    is_struct,
    is_tagged,
    is_union,
    parts_of,
    union_of,
    unwrapped,
)
from callboard.spec.values.misfits import Misfit, Reader, read_at


class Traits(Struct, frozen=True):
    """What a type has anywhere inside it."""

    needs_pydantic: bool
    has_models: bool
    """Classes that msgspec could not even mistake for its own, as it does Pydantic's dataclasses."""
    has_durations: bool
    parses_numbers: bool
    """Whether a number may be read with all its digits, or from text."""


@cached_by_annotation
def traits_of(annotation: Any) -> Traits:
    parts = parts_of(annotation)
    classes = list(map(class_of, parts))
    needs_pydantic, has_durations = any(map(is_pydantics, parts)), timedelta in classes
    has_models = any(is_pydantic_class(cls) and not dataclasses.is_dataclass(cls) for cls in classes)
    return Traits(needs_pydantic, has_models, has_durations, needs_pydantic or has_durations or Decimal in classes)


def read_by_msgspec(annotation: Any, traits: Traits, value: Any) -> Any:
    """A timedelta crosses as a number of seconds, which msgspec reads only when it is not strict."""
    return msgspec.convert(value, annotation, strict=not traits.has_durations, str_keys=True)


def reader_of(annotation: Any) -> Reader:
    try:
        return _reader_of(annotation, repr(annotation))
    except TypeError:
        return _reader_of.__wrapped__(annotation, "")


@lru_cache(maxsize=4096)
def _reader_of(annotation: Any, _spelling: str) -> Reader:
    """Unions are equal whatever their order, which matters here, so the spelling is part of the cache's key."""
    if not (traits := traits_of(annotation)).needs_pydantic:
        return partial(read_by_msgspec, annotation, traits)
    if is_pydantics(annotation):
        return _read_by_pydantic(annotation)
    (bare, metadata), cls = unwrapped(annotation), class_of(annotation)
    if is_union(bare):
        return _union_reader(get_args(bare))
    if fields_of(bare) is not None:
        return _record_reader(bare)
    if cls in MAPPINGS:
        keys, items = get_args(bare)
        return _mapping_reader(keys, items, metadata)
    if cls in COLLECTIONS:
        return _collection_reader(COLLECTIONS[cls], get_args(bare), metadata)
    raise TypeError(f"JSON has no form for {cls.__name__!r}; use a list, a set, a tuple or a dict")


def _read_by_pydantic(annotation: Any) -> Reader:
    from callboard.spec.values import pydantic_values

    return pydantic_values.reader(annotation, reader_of)


def _later(annotation: Any) -> Reader:
    """Made on first use, since a type may hold itself."""
    made: Callable[[], Reader] = cache(partial(reader_of, annotation))
    return lambda value: made()(value)


def _constrained(outline: Any, metadata: tuple[Any, ...]) -> Any:
    return Annotated[outline, *metadata] if metadata else outline


def _collection_reader(build: type, arguments: tuple[Any, ...], metadata: tuple[Any, ...]) -> Reader:
    readers = [_later(argument) for argument in arguments if argument is not ...]
    is_fixed = build is tuple and ... not in arguments
    outline = _constrained(tuple[(Any,) * len(readers)] if is_fixed else list, metadata)  # type: ignore[misc]

    def read(value: Any) -> Any:
        items = msgspec.convert(value, outline)
        return build(map(read_at, range(len(items)), readers if is_fixed else repeat(readers[0]), items))

    return read


def _mapping_reader(keys: Any, items: Any, metadata: tuple[Any, ...]) -> Reader:
    read_key, read_item = _later(keys), _later(items)
    if not (traits := traits_of(keys)).needs_pydantic:  # JSON's keys are text, which msgspec knows only of a mapping.

        def read_key(key: Any) -> Any:
            return next(iter(read_by_msgspec(dict[keys, None], traits, {key: None})))

    outline = _constrained(dict, metadata)
    return lambda value: {
        read_at(key, read_key, key): read_at(key, read_item, item)
        for key, item in msgspec.convert(value, outline).items()
    }


def _outline_of(bare: Any) -> type[Struct]:
    """A Struct with the same keys and the same rules for them, whose fields take anything."""
    cls, fields = class_of(bare), fields_of(bare) or ()
    config = cls.__struct_config__ if is_struct(cls) else None
    return msgspec.defstruct(
        cls.__name__,
        [(f"_{at}", Any) if field.is_required else (f"_{at}", Any, UNSET) for at, field in enumerate(fields)],
        rename={f"_{at}": field.key for at, field in enumerate(fields)},
        kw_only=True,
        array_like=is_array_like(cls),
        forbid_unknown_fields=config.forbid_unknown_fields if config else is_array_like(cls),
        tag=config and config.tag,
        tag_field=config and config.tag_field,
    )


def _record_reader(bare: Any) -> Reader:
    cls, outline = class_of(bare), _outline_of(bare)
    fields = [(field, _later(field.annotation)) for field in fields_of(bare) or ()]
    declared = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else getattr(cls, "__attrs_attrs__", ())
    set_afterwards = {field.name for field in declared if not field.init}
    parameters = {field.name: field.alias for field in declared if hasattr(field, "alias")}

    def read(value: Any) -> Any:
        given = zip(fields, msgspec.structs.astuple(msgspec.convert(value, outline)), strict=True)
        parts = {field.name: read_at(field.key, reader, item) for (field, reader), item in given if item is not UNSET}
        record = cls(**{parameters.get(name, name): parts[name] for name in parts if name not in set_afterwards})
        for name in set_afterwards & parts.keys():
            object.__setattr__(record, name, parts[name])
        return record

    return read


def _tagged_reader(members: list[Any]) -> Reader:
    readers = {_outline_of(unwrapped(member)[0]): _later(member) for member in members}
    outline = union_of(readers)
    return lambda value: readers[type(msgspec.convert(value, outline))](value)


def _union_reader(members: tuple[Any, ...]) -> Reader:
    """Each library chooses among the members that are its own. Between those groups, the first that fits is taken."""
    groups: dict[Any, list[Any]] = {}
    for index, member in enumerate(members):
        if member is not NoneType:
            groups.setdefault(_group_of(member) or index, []).append(member)
    makers: dict[Any, Callable[[list[Any]], Reader]] = {
        "pydantic": lambda group: _read_by_pydantic(union_of(group)),
        "tagged": _tagged_reader,
    }
    readers = [makers[kind](group) if kind in makers else _later(union_of(group)) for kind, group in groups.items()]

    def read(value: Any) -> Any:
        if value is None and NoneType in members:
            return None
        problems: list[tuple[str, str]] = []
        for reader in readers:
            try:
                return reader(value)
            except (msgspec.ValidationError, ValueError, TypeError) as error:
                problems += Misfit.of(error).problems
        raise Misfit(*problems)

    return read


def _group_of(member: Any) -> str | None:
    if is_pydantics(member):
        return "pydantic"
    if is_tagged(class_of(member)):
        return "tagged"
    return None if traits_of(member).needs_pydantic else "msgspec"
