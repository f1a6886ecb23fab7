"""A pack: records or log pieces of many runs in one item. Each has a checksum, so damage costs only those it hits."""

import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

from zlib_ng.zlib_ng import crc32

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.formats import Unreadable, dump, loader
from callboard.actors.runtime.storage.reading import Readable
from callboard.bus.broker import Damaged, Item, Keyspace

PACK_BYTES = 64 * 1024
"""Reading this much for one run takes little longer than the round trip does."""

_CHECKSUM = struct.Struct(">I")
_PART_HEAD = re.compile(rb"(?=(?:\xc4(.)|\xc5(..))[\x01-\x0f][\x90-\x9f])", re.DOTALL)
"""MessagePack's header for bytes, with their length, and in them a format's version and an array."""

Parts = dict[str, bytes]
"""By the run's id."""


class _Pack(Fact, frozen=True):
    parts: Parts
    checksums: bytes = b""


class _Part(Fact, frozen=True):
    """Each begins with its run's id."""

    run: str


_load_pack, _load_part = loader(_Pack), loader(_Part)


def dump_pack(parts: Parts) -> bytes:
    return dump(_Pack(parts, b"".join(map(_CHECKSUM.pack, map(crc32, parts.values())))))


def run_of(part: bytes) -> str:
    return _load_part(part).run


def in_packs(parts: Iterable[tuple[str, bytes]]) -> Iterator[Parts]:
    """A part that would fill a pack gets one to itself, so that reading its neighbours stays cheap."""
    some: Parts = {}
    size = 0
    for run_id, part in parts:
        if len(part) > PACK_BYTES // 2:
            yield {run_id: part}
            continue
        some[run_id] = part
        if (size := size + len(part)) > PACK_BYTES:
            yield some
            some, size = {}, 0
    if some:
        yield some


async def read_pack(store: Readable, keyspace: Keyspace, key: str, sequence: int = 0) -> Parts | None:
    """As much as is sound of the key's item with that sequence, or else of its first. None if there is no such item."""
    raw = b""
    try:
        item = await store.read_next(keyspace, key, max(sequence - 1, 0))
        if item is None or sequence not in (0, item.sequence):
            return None
        return _load_pack(raw := item.data).parts
    except (Damaged, Unreadable) as error:
        if isinstance(error, Damaged) and sequence not in (0, error.sequence):
            return None
        parts = _sound_parts(error.raw if isinstance(error, Damaged) else raw)
        store.report_damage(keyspace, key, f"{error}; {len(parts)} of its runs are recovered")
        return parts


async def pack_in(store: Readable, keyspace: Keyspace, key: str, scanned: Item) -> Parts:
    """A scan gives a damaged item without its bytes."""
    try:
        return _load_pack(scanned.data).parts
    except Unreadable:
        return await read_pack(store, keyspace, key, scanned.sequence) or {}


def _sound_parts(raw: bytes) -> Parts:
    """They are searched for, since one wrong length would lead a decoder astray for all that follow."""
    spans = [(head.end(head.lastindex or 0), head[head.lastindex or 0]) for head in _PART_HEAD.finditer(raw)]
    checksums = raw[-len(raw) // 8 :]  # No part is as small as eight checksums.
    parts = {}
    for start, length in spans:
        if _CHECKSUM.pack(crc32(part := raw[start : start + int.from_bytes(length)])) in checksums:
            with suppress(Unreadable):
                parts[run_of(part)] = part
    return parts
