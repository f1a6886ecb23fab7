"""JSON Schemas for annotations, each from the library that reads it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec

from callboard.spec.values.readers import traits_of
from callboard.spec.values.type_checks import check_type

Schema = dict[str, Any]


def schemas_of(annotations: Sequence[Any]) -> tuple[list[Schema], dict[str, Schema]]:
    """One for each, and the definitions that they refer to under `$defs`."""
    own = [Any if traits_of(annotation).needs_pydantic else annotation for annotation in annotations]
    # A class that msgspec does not know is left undescribed.
    described, definitions = msgspec.json.schema_components(own, schema_hook=lambda _: {"description": "Any value"})
    schemas = list(described)
    for index, annotation in enumerate(annotations):
        if own[index] is not annotation:
            from callboard.spec.values import pydantic_values

            schemas[index] = pydantic_values.json_schema(annotation, definitions)
    return schemas, definitions


def schema_of(annotation: Any) -> Schema:
    """Whole in itself, and not to be changed. Raises TypeError for a type that cannot cross as JSON."""
    # Other annotations can be equal and yet differ in the order of their choices, which a replay would notice.
    return _schema_of_class(annotation) if isinstance(annotation, type) else _new_schema(annotation)


def _new_schema(annotation: Any) -> Schema:
    check_type(annotation)
    (schema,), definitions = schemas_of([annotation])
    return schema | ({"$defs": definitions} if definitions else {})


_schema_of_class = lru_cache(maxsize=1024)(_new_schema)
"""`ctx.ask` needs one at each call and at each replay."""
