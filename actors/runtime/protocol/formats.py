"""The envelope of everything that is stored or sent: one byte for the format's version, then MessagePack.

A record whose layout has only gained fields is read in any format. The others are rewritten by `migration/`.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec import DecodeError, Raw, Struct, msgpack

FORMAT = 2

_T = TypeVar("_T")
_encode = msgpack.Encoder().encode
_PREFIX = bytes([FORMAT])
_MALFORMED = (DecodeError, ValueError, RecursionError)


class Unreadable(Exception):
    """Stored bytes that this release cannot make sense of."""


def dump(record: Struct | list[Raw]) -> bytes:
    return _PREFIX + _encode(record)


def encoded(part: object) -> Raw:
    """To go inside a record, which has the version."""
    return Raw(_encode(part))


def each_encoded(parts: Iterable[object]) -> list[Raw]:
    return [*map(Raw, map(_encode, parts))]


def format_of(data: bytes) -> int:
    return data[0] if data else 0


def loader(shape: type[_T]) -> Callable[[bytes], _T]:
    decode = msgpack.Decoder(shape).decode

    def load(data: bytes) -> _T:
        if not (data and 0 < data[0] <= FORMAT):
            raise Unreadable(f"a {shape.__name__} in format {data[0] if data else 'none'}, where {FORMAT} is known")
        try:
            return decode(memoryview(data)[1:])
        except _MALFORMED as error:
            raise Unreadable(f"a damaged {shape.__name__}: {error}") from None

    return load


def decoder(shape: type[_T]) -> Callable[[Raw], _T]:
    """For what `encoded` gave."""
    decode = msgpack.Decoder(shape).decode

    def decode_part(part: Raw) -> _T:
        try:
            return decode(part)
        except _MALFORMED as error:
            raise Unreadable(f"a damaged {shape.__name__}: {error}") from None

    return decode_part
