"""Checks the JSON Schema of a question, and answers against it."""

from collections.abc import Iterator
from datetime import date, datetime, time
from functools import cache, lru_cache
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.exceptions import SchemaError, best_match
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from callboard.spec.values.codec import Payload
from callboard.spec.values.json_payload import json_of

_FLAWS_TOLD = 5
_LONGEST_FLAW = 300


@cache
def _formats() -> FormatChecker:
    """The library's own choice depends on which other packages happen to be installed."""
    checker = FormatChecker(["email", "ipv4", "ipv6", "uuid"])
    for name, kind in (("date", date), ("date-time", datetime), ("time", time)):
        checker.checks(name, ValueError)(
            lambda text, kind=kind: not isinstance(text, str) or kind.fromisoformat(text) is not None
        )
    return checker


@lru_cache(maxsize=256)
def flaw_in_schema(encoded: Payload) -> str | None:
    schema = json_of(encoded)
    if not isinstance(schema, dict):
        return "it must be a mapping"
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        return _told(error)
    if (
        any(isinstance(value, dict) for value in schema.values())
        and not schema.keys() & Draft202012Validator.VALIDATORS
    ):
        return "it has no keyword of JSON Schema; put the fields under 'properties'"
    resource = DRAFT202012.create_resource(schema)
    resolver = Registry[Any]().resolver_with_root(resource)
    for reference in _references_in(resource):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            return f"the $ref {reference!r} leads to no part of it"
    return None


def flaws_in_answer(schema: dict[str, Any], answer: Any) -> str | None:
    # With a registry of its own, the library fetches no `$ref` from the network.
    validator = Draft202012Validator(schema, format_checker=_formats(), registry=Registry())
    try:
        flaws = [_told(best_match([error])) for error in validator.iter_errors(answer)]
    except (RecursionError, Unresolvable):
        return "the question's schema has a $ref that cannot be followed"
    return "; ".join(flaws[:_FLAWS_TOLD]) or None


def with_defaults(schema: dict[str, Any], answer: Any) -> Any:
    """For the properties that it leaves out, also in the objects that it holds."""
    if not isinstance(answer, dict):
        return answer
    known = {name: part for name, part in schema.get("properties", {}).items() if isinstance(part, dict)}
    given = {name: with_defaults(known.get(name, {}), value) for name, value in answer.items()}
    return given | {name: part["default"] for name, part in known.items() if "default" in part and name not in given}


def _references_in(resource: Resource[Any]) -> Iterator[str]:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        yield resource.contents["$ref"]
    for inner in resource.subresources():
        yield from _references_in(inner)


def _told(error: Any) -> str:
    place, message = ".".join(map(str, error.absolute_path)), str(error.message)
    if len(message) > _LONGEST_FLAW:  # It begins with the value, and ends with what is wrong.
        message = f"{message[: _LONGEST_FLAW // 3]}...{message[-2 * _LONGEST_FLAW // 3 :]}"
    return f"{place}: {message}" if place else message
