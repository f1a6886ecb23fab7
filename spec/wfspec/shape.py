"""Checks YAML data against the models, and builds them.

`msgspec.convert` would stop at the first fault. Here each fault is reported and a blank of the right type takes its
place, so that the rest of the document can still be checked for meaning.
"""

import math
import re
from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, TypeVar, cast

from msgspec import NODEFAULT, Struct, inspect

from callboard.spec.source.source_file import Path, SourceFile


class Model(Struct, kw_only=True, rename=lambda name: name.rstrip("_")):
    """A mapping with known keys. A null under an optional key means absent, unless the field's default is UNSET."""

    at: Path
    raw: dict[Any, Any]

    one_of: ClassVar[tuple[str, ...]] = ()
    """Exactly one of these keys is needed."""
    some_of: ClassVar[tuple[str, ...]] = ()
    """At least one of these is."""
    is_open: ClassVar[bool] = False
    has_marked_keys: ClassVar[bool] = False
    """Whether a key may carry the marks of a write target, as in `facts#literal`."""
    hints: ClassVar[dict[str, str]] = {}
    """For keys that authors are likely to try."""
    stand_ins: ClassVar[dict[str, str]] = {}
    """The field that such a key takes the place of, so that its absence is not a second fault."""
    example: ClassVar[str | None] = None
    """Shown to an author who left it out, or wrote something that is no mapping."""

    @classmethod
    def unmarked(cls, key: Any) -> Any:
        return key.partition("#")[0].removesuffix("@") if cls.has_marked_keys and isinstance(key, str) else key

    def has(self, key: str) -> bool:
        return self.raw.get(key) is not None


_M = TypeVar("_M", bound=Model)
_MISFIT = object()
_PLAIN_TYPES: dict[type, tuple[tuple[type, ...], str]] = {
    inspect.NoneType: ((type(None),), "empty"),
    inspect.BoolType: ((bool,), "true or false"),
    inspect.IntType: ((int,), "a whole number"),
    inspect.FloatType: ((int, float), "a number"),
    inspect.StrType: ((str,), "text"),
    inspect.ListType: ((list,), "a list"),
    inspect.DictType: ((dict,), "a mapping"),
    inspect.StructType: ((dict,), "a mapping"),
}


@cache
def type_of(model: type[Model]) -> inspect.StructType:
    return cast(inspect.StructType, inspect.type_info(model))


_FIELDS: dict[type, dict[str, inspect.Field]] = {}


def fields_of(shape: inspect.StructType) -> dict[str, inspect.Field]:
    """The fields that an author writes, by key."""
    if shape.cls not in _FIELDS:
        written = (field for field in shape.fields if field.name not in Model.__struct_fields__)
        _FIELDS[shape.cls] = {field.encode_name: field for field in written}
    return _FIELDS[shape.cls]


def null_is_absent(field: inspect.Field) -> bool:
    # msgspec shows a default of UNSET as no default.
    return field.default is not NODEFAULT or field.default_factory is not NODEFAULT


def _listed(words: Iterable[str], conjunction: str) -> str:
    *most, last = words
    return f"{', '.join(most)} {conjunction} {last}" if most else last


def _expected(shape: inspect.Type) -> str:
    match shape:
        case inspect.Metadata(extra={"expected": str(words)}):
            return words
        case inspect.Metadata():
            return _expected(shape.type)
        case inspect.UnionType():
            return ", or ".join(_expected(option) for option in shape.types if type(option) is not inspect.NoneType)
        case inspect.LiteralType():
            return _listed(map(repr, shape.values), "or")
    return _PLAIN_TYPES[type(shape)][1]


def _described(value: Any) -> str:
    match value:
        case None:
            return "empty"
        case bool():
            return str(value).lower()
        case dict():
            return "a mapping"
        case list():
            return "a list"
        case str():
            return repr(value if len(value) <= 60 else value[:60] + "...")
        case int() if value.bit_length() > 200:
            return "a number of that size"
        case int() | float():
            return f"the number {value}"
    return f"a {type(value).__name__}"


