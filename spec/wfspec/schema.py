"""The models as a JSON Schema, for editors."""

from typing import Any

import msgspec

from callboard.spec.wfspec import header_models, models
from callboard.spec.wfspec.shape import Model, fields_of, null_is_absent, type_of

_NULL = {"type": "null"}


def json_schema() -> dict[str, Any]:
    """Covers a document's shape. Its expressions, and whether its names agree, are for the compiler to judge."""
    definitions = msgspec.json.schema(models.Document)["$defs"]
    by_name = vars(header_models) | vars(models)
    for name, definition in definitions.items():
        _add_model_rules(by_name[name], definition)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions["Document"],
        "title": "Callboard workflow (wfspec v2)",
        "$defs": definitions,
    }


def _add_model_rules(model: type[Model], definition: dict[str, Any]) -> None:
    """Adds what the shape check knows of a model and msgspec does not."""
    fields = fields_of(type_of(model))
    properties = {key: definition["properties"][key] for key in fields}
    for key, field in fields.items():
        if null_is_absent(field):
            properties[key] = _or_null(properties[key])

    def given(key: str) -> dict[str, Any]:
        return {"required": [key]} | ({"properties": {key: {"not": _NULL}}} if null_is_absent(fields[key]) else {})

    definition["properties"] = properties
    definition["required"] = [key for key, field in fields.items() if field.required]
    definition["additionalProperties"] = model.is_open
    if model.one_of:
        definition["oneOf"] = [given(key) for key in model.one_of]
    if model.some_of:
        definition["anyOf"] = [given(key) for key in model.some_of]
    if model.has_marked_keys:
        definition["patternProperties"] = {f"^({'|'.join(fields)})[@#]": {}}


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    notes = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    if not schema or _NULL in schema.get("anyOf", ()):
        return notes | schema
    return notes | {"anyOf": [schema, _NULL]}
