"""A payload as JSON's own types, for the languages that know no others."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from msgspec import Meta, ValidationError, msgpack

from callboard.spec.values import codec
from callboard.spec.values.json_form import json_form

_DEEPEST = 6
"""The decoder's description of its type doubles with each level."""


@cache
def plain_decoder() -> Callable[[bytes], Any]:
    """It raises ValidationError for whatever JSON has no type for, and for a value that is nested deeply."""
    scalar: Any = str | int | bool | Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)] | None
    shape = scalar
    for _ in range(_DEEPEST):
        shape = scalar | list[shape] | dict[str, shape]  # type: ignore[valid-type]
    return msgpack.Decoder(shape).decode


def json_of(payload: codec.Payload) -> Any:
    """Most payloads hold no date, bytes or the like, and are spared the walk that converts those."""
    try:
        return plain_decoder()(payload)
    except ValidationError:
        return json_form(codec.decode(payload))


def exact_json_of(payload: codec.Payload) -> Any:
    """The same, but a long number and a Decimal are numbers with all their digits. Raises WorkflowError."""
    try:
        return plain_decoder()(payload)
    except ValidationError:
        from callboard.spec.values.decimals import from_decimal

        return json_form(codec.decode_exactly(payload), from_decimal)
