"""The envelope of everything that is stored or sent: one byte for the format's version, then MessagePack."""

from collections.abc import Callable
from typing import TypeVar

from msgspec import DecodeError, Struct, msgpack

FORMAT = 1

_T = TypeVar("_T")
_encode = msgpack.Encoder().encode
_PREFIX = bytes([FORMAT])


class Unreadable(Exception):
    """Stored bytes that this release cannot make sense of."""


def dump(record: Struct) -> bytes:
    return _PREFIX + _encode(record)


def loader(shape: type[_T]) -> Callable[[bytes], _T]:
    decode = msgpack.Decoder(shape).decode

    def load(data: bytes) -> _T:
        if data[:1] != _PREFIX:
            raise Unreadable(f"a {shape.__name__} in format {data[0] if data else 'none'}, where {FORMAT} is known")
        try:
            return decode(memoryview(data)[1:])
        except (DecodeError, ValueError, RecursionError) as error:
            raise Unreadable(f"a damaged {shape.__name__}: {error}") from None

    return load
