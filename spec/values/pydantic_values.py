"""Pydantic's part in reading and writing values. This module is imported only once a user's type calls for it.

A model crosses as its own JSON, so its aliases, validators and serializers all apply.
"""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import lru_cache, partial
from types import GenericAlias
from typing import Any, NoReturn

import msgspec
import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from callboard.spec.values.annotations import (
    choices,
    class_of,
    fields_of,
    is_pydantic_field,
    is_struct,
    item_annotations,
    parts_of,
    unwrapped,
)
from callboard.spec.values.instances import with_parts
from callboard.spec.values.misfits import Misfit, Reader, path_of, read_at
from callboard.spec.values.sets import rank
from callboard.spec.values.typed_numbers import refuse_not_finite

if tuple(map(int, pydantic.VERSION.split(".")[:2])) < (2, 11):
    raise ImportError(f"Pydantic 2.11 or later is needed, not {pydantic.VERSION}; run pip install -U pydantic")

_OUTSIDE_MODELS = pydantic.ConfigDict(arbitrary_types_allowed=True, val_json_bytes="base64")
_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_SPARED = frozenset({type(None), bool, int, str, bytes})
_PROBLEMS_SHOWN = 10


def _adapter(annotation: Any) -> "pydantic.TypeAdapter[list[Any]]":
    """Of a list, since Pydantic takes no settings for a type that may have its own."""
    listed: Any = GenericAlias(list, annotation)
    return pydantic.TypeAdapter(listed, config=_OUTSIDE_MODELS)


def _is_msgspecs(cls: Any) -> bool:
    """Pydantic can hold an instance of such a class, but cannot build one."""
    return is_struct(cls) or hasattr(cls, "__attrs_attrs__")


# Reading


def reader(annotation: Any, reader_of: Callable[[Any], Reader]) -> Reader:
    """`reader_of` is for the Structs inside it."""
    holds_structs = any(_is_msgspecs(class_of(part)) for part in parts_of(annotation))
    adapter = _adapter(annotation)

    def read(value: Any) -> Any:
        try:
            if not holds_structs:  # As JSON, in which even a strict model takes text for a date.
                return adapter.validate_json(msgspec.json.encode([value]), by_name=True)[0]
            built = _with_structs(reader_of, [annotation], value)
            return adapter.validate_python([built], strict=False, by_name=True)[0]
        except pydantic.ValidationError as error:
            # Its own text would quote the input, and link to a page for one version of Pydantic.
            found = error.errors()[:_PROBLEMS_SHOWN]
            raise Misfit(*((each["msg"], path_of(each["loc"][1:])) for each in found)) from None

    return read


def _with_structs(reader_of: Callable[[Any], Reader], annotations: list[Any], value: Any) -> Any:
    if type(value) not in (dict, list):
        return value
    types = list(choices(annotations))
    for bare in types:
        if _is_msgspecs(class_of(bare)):
            try:
                return reader_of(bare)(value)
            except msgspec.ValidationError:
                if all(other in (bare, type(None)) for other in types):
                    raise

    def item_at(place: str | int) -> Any:
        inner = [annotation for bare in types for annotation in item_annotations(bare, place)]
        return read_at(place, partial(_with_structs, reader_of, inner), value[place])

    return {key: item_at(key) for key in value} if type(value) is dict else list(map(item_at, range(len(value))))


# Writing


class _InOrder:
    """Pydantic writes a set in the order of its iterator, and Python's own order differs between processes."""

    members: list[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.members)


class _OrderedSet(_InOrder, set[Any]):
    pass


class _OrderedFrozenSet(_InOrder, frozenset[Any]):
    pass


def dumped(value: Any, outward: Callable[[Any], Any]) -> Any:
    """In JSON's own types. `outward` is for what Pydantic does not know. Raises ValueError."""
    cls: Any = type(value)
    adapter, by_alias = _writer(cls)
    return adapter.dump_python(
        [_prepared(value, outward)], mode="json", by_alias=by_alias, round_trip=True, warnings=False, fallback=outward
    )[0]


@lru_cache(maxsize=4096)
def _writer(cls: Any) -> "tuple[pydantic.TypeAdapter[list[Any]], bool]":
    """And whether to write aliases, which is so unless one of them could not be read back."""
    fields = (field for part in parts_of(cls) for field in fields_of(unwrapped(part)[0]) or ())
    return _adapter(cls), all(
        (field.default.serialization_alias or field.name,) in field.other_paths
        for field in fields
        if is_pydantic_field(field.default)
    )


def _prepared(value: Any, outward: Callable[[Any], Any]) -> Any:
    """Pydantic would write null for some infinite numbers, and stars for a secret."""
    if isinstance(value, float | Decimal):
        is_finite = value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)
        return value if is_finite else refuse_not_finite(value)
    if isinstance(value, _SECRETS):
        _refuse_secret(type(value))
    prepare = partial(_prepared, outward=outward)
    if not isinstance(value, set | frozenset):
        return with_parts(value, prepare, _SPARED)

    def place_of(member: Any) -> tuple[Any, str]:
        plain = member if type(member) in _SPARED else _ANY.dump_python(member, mode="json", fallback=outward)
        return rank(plain), repr(plain)

    ordered = _OrderedSet(value) if isinstance(value, set) else _OrderedFrozenSet(value)
    ordered.members = sorted(map(prepare, value), key=place_of)
    return ordered


_ANY: "pydantic.TypeAdapter[Any]" = pydantic.TypeAdapter(Any)


# Describing


def _refuse_secret(cls: type) -> NoReturn:
    raise TypeError(
        f"a {cls.__name__} would arrive as stars, or else be stored in the run's history; "
        "pass the secret's name, and read it in the activity with activity.secret(name)"
    )


class _Schemas(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass


class _Checker(_Schemas):
    """Goes through all that Pydantic would write, and stops at what it could not."""

    def ser_schema(self, schema: Any) -> dict[str, Any] | None:
        return {} if schema["type"] == "function-plain" else super().ser_schema(schema)

    def is_instance_schema(self, schema: Any) -> dict[str, Any]:
        if not _is_msgspecs(schema["cls"]):
            raise TypeError(f"JSON has no form for {schema['cls'].__name__!r}; give that field a serializer")
        return {}

    def callable_schema(self, schema: Any) -> dict[str, Any]:
        raise TypeError("JSON has no form for a function or a class; pass a name instead")

    is_subclass_schema = callable_schema


def check(annotation: Any, check_struct: Callable[[Any], None]) -> None:
    """Raises TypeError if its values cannot cross."""
    for part in parts_of(annotation):
        if isinstance(cls := class_of(part), type) and issubclass(cls, _SECRETS):
            _refuse_secret(cls)
        if _is_msgspecs(cls):
            check_struct(unwrapped(part)[0])
    _schema(annotation, "serialization", _Checker)


def json_schema(annotation: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """What it refers to is added to `definitions`."""
    schema = _schema(annotation, "validation", _Schemas)
    definitions.update(schema.get("$defs", {}))
    items: dict[str, Any] = schema["items"]
    return items


def _schema(annotation: Any, mode: JsonSchemaMode, generator: type[GenerateJsonSchema]) -> dict[str, Any]:
    return _adapter(annotation).json_schema(mode=mode, schema_generator=generator)
