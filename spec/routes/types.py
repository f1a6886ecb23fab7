"""What is known, before a run, of the values that an expression can give."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from msgspec import Struct, structs

from callboard.spec.values import decimals

_LARGEST = 10_000


class Fields(Struct, frozen=True):
    """The keys of an object."""

    named: "dict[str, Type]"
    optional: frozenset[str] = frozenset()
    others: "Type | None" = None
    is_merged: bool = False
    """It stands for several objects that have different keys."""


class Type(Struct, frozen=True):
    """A union. With no member it is the type of what never comes about, which fits everywhere."""

    scalars: frozenset[str] = frozenset()
    """Of null, boolean, integer, number and string. Also `unknown`, and `any` where the checker cannot tell."""
    items: "Type | None" = None
    fields: Fields | None = None
    size: int = 1

    @property
    def kinds(self) -> frozenset[str]:
        structures = (("array", self.items), ("object", self.fields))
        return self.scalars.union(kind for kind, inside in structures if inside is not None)

    def without_null(self) -> "Type":
        return structs.replace(self, scalars=self.scalars - {"null"})

    def __str__(self) -> str:
        return " or ".join(sorted(self.kinds))


def scalar(*names: str) -> Type:
    return Type(frozenset(names))


NEVER, ANY, UNKNOWN, NULL = scalar(), scalar("any"), scalar("unknown"), scalar("null")
BOOLEAN, INTEGER, NUMBER, STRING = scalar("boolean"), scalar("integer"), scalar("number"), scalar("string")


def _made(scalars: frozenset[str], items: Type | None, fields: Fields | None) -> Type:
    """Giving up on a huge type bounds the work on one that doubles at each turn of a loop."""
    parts = [items, *((fields.others, *fields.named.values()) if fields else ())]
    size = 1 + sum(part.size for part in parts if part is not None)
    return ANY if size > _LARGEST else Type(scalars, items, fields, size)


def list_of(items: Type) -> Type:
    return _made(frozenset(), items, None)


def object_of(named: dict[str, Type], optional: Iterable[str] = (), others: Type | None = None) -> Type:
    return _made(frozenset(), None, Fields(named, frozenset(optional), others))


def kind_of(value: Any) -> str:
    if decimals.is_number(value):
        return "integer" if decimals.is_whole(value) else "number"
    kinds = {type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object"}
    return kinds.get(type(value)) or type(value).__name__


def union(*types: Type) -> Type:
    return reduce(_either, types, NEVER)


def _either(one: Type, other: Type) -> Type:
    if one is NEVER or one is other:
        return other
    scalars = one.scalars | other.scalars
    if "unknown" in scalars or "any" in scalars:
        return UNKNOWN if "unknown" in scalars else ANY
    items = _either(one.items, other.items) if one.items and other.items else one.items or other.items
    fields = _merged(one.fields, other.fields) if one.fields and other.fields else one.fields or other.fields
    return _made(scalars - {"integer"} if "number" in scalars else scalars, items, fields)


def _merged(one: Fields, other: Fields) -> Fields:
    names = one.named | other.named
    named = {name: union(*(side.named.get(name) or side.others or NEVER for side in (one, other))) for name in names}
    optional = one.optional | other.optional | (one.named.keys() ^ other.named.keys())
    others = _either(one.others, other.others) if one.others and other.others else one.others or other.others
    is_merged = one.is_merged or other.is_merged or one.named != other.named
    return Fields(named, frozenset(optional), others, is_merged)
