"""A custom table's definition, and which values its columns take."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from callboard.spec.errors import Refused
from callboard.spec.wording import brief

ROW_ID = "_id"


def moment_of(value: Any) -> datetime | None:
    """An ISO 8601 date or timestamp. None for anything else."""
    try:
        return datetime.fromisoformat(value.strip().upper()) if isinstance(value, str) else None
    except ValueError:
        return None


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


_TYPES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "text": ("text", lambda value: type(value) is str),
    "integer": ("a whole number", lambda value: _is_number(value) and value == int(value)),
    "numeric": ("a number", _is_number),
    "boolean": ("true or false", lambda value: type(value) is bool),
    "timestamptz": ("an ISO 8601 time such as 2030-01-02T03:04:05Z", lambda value: moment_of(value) is not None),
    "json": ("any value", lambda _: True),
}


class Column(Struct, frozen=True, omit_defaults=True, rename="camel"):
    name: str
    type: str
    required: bool = False
    max_length: int | None = None

    def __post_init__(self) -> None:
        if self.name in ("", ROW_ID):
            raise ValueError(f"a column cannot be named {self.name!r}")
        if self.type not in _TYPES:
            raise ValueError(f"unknown type {self.type!r} of the column {self.name!r}; use one of {', '.join(_TYPES)}")
        if self.max_length is not None and self.max_length < 1:
            raise ValueError(f"'maxLength' of the column {self.name!r} must be 1 or more")

    def check_type(self, value: Any) -> None:
        wanted, fits = _TYPES[self.type]
        if value is not None and not fits(value):
            raise Refused(f"the column {self.name!r} takes {wanted}, not {brief(value)}")

    def check(self, value: Any) -> None:
        if value is None and self.required:
            raise Refused(f"the column {self.name!r} is required")
        self.check_type(value)
        if self.max_length and isinstance(value, str) and len(value) > self.max_length:
            raise Refused(f"the column {self.name!r} takes at most {self.max_length} characters, not {len(value)}")


class TableDefinition(Struct, frozen=True, omit_defaults=True):
    name: str
    fields: tuple[Column, ...]
    description: str | None = None

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise ValueError("'name' is empty")
        if not self.fields:
            raise ValueError("'fields' must list at least one column")
        name, count = Counter(column.name for column in self.fields).most_common(1)[0]
        if count > 1:
            raise ValueError(f"the column {name!r} is defined twice")

    def file(self) -> dict[str, Any]:
        described: dict[str, Any] = msgspec.to_builtins(self)
        return described | {"fields": list(described["fields"])}


def table_definition(written: Any) -> TableDefinition:
    """From the value of a table's file. Raises Refused."""
    try:
        return msgspec.convert(written, TableDefinition)
    except msgspec.ValidationError as error:
        name = written.get("name") if isinstance(written, Mapping) else None
        raise Refused(f"{f'the table {name!r}' if isinstance(name, str) else 'a table'}: {error}") from None
