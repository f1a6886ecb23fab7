"""Tells a text's language from its content, and compiles it. A compiler is imported when it is first needed."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

from callboard.spec.errors import InvalidDocument
from callboard.spec.program.document import Document
from callboard.spec.source.json_source import read_json
from callboard.spec.source.source_file import SourceFile
from callboard.spec.source.yaml_source import read_source
from callboard.spec.values.long_numbers import read_fraction

Form = Literal["wfspec", "steps", "routes", "action", "table"]

_TELLING_KEYS: dict[str, Form] = {
    "header": "wfspec",
    "main": "wfspec",
    "action_name": "action",
    "definition": "steps",
    "tasks": "routes",
    "fields": "table",
    "kind": "action",
    "actions": "steps",
}
_WFSPEC_HEADER = re.compile(r"^\ufeff?header:", re.MULTILINE)
_STARTS_AS_JSON = re.compile(r'\ufeff?\s*\{\s*"')
_JSON_DEFINITION = re.compile(r'"(?:workflow_name|definition|action_name|tasks|fields)"\s*:')


def compile_document(texts: Sequence[str], file: str) -> Document:
    """Several texts are wfspec, with the entry point first. Raises InvalidDocument."""
    source = _read(texts[0], file) if len(texts) == 1 and not _WFSPEC_HEADER.search(texts[0]) else None
    form = "wfspec" if source is None else _form_of(source.data)
    if source is None or form == "wfspec":
        from callboard.spec.wfspec import compile_texts

        return compile_texts(texts, file)
    if form == "routes":
        from callboard.spec.routes.compiler import compile_process

        return compile_process(_read(texts[0], file, _exact_fraction))
    from callboard.spec.steps import compiler, files

    return {"steps": compiler.compile_workflow, "action": files.compile_action, "table": files.compile_table}[form](
        source
    )


def json_schema(language: str | None = None) -> dict[str, Any]:
    """For editors. Without a language it covers all three, and tells them apart as `compile_document` does."""
    from callboard.spec import wfspec
    from callboard.spec.routes import json_schema as routes
    from callboard.spec.steps import json_schema as steps

    schemas = {"wfspec": wfspec.json_schema(), "steps": steps.json_schema(), "routes": routes.json_schema()}
    draft = {"$schema": schemas["wfspec"].pop("$schema")}
    if language is not None:
        return draft | schemas[language]
    definitions = {name: part for schema in schemas.values() for name, part in schema.pop("$defs").items()}
    choice: dict[str, Any] = {"$ref": "#/$defs/wfspec"}
    for key, form in reversed(_TELLING_KEYS.items()):
        then = {"$ref": f"#/$defs/{form if form in schemas else 'steps'}"}
        choice = {"if": {"required": [key]}, "then": then, "else": choice}
    return draft | {"title": "Callboard document", **choice, "$defs": definitions | schemas}


def is_definition(json_text: str) -> bool:
    """Whether a JSON file in a folder is meant for publishing. It may as well be some run's input."""
    if not _JSON_DEFINITION.search(json_text):
        return False
    try:
        data = read_json(json_text, "").data
    except InvalidDocument:
        return True
    keys = data.keys() if isinstance(data, dict) else set()
    forms = ({"header", "main"}, {"name", "definition"}, {"action_name", "kind"}, {"name", "tasks"}, {"name", "fields"})
    return any(wanted <= keys for wanted in forms)


def _form_of(data: Any) -> Form:
    keys = data.keys() if isinstance(data, dict) else ()
    return next((form for key, form in _TELLING_KEYS.items() if key in keys), "wfspec")


def _exact_fraction(digits: str) -> float | Decimal:
    number = read_fraction(digits)
    return number if isinstance(number, float) else Decimal(number)


def _read(text: str, file: str, fraction: Callable[[str], Any] = float) -> SourceFile:
    """wfspec is YAML under any name. So may a process be, even if it begins like JSON."""
    is_named_json = file.lower().endswith(".json")
    if not is_named_json and not _STARTS_AS_JSON.match(text):
        return read_source(text, file, json_only=True, fraction=fraction)
    try:
        return read_json(text, file, fraction)
    except InvalidDocument:
        with suppress(InvalidDocument):
            source = read_source(text, file, json_only=True, fraction=fraction)
            form = _form_of(source.data)
            if form == "wfspec" or (form == "routes" and not is_named_json):
                return source
        raise
