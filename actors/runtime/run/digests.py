"""The digest of a step's effects, by which a replay knows that it has done the same as the first time."""

from collections.abc import Sequence

from msgspec import msgpack, structs
from zlib_ng.zlib_ng import crc32

from callboard.actors.behaviours.effects import Effect, Send, StartAttempt
from callboard.actors.behaviours.messages import Event, Fact, Lineage

_FIELDS_IN_FORMAT_1: dict[type, int] = {Event: 9, Lineage: 3, Send: 3, StartAttempt: 7}
"""Of the parts of effects that have gained fields since."""

_encode = msgpack.Encoder().encode


def digest_of(effects: Sequence[Effect]) -> int:
    return crc32(_encode(effects))


def digest_in_format_1(effects: Sequence[Effect]) -> int:
    """An entry does not say which release wrote it, so a replay tries this when the other differs."""
    return crc32(_encode(_as_in_format_1(effects))) if effects else 0


def _as_in_format_1(part: object) -> object:
    if isinstance(part, Fact):
        tag, fields = part.__struct_config__.tag, structs.astuple(part)[: _FIELDS_IN_FORMAT_1.get(type(part))]
        return _as_in_format_1(fields if tag is None else (tag, *fields))
    return [_as_in_format_1(item) for item in part] if isinstance(part, list | tuple) else part
