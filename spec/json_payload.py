"""A payload as JSON's own types, for the languages that know no others."""

from typing import Any, NoReturn

from msgspec import msgpack

from callboard.spec import codec
from callboard.spec.json_form import json_form


def _refuse(code: int, data: memoryview) -> NoReturn:
    raise NotImplementedError


_decode_plain = msgpack.Decoder(ext_hook=_refuse).decode


def json_of(payload: codec.Payload) -> Any:
    """Most payloads hold no date, tuple or the like, and are spared the walk that converts those."""
    try:
        return _decode_plain(payload)
    except NotImplementedError:
        return json_form(codec.decode(payload))


def exact_json_of(payload: codec.Payload) -> Any:
    """The same, but a long number and a Decimal are numbers with all their digits. Raises WorkflowError."""
    try:
        return _decode_plain(payload)
    except NotImplementedError:
        from callboard.spec.routes.numbers import from_decimal

        return json_form(codec.decode_exactly(payload), from_decimal)
