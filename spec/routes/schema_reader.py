"""A document's schemas, read and checked."""

from collections.abc import Iterator
from typing import Any

from callboard.spec.routes.evaluation import shown
from callboard.spec.routes.reader import Reader
from callboard.spec.routes.schemas import BOUNDS, NO_DEFAULT, Misfit, Schema
from callboard.spec.routes.types import kind_of
from callboard.spec.source.source_file import Path
from callboard.spec.values import decimals

_KINDS = ("null", "boolean", "integer", "number", "string", "array", "object")
_OF_OBJECTS = ("properties", "required", "additionalProperties")
KEYWORDS = (
    *("type", "items", "enum", "oneOf", "anyOf", "default", "description", "secret"),
    *("$ref", "$defs", "$anchor", "$id", *_OF_OBJECTS, *BOUNDS),
)


class SchemaReader:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._schemas: dict[Path, Schema] = {}
        self._names: dict[tuple[Path, str], Schema] = {}
        """By `$anchor` or `$id`, under the schema that they are part of."""
        self._references: list[tuple[Schema, Path, Path, str]] = []
        self._definitions(reader.source.data, (), ())

    def optional(self, holder: dict[str, Any], path: Path, key: str) -> Schema | None:
        """It can be used only after `finish`."""
        return None if holder.get(key) is None else self._read(holder[key], (*path, key), (*path, key))

    def finish(self) -> None:
        """Link and check those that have been read."""
        report, problems = self._reader.report, self._reader.source.problems
        references, self._references = self._references, []
        for schema, path, root, reference in references:
            if (target := self._target(root, reference)) is None:
                report((*path, "$ref"), f"the $ref {reference!r} leads nowhere", "write #/$defs/Name")
            else:
                schema.choices.append(("$ref", [target]))
        for schema, path, _, reference in references:
            if schema in _reached_in_place(schema):
                report((*path, "$ref"), f"the $ref {reference!r} leads back to itself")
        for path, schema in () if problems else self._schemas.items():
            try:
                if schema.own_default is not NO_DEFAULT:
                    schema.conform(schema.own_default)
            except Misfit as misfit:
                report((*path, "default"), misfit.describe(f"{path[-1]!r} has a default that does not fit: default"))
            except RecursionError:
                report((*path, "default"), "this default contains itself")

    def _target(self, root: Path, reference: str) -> Schema | None:
        if reference != "#" and not reference.startswith("#/"):
            return self._names.get((root, reference)) or self._names.get(((), reference))
        steps = (step.replace("~1", "/").replace("~0", "~") for step in reference.split("/")[1:])
        pointer = tuple(steps)
        return self._schemas.get((*root, *pointer)) or self._schemas.get(pointer)

    def _definitions(self, holder: dict[str, Any], path: Path, root: Path) -> None:
        for name, written in (self._reader.field(holder, path, "$defs", dict) or {}).items():
            self._read(written, (*path, "$defs", name), root)

    def _read(self, given: Any, path: Path, root: Path) -> Schema:
        reader = self._reader
        written = reader.mapping(given, path, f"the schema of {path[-1]!r}", KEYWORDS)
        schema = self._schemas[path] = Schema(written)
        self._definitions(written, path, root)
        for name, inner in (reader.field(written, path, "properties", dict) or {}).items():
            schema.properties[name] = self._read(inner, (*path, "properties", name), root)
        schema.required = tuple(reader.texts(written, path, "required"))
        schema.others, schema.items = (
            self._read(written[key], (*path, key), root) if key in written else None
            for key in ("additionalProperties", "items")
        )
        schema.enum = reader.field(written, path, "enum", list)
        schema.own_default = written.get("default", NO_DEFAULT)
        reader.field(written, path, "description", str)
        if reader.field(written, path, "secret", bool) and path[:-1] != ("config_schema", "properties"):
            message = "'secret' hides only a property of config_schema, so this value would be stored and shown"
            hint = "declare it there, or remove 'secret'"
            reader.misread((*path, "secret"), message, hint, of_key=True)
        for word in ("anyOf", "oneOf"):
            if branches := reader.field(written, path, word, list):
                read = [self._read(branch, (*path, word, index), root) for index, branch in enumerate(branches)]
                schema.choices.append((word, read))
        for word in ("anyOf", "oneOf", "enum", "type"):
            if written.get(word) == []:
                reader.report((*path, word), f"{word!r} must not be empty")
        for keyword in (keyword for keyword in BOUNDS if keyword in written):
            bound, is_count = written[keyword], not keyword.endswith("mum")
            if decimals.is_whole(bound) and bound >= 0 if is_count else decimals.is_number(bound):
                schema.bounds[keyword] = bound
            else:
                wanted = "a whole number from 0" if is_count else "a number"
                reader.report((*path, keyword), f"{keyword!r} must be {wanted}, not {shown(bound)}")
        if (reference := reader.field(written, path, "$ref", str)) is not None:
            self._references.append((schema, path, root, reference))
        for keyword, prefix in (("$anchor", "#"), ("$id", "")):
            if (name := reader.field(written, path, keyword, str)) is not None:
                self._names[root, prefix + name] = schema
        schema.kinds = self._kinds(schema, path)
        is_bare_object = "type" in written and not (schema.choices or reference or schema.enum)
        schema.shapes_objects = is_bare_object or any(key in written for key in _OF_OBJECTS)
        return schema

    def _kinds(self, schema: Schema, path: Path) -> frozenset[str] | None:
        written = schema.written
        if "type" in written:
            names = written["type"] if isinstance(written["type"], list) else [written["type"]]
            names = ["null" if name is None else name for name in names]  # YAML's reading of a bare null.
            for name in names:
                if name not in _KINDS:
                    hint = self._reader.source.suggestion(str(name), _KINDS)
                    self._reader.report((*path, "type"), f"unknown type {name!r}", hint)
            kinds = {name for name in names if name in _KINDS}
        elif schema.enum:
            kinds = set(map(kind_of, schema.enum))
        elif schema.choices or "$ref" in written:
            kinds = set()
        else:
            kinds = {kind for keyword in schema.bounds for kind in BOUNDS[keyword][0]}
            kinds |= {"array"} if "items" in written else set()
            kinds |= {"object"} if any(key in written for key in _OF_OBJECTS) else set()
        return frozenset(kinds | {"integer"} if "number" in kinds else kinds) or None


def _reached_in_place(schema: Schema) -> Iterator[Schema]:
    """The schemas that it applies to the very same value."""
    seen: set[Schema] = set()
    pending = [schema]
    while pending:
        for branch in (branch for _, branches in pending.pop().choices for branch in branches):
            if branch not in seen:
                seen.add(branch)
                pending.append(branch)
                yield branch
