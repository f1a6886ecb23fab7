"""A fetch's `responses`: which statuses it accepts, and the type of the body that each one carries."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from msgspec import Struct

from callboard.spec.routes.reader import Reader
from callboard.spec.routes.schema_reader import SchemaReader
from callboard.spec.routes.schemas import Schema
from callboard.spec.routes.syntax import Node
from callboard.spec.routes.types import NULL, Type, union
from callboard.spec.source.source_file import Path

STATUS = re.compile(r"[1-5](?:[0-9]{2}|xx)", re.IGNORECASE)
STATUSES = range(100, 600)


def pattern_for(status: int, patterns: Collection[str]) -> str | None:
    """An exact one goes before a range. They must be in lower case."""
    return next((pattern for pattern in (str(status), f"{status // 100}xx") if pattern in patterns), None)


def accepted_patterns(stated: Sequence[str] | None, declared: Iterable[str]) -> list[str]:
    """Declaring the body of a failure does not make it a success."""
    return [pattern.lower() for pattern in stated or ()] or [each for each in declared if each[0] == "2"] or ["2xx"]


class Responses(Struct, frozen=True):
    bodies: dict[str, Schema | None]
    """By pattern. None stands for no body."""
    accepted: list[str] | None
    """None if only the run can tell."""

    def schema_for(self, status: int) -> Schema | None:
        return self.bodies.get(pattern_for(status, self.bodies) or "")

    def may_end(self, status: int, *, accepted: bool) -> bool:
        return self.accepted is None or (pattern_for(status, self.accepted) is not None) == accepted

    def type_for(self, statuses: Iterable[int]) -> Type:
        schemas = dict.fromkeys(map(self.schema_for, statuses))
        return union(*(NULL if schema is None else schema.type for schema in schemas))

    @property
    def result_type(self) -> Type | None:
        """None if no status that it may accept is declared."""
        statuses = [status for status in STATUSES if self.may_end(status, accepted=True)]
        return self.type_for(statuses) if any(pattern_for(status, self.bodies) for status in statuses) else None


def read_responses(
    reader: Reader, schemas: SchemaReader, action: dict[str, Any], path: Path, accepted: Node
) -> Responses | None:
    if (written := reader.field(action, path, "responses", dict)) is None:
        return None
    if action.get("result_schema") is not None:
        reader.report((*path, "result_schema"), "a fetch has 'responses' or 'result_schema', and not both", of_key=True)
    path, bodies = (*path, "responses"), dict[str, Schema | None]()
    for key in written:
        patterns, at = [part.strip().lower() for part in str(key).split(",")], (*path, key)
        schema = schemas.optional(written, path, key)
        if not all(map(STATUS.fullmatch, patterns)):
            reader.report(at, f"{key!r} in responses is not like 404, 4xx or '400, 401'", of_key=True)
            continue
        if len({pattern[0] == "2" for pattern in patterns}) > 1:
            reader.report(at, f"{key!r} mixes successes and failures", "give the 2xx their own key", of_key=True)
        for pattern in patterns:
            if pattern in bodies:
                reader.report(at, f"{pattern} is declared twice in responses", of_key=True)
            bodies[pattern] = schema
    is_literal = accepted.operation == "list" and all(part.operation == "constant" for part in accepted.parts)
    stated = [str(part.value) for part in accepted.parts]
    return Responses(bodies, accepted_patterns(stated, bodies) if is_literal else None)
