"""The fields of a form, from the JSON Schema of an answer, and that answer from what was typed in them."""

from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from decimal import Decimal, InvalidOperation
from typing import Any
from urllib.parse import quote, unquote
from zoneinfo import ZoneInfo

from msgspec import UNSET, Struct
from multidict import MultiDict

from callboard.spec.errors import Refused
from callboard.spec.values.json_form import json_text
from callboard.web.dashboard.pages import json_in

Schema = dict[str, Any]

_DEEPEST = 3
"""A class may refer to itself."""
_MOST_REFERENCES = 20
_LONGEST_LINE = 200
_FORMATS = {"date": "date", "time": "time", "date-time": "datetime-local", "email": "email"}


class Field(Struct, kw_only=True):
    key: str
    name: str
    """In the form."""
    label: str
    hint: str | None
    kind: str
    """A `type` of an HTML input, or `long_text`, `choice`, `choices`, `group` or `json`."""
    is_required: bool
    takes_null: bool
    default: Any
    options: list[tuple[str, Any]] = []
    """Each with its label. The form sends their positions."""
    limits: dict[str, Any] = {}
    """Attributes of its input."""
    members: "list[Field]" = []

    @property
    def text(self) -> str:
        """What its box holds at first."""
        if self.default in (UNSET, None) or self.kind == "datetime-local":  # That is in a zone which is not known here.
            return ""
        return self.default if isinstance(self.default, str) and self.kind != "json" else json_text(self.default)

    def is_chosen(self, value: Any) -> bool:
        chosen = self.default if self.kind == "choices" and isinstance(self.default, list) else [self.default]
        return any(value == each and type(value) is type(each) for each in chosen)


def form_for(schema: Schema) -> Field:
    """The whole answer, as one field. For an object that is a group."""
    field = _Builder(schema).field(schema, (), is_required=True)
    if schema == {"type": "object"}:
        field.kind = "group"
    return field


def answer_in(form: MultiDict[str], whole: Field) -> Any:
    zone: tzinfo = UTC
    with suppress(KeyError, ValueError, OSError):
        zone = ZoneInfo(form["zone"])
    if (answer := _value_in(form, whole, zone)) is UNSET:
        raise Refused("the answer is empty")
    return answer


class _Builder:
    def __init__(self, root: Schema) -> None:
        self._root = root

    def field(self, written: Any, path: tuple[str, ...], *, is_required: bool) -> Field:
        schema, takes_null = self._simplified(written)
        key, own = path[-1] if path else "", written if isinstance(written, dict) else {}
        field = Field(
            key=key,
            name="/".join(("answer", *(quote(part, safe="", errors="backslashreplace") for part in path))),
            label=own.get("title") or key.replace("_", " ") or "Answer",
            hint=own.get("description"),
            kind="json",
            is_required=is_required and not takes_null,
            takes_null=takes_null,
            default=own.get("default", UNSET),
        )
        kind, items = schema.get("type"), self._simplified(schema.get("items"))[0]
        if options := _options_of(schema):
            field.kind, field.options = "choice", options
        elif kind == "boolean" and isinstance(field.default, bool):
            field.kind = "checkbox"
        elif kind == "boolean":
            field.kind, field.options = "choice", [("Yes", True), ("No", False)]
        elif kind in ("integer", "number"):
            field.kind, field.limits = "number", {"step": 1 if kind == "integer" else "any"}
            field.limits |= {name[:3]: schema[name] for name in ("minimum", "maximum") if type(schema.get(name)) is int}
        elif kind == "string":
            is_long = schema.get("maxLength", 0) > _LONGEST_LINE
            field.kind = _FORMATS.get(schema.get("format", ""), "long_text" if is_long else "text")
        elif kind == "array" and (options := _options_of(items)):
            field.kind, field.options = "choices", options
        elif kind in ("object", None) and "properties" in schema and len(path) < _DEEPEST:
            field.kind, required = "group", schema.get("required", ())
            for name, part in schema["properties"].items():
                field.members.append(self.field(part, (*path, name), is_required=name in required))
        return field

    def _simplified(self, schema: Any) -> tuple[Schema, bool]:
        """With references followed and without a choice of null, and whether there was that choice."""
        takes_null = False
        for _ in range(_MOST_REFERENCES):
            if not isinstance(schema, dict):
                break
            choices = schema.get("anyOf") or schema.get("oneOf") or []
            others = [choice for choice in choices if choice != {"type": "null"}]
            takes_null |= len(others) < len(choices)
            if "$ref" in schema:
                schema = self._target(schema["$ref"])
            elif len(others) == 1:
                schema = others[0]
            elif isinstance(kinds := schema.get("type"), list) and len(set(kinds) - {"null"}) == 1:
                return schema | {"type": next(kind for kind in kinds if kind != "null")}, takes_null or "null" in kinds
            else:
                return schema, takes_null
        return {}, takes_null

    def _target(self, reference: str) -> Any:
        first, *steps = unquote(reference).split("/")
        target: Any = self._root if first == "#" else None
        for step in steps:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target


def _options_of(schema: Schema) -> list[tuple[str, Any]]:
    parts = schema.get("oneOf") or schema.get("anyOf") or [schema]
    if not all(isinstance(part, dict) and ("enum" in part or "const" in part) for part in parts):
        return []
    return [
        (("const" in part and part.get("title")) or (value if isinstance(value, str) else json_text(value)), value)
        for part in parts
        for value in part.get("enum", [part.get("const")])
    ]


def _value_in(form: MultiDict[str], field: Field, zone: tzinfo) -> Any:
    """UNSET if it is to be left out."""
    if field.kind == "group":
        if not field.is_required and _is_untouched(form, field):
            return None if field.takes_null else UNSET
        values = {member.key: _value_in(form, member, zone) for member in field.members}
        return {key: value for key, value in values.items() if value is not UNSET}
    if field.kind == "checkbox":
        return field.name in form
    if field.kind == "choices":
        return [_option_at(place, field) for place in form.getall(field.name, [])]
    if not (text := form.get(field.name, "")).strip():
        if field.takes_null:
            return None
        return "" if field.text and field.kind in ("text", "long_text") else UNSET  # Its default was rubbed out.
    try:
        return _read(text, field, zone)
    except (ValueError, InvalidOperation):
        raise Refused(
            f"{field.label}: {text[:50]!r} is not a {'number' if field.kind == 'number' else 'time'}"
        ) from None


def _is_untouched(form: MultiDict[str], field: Field) -> bool:
    if field.kind == "group":
        return all(_is_untouched(form, member) for member in field.members)
    if field.kind == "checkbox":
        return (field.name in form) is field.default
    if field.options:
        chosen = [str(place) for place, (_, value) in enumerate(field.options) if field.is_chosen(value)]
        return list(filter(None, form.getall(field.name, []))) == chosen
    return form.get(field.name, "") == field.text


def _read(text: str, field: Field, zone: tzinfo) -> Any:
    match field.kind:
        case "choice":
            return _option_at(text, field)
        case "number":
            number = Decimal(text)  # A browser also takes `.5` and `007`, which JSON does not.
            return json_in(str(number), field.label)
        case "datetime-local":
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or zone).isoformat()
        case "time":
            return text if text.count(":") > 1 else f"{text}:00"
        case "json":
            return json_in(text, f"the field {field.label!r}")
    return text


def _option_at(place: str, field: Field) -> Any:
    options = {str(number): value for number, (_, value) in enumerate(field.options)}
    if place not in options:
        raise Refused(f"{field.label}: that is none of its choices")
    return options[place]
