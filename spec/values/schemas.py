"""JSON Schemas for annotations, each from the library that reads it."""

from collections.abc import Sequence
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
    """Whole in itself. Raises TypeError for a type that cannot cross as JSON."""
    check_type(annotation)
    (schema,), definitions = schemas_of([annotation])
    return schema | ({"$defs": definitions} if definitions else {})