def _subject(path: Path) -> str:
    if not path:
        return "the document"
    if type(path[-1]) is int and len(path) > 1:
        return f"item {path[-1] + 1} of {_subject(path[:-1])}"
    return repr(path[-1])


def _model_in(shape: inspect.Type) -> inspect.StructType | None:
    match shape:
        case inspect.Metadata():
            return _model_in(shape.type)
        case inspect.UnionType():
            return next(filter(None, map(_model_in, shape.types)), None)
    return shape if isinstance(shape, inspect.StructType) else None


def _keys_of(shape: inspect.Type) -> Iterable[str]:
    return () if (model := _model_in(shape)) is None else fields_of(model)


def _example_of(shape: inspect.Type) -> str | None:
    example = None if (model := _model_in(shape)) is None else cast(type[Model], model.cls).example
    return example and f"for example, {example}"


def _within_bounds(shape: inspect.IntType | inspect.FloatType, number: float) -> bool:
    is_finite = math.isfinite(number) if isinstance(number, float) else int(number).bit_length() < 64
    return is_finite and (shape.ge is None or number >= shape.ge) and (shape.gt is None or number > shape.gt)


def _blank(shape: inspect.Type, path: Path) -> Any:
    match shape:
        case inspect.Metadata():
            return _blank(shape.type, path)
        case inspect.UnionType():
            return _blank(shape.types[0], path)
        case inspect.StructType():
            required = {key: field for key, field in fields_of(shape).items() if field.required}
            blanks = {field.name: _blank(field.type, (*path, key)) for key, field in required.items()}
            return shape.cls(at=path, raw={}, **blanks)
        case inspect.AnyType() | inspect.LiteralType():
            return None
    return _PLAIN_TYPES[type(shape)][0][0]()


