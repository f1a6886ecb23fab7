"""A JSON Schema of a process, for editors."""

from collections.abc import Iterable
from typing import Any

from callboard.spec.routes.actions import ACTION_KEYS, CHILD_KEYS
from callboard.spec.routes.compiler import PROCESS_KEYS, TASK_KEYS
from callboard.spec.routes.responses import STATUS
from callboard.spec.routes.routing import ARM_KEYS, CODE, RETRY_KEYS, RULE_KEYS
from callboard.spec.routes.schema_reader import KEYWORDS


def _of(*kinds: str, **more: Any) -> dict[str, Any]:
    """A key that is null counts as left out."""
    return {"type": [*kinds, "null"], **more}


def _ref(name: str) -> dict[str, Any]:
    return {"$ref": f"#/$defs/Routes{name}"}


def _object(keys: Iterable[str], *required: str, **own: Any) -> dict[str, Any]:
    properties = {key: own.get(key, _VALUES.get(key, {})) for key in keys}
    return _of("object", properties=properties, required=list(required), additionalProperties=False)


_STATUSES = rf"^\s*{STATUS.pattern}(\s*,\s*{STATUS.pattern})*\s*$".replace("xx", "[xX]{2}")
_VALUES: dict[str, Any] = {
    **dict.fromkeys(("name", "id", "url", "method", "tz", "goto", "message"), _of("string")),
    **dict.fromkeys(("input_schema", "config_schema", "result_schema"), _ref("Schema")),
    **dict.fromkeys(("only_once", "not_reached"), _of("boolean")),
    **dict.fromkeys(("for", "until", "delay", "max_delay"), _of("string", "integer")),
    **dict.fromkeys(("headers", "query"), _of("object", "string")),
    **dict.fromkeys(("accepted_status", "over"), _of("array", "string")),
    **dict.fromkeys(("version", "attempts"), _of("integer", minimum=0)),
    **dict.fromkeys(("raise", "panic"), _ref("Stop")),
    "$defs": _of("object", additionalProperties=_ref("Schema")),
    "tasks": {"type": "array", "minItems": 1, "items": _ref("Task")},
    "action": _ref("Action"),
    "switch": {"type": ["string", "array"], "pattern": r"^(next$|end$|\$)", "minItems": 1, "items": _ref("Arm")},
    "case": _of("string", "boolean"),
    "on_error": _of("array", items=_ref("Rule")),
    "code": _of("array", items={"type": "string"}),
    "factor": _of("number", minimum=1),
    "responses": _of("object", propertyNames={"pattern": _STATUSES}, additionalProperties=_ref("Schema")),
    "children": _of("object", additionalProperties=_ref("Child")),
}
"""By key, wherever it stands. The value of any other key is free."""


def json_schema() -> dict[str, Any]:
    """Covers a document's shape. Its expressions, their types and its routes are for the compiler to judge."""
    actions = [
        {
            "if": {"properties": {"type": {"const": kind}}, "required": ["type"]},
            "then": _object(("type", *keys), *keys[:required]),
        }
        for kind, (keys, required) in ACTION_KEYS.items()
    ]
    inner = {
        **dict.fromkeys(("items", "additionalProperties"), _ref("Schema")),
        **dict.fromkeys(("oneOf", "anyOf"), _of("array", items=_ref("Schema"))),
        "properties": _VALUES["$defs"],
        "required": _VALUES["code"],
    }
    timeout = _object(ACTION_KEYS["delay"][0]) | _of("object", "string", "integer")
    definitions = {
        "Task": _object(TASK_KEYS, "id", "switch", timeout=timeout),
        "Action": _of("object", required=["type"], properties={"type": {"enum": list(ACTION_KEYS)}}),
        "Child": _object(CHILD_KEYS, "name"),
        "Arm": _object(ARM_KEYS),
        "Rule": _object(RULE_KEYS, retry=_object(RETRY_KEYS, "attempts") | _of("object", "integer")),
        "Stop": _object(("code", "message"), "code", "message", code=_of("string", pattern=f"^{CODE.pattern}$")),
        "Schema": _object(KEYWORDS, **inner),
    }
    definitions["Action"]["allOf"] = actions
    return _object(PROCESS_KEYS, "name", "tasks") | {
        "type": "object",
        "title": "Callboard process (routes)",
        "$defs": {f"Routes{name}": definition for name, definition in definitions.items()},
    }
