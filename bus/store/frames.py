"""The form in which a store writes items: a format version, a kind and a CRC-32, then the data or a pointer to it."""

import os
import struct
import time
from typing import Self

from msgspec import Struct
from zlib_ng.zlib_ng import crc32

from callboard.bus.broker import Damaged, Item, Keyspace

_VERSION = 1
_INLINE, _POINTER = 1, 2
_HEADER = struct.Struct("<BBI")
_CHECKSUM = struct.Struct("<I")
HEADER_BYTES = _HEADER.size


class Pointer(Struct, frozen=True, gc=False):
    """Stands for data that lies in the object store."""

    name: str
    checksum: int


def frame(content: bytes | Pointer) -> bytes:
    if isinstance(content, Pointer):
        kind, body = _POINTER, _CHECKSUM.pack(content.checksum) + content.name.encode()
    else:
        kind, body = _INLINE, content
    # Starting the checksum from the kind makes it cover the kind too.
    return _HEADER.pack(_VERSION, kind, crc32(body, kind)) + body


def unframe(item: Item) -> bytes | Pointer:
    if len(item.data) < HEADER_BYTES or item.data[0] != _VERSION:
        raise Damaged(item.sequence, "is not in a format that this release of Callboard writes", item.data)
    _, kind, checksum = _HEADER.unpack_from(item.data)
    body = item.data[HEADER_BYTES:]
    if kind not in (_INLINE, _POINTER) or crc32(body, kind) != checksum:
        raise Damaged(item.sequence, "fails its checksum", item.data)
    if kind == _INLINE:
        return body
    return Pointer(body[_CHECKSUM.size :].decode(), _CHECKSUM.unpack_from(body)[0])


class ObjectName(Struct, frozen=True):
    """What an object's name tells: where its pointer was to go, and when. A sweep needs nothing else."""

    keyspace: Keyspace | None
    """None for a notice."""
    key: str
    after: int | None
    made_at_ms: int

    @staticmethod
    def new(keyspace: Keyspace | None, key: str, after: int | None) -> str:
        place = keyspace.value if keyspace else "notice"
        fence = "any" if after is None else after
        return f"{place}.{fence}.{time.time_ns() // 1_000_000}.{os.urandom(12).hex()}.{key}"

    @classmethod
    def of(cls, name: str) -> Self | None:
        """None for an object that no store made."""
        try:
            place, fence, made_at_ms, _, key = name.split(".", 4)
            keyspace = None if place == "notice" else Keyspace(place)
            return cls(keyspace, key, None if fence == "any" else int(fence), int(made_at_ms))
        except ValueError:
            return None