class ShapeChecker:
    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.blanked: set[Path] = set()

    def read(self, model: type[_M], raw: Any, path: Path) -> _M:
        return cast(_M, self.value_or_blank(type_of(model), raw, path))

    def is_blank(self, path: Path) -> bool:
        """Whether the value there stands in for a faulty one, so that nothing more should be said about it."""
        return any(path[:length] in self.blanked for length in range(len(path) + 1))

    def value_or_blank(self, shape: inspect.Type, raw: Any, path: Path) -> Any:
        value = self.fit(shape, raw, path)
        if value is not _MISFIT:
            return value
        self.report_misfit(shape, raw, path)
        return _blank(shape, path)

    def report_misfit(self, shape: inspect.Type, raw: Any, path: Path) -> None:
        self.blanked.add(path)
        hint = _example_of(shape)
        if not isinstance(raw, dict | list | str | None) and self.takes_any_text(shape):
            hint = self.source.boolean_hint(path) or "put it in quotes"
        elif isinstance(raw, list) and "tasks" in _keys_of(shape):
            hint = "a list of tasks goes under 'tasks'"
        message = f"{_subject(path)} must be {_expected(shape)}, not {_described(raw)}"
        self.source.report(path, message, hint, of_key=raw is None)

    def takes_any_text(self, shape: inspect.Type) -> bool:
        return self.fit(shape, "text", ()) is not _MISFIT

    def fit(self, shape: inspect.Type, raw: Any, path: Path) -> Any:
        """Gives _MISFIT, and reports nothing, if the fault is in `raw` itself and not in something inside it."""
        match shape:
            case inspect.Metadata():
                return self.fit(shape.type, raw, path)
            case inspect.AnyType():
                return raw
            case inspect.UnionType():
                values = (self.fit(option, raw, path) for option in shape.types)
                return next((value for value in values if value is not _MISFIT), _MISFIT)
            case inspect.LiteralType():
                return raw if raw in shape.values else _MISFIT
            case _ if type(raw) not in _PLAIN_TYPES[type(shape)][0]:
                return _MISFIT
            case inspect.StructType():
                return self.model(shape, raw, path)
            case inspect.ListType():
                return self.items(shape, raw, path)
            case inspect.DictType():
                return self.entries(shape, raw, path)
            case inspect.StrType(pattern=str(pattern)) if not re.fullmatch(pattern, raw):
                return _MISFIT
            case inspect.IntType() | inspect.FloatType() if not _within_bounds(shape, raw):
                return _MISFIT
        return raw

    def items(self, shape: inspect.ListType, raw: list[Any], path: Path) -> list[Any]:
        if shape.min_length and not raw:
            self.source.report(path, f"{_subject(path)} must not be an empty list")
        return [self.value_or_blank(shape.item_type, item, (*path, index)) for index, item in enumerate(raw)]

    def entries(self, shape: inspect.DictType, raw: dict[Any, Any], path: Path) -> dict[str, Any]:
        if shape.max_length == 1 and len(raw) != 1:
            hint = "start each with a dash of its own" if raw else None
            self.source.report(path, f"{_subject(path)} must have exactly one key, not {len(raw)}", hint)
        entries = {}
        for key, item in raw.items():
            if self.fit(shape.key_type, key, path) is _MISFIT:
                self.report_key(key, _expected(shape.key_type), path)
            if isinstance(key, str):
                entries[key] = self.value_or_blank(shape.value_type, item, (*path, key))
        return entries

    def report_key(self, key: Any, expected: str, path: Path) -> None:
        hint = self.source.boolean_hint((*path, key), of_key=True)
        message = f"a key of {_subject(path)} must be {expected}, not {_described(key)}"
        self.source.report((*path, key), message, hint, of_key=True)

    def model(self, shape: inspect.StructType, raw: dict[Any, Any], path: Path) -> Model:
        model, fields = cast(type[Model], shape.cls), fields_of(shape)
        values: dict[str, Any] = {}
        present: list[str] = []
        misspelled: list[str] = []
        for key, item in raw.items():
            name = model.unmarked(key)
            field = fields.get(name)
            if field is None:
                if not model.is_open and (meant := self.report_unknown(model, fields, key, path)):
                    misspelled.append(meant)
            elif "#" in key.removesuffix("#"):
                continue  # A modifier decides what the value becomes, so its type is known only at run time.
            elif not (item is None and null_is_absent(field)):
                present.append(name)
                value = self.fit(field.type, item, (*path, key))
                if value is _MISFIT:
                    self.report_misfit(field.type, item, (*path, key))
                else:
                    values[field.name] = value
        self.blanked.update((*path, key) for key in misspelled if key not in present)
        self.check_presence(model, fields, present, misspelled, path)
        for key, field in fields.items():
            if field.required and field.name not in values:
                self.blanked.add((*path, key))
                values[field.name] = _blank(field.type, (*path, key))
        return model(at=path, raw=raw, **values)

    def report_unknown(self, model: type[Model], fields: dict[str, inspect.Field], key: Any, path: Path) -> str | None:
        """Gives the field that was probably meant."""
        if not isinstance(key, str):
            self.report_key(key, "the name of a field", path)
            return None
        hint = model.hints.get(key) or self.source.suggestion(key, fields)
        meant = model.stand_ins.get(key) if key in model.hints else self.source.closest(key, fields)
        self.source.report((*path, key), f"unknown field {key!r} in {_subject(path)}", hint, of_key=True)
        return meant

    def check_presence(
        self, model: type[Model], fields: dict[str, inspect.Field], present: list[str], meant: list[str], path: Path
    ) -> None:
        intended = {*present, *meant}
        for key, field in fields.items():
            if field.required and key not in intended:
                message = f"{_subject(path)} lacks the required field {key!r}"
                self.source.report(path, message, _example_of(field.type), of_key=True)
        for group in (model.one_of, model.some_of):
            if group and intended.isdisjoint(group):
                message = f"{_subject(path)} needs one of {_listed(map(repr, group), 'or')}"
                self.source.report(path, message, of_key=True)
        if len(rivals := [key for key in present if key in model.one_of]) > 1:
            message = f"{_subject(path)} has {_listed(map(repr, rivals), 'and')}, but can have only one of them"
            self.source.report((*path, rivals[1]), message, of_key=True)
