"""A JSON Schema of steps workflows, action files and table files, for editors."""

from collections.abc import Iterable
from typing import Any

from callboard.spec.steps.checks import PROPERTIES, REQUIRED, STEP_KEYS
from callboard.spec.steps.conditions import OPERATORS
from callboard.spec.steps.files import OPTIONAL_FIELDS, REQUIRED_TEXTS
from callboard.spec.tables.definitions import Column

_TEXT = {"type": "string"}


def _ref(name: str) -> dict[str, Any]:
    return {"$ref": f"#/$defs/Steps{name}"}


def _object(properties: dict[str, Any], required: Iterable[str] = (), **more: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), **more}


def _optional(schema: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, {"enum": [None, {}]}]}


def _free(names: Iterable[str]) -> dict[str, Any]:
    """Most values may be references, so only the names are known."""
    return {name: {} for name in names}


def _when(key: str, value: str, then: dict[str, Any]) -> dict[str, Any]:
    return {"if": _object({key: {"const": value}}, [key]), "then": then}


def json_schema() -> dict[str, Any]:
    """Covers a document's shape. A step's type may be any action or activity, whose properties are not known here."""
    steps, conditions = ({"type": "array", "items": _ref(name)} for name in ("Step", "Condition"))
    operators = _free(OPERATORS) | {"and": conditions, "or": conditions}
    typed = [
        _when("type", kind, _object({"properties": _object(_free((*names, "outputKey")), REQUIRED.get(kind, ()))}))
        for kind, names in PROPERTIES.items()
    ]
    step = _free(STEP_KEYS) | {
        "type": _TEXT | {"examples": list(PROPERTIES)},
        "properties": _object({}),
        "filter": _optional(_object({"condition": _ref("Condition")}, additionalProperties=False)),
        "onFalse": _optional(_ref("Step")),
    }
    typed.append(_when("type", "loop", _object({"properties": _object({"actions_to_execute": _optional(steps)})})))
    schedule = _optional(_object(_free(("every", "at", "timezone")), ["every"]))
    definition = _object({"actions": steps, "condition": _ref("Condition"), "schedule": schedule}, ["actions"])
    kinds = [
        _when("kind", kind, _object(dict.fromkeys(texts, _TEXT) | _free(OPTIONAL_FIELDS[kind]), texts))
        for kind, texts in REQUIRED_TEXTS.items()
    ]
    column = _object(_free(Column.__struct_encode_fields__), ["name"])
    definitions = {
        "Workflow": _object({"name": _TEXT, "definition": definition}, ["name", "definition"]),
        "Step": _object(step, ["type", "properties"], additionalProperties=False, allOf=typed),
        "Condition": _optional(_object(operators, additionalProperties=False, maxProperties=1)),
        "Action": _object(
            {"action_name": _TEXT, "kind": {"enum": list(REQUIRED_TEXTS)}}, ["action_name", "kind"], allOf=kinds
        ),
        "Table": _object({"name": _TEXT, "fields": {"type": "array", "items": column}}, ["name", "fields"]),
    }
    return {
        "title": "Callboard workflow, action or table (steps)",
        "if": {"required": ["action_name"]},
        "then": _ref("Action"),
        "else": {"if": {"required": ["fields"]}, "then": _ref("Table"), "else": _ref("Workflow")},
        "$defs": {f"Steps{name}": schema for name, schema in definitions.items()},
    }
