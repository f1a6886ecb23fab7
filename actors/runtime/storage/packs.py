"""A pack: the records of many runs in one item. Each has a checksum of its own, so damage costs only those it hits."""

import re
from contextlib import suppress
from zlib import crc32

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.formats import Unreadable, loader
from callboard.actors.runtime.protocol.records import load_run
from callboard.actors.runtime.storage.journal import Confirm, not_an_owner
from callboard.bus.broker import Damaged, Item, Keyspace
from callboard.bus.store.store import Store

_CHECKSUM_BYTES = 4
_RECORD_HEAD = re.compile(rb"(?=(?:\xc4(.)|\xc5(..))[\x01-\x0f][\x90-\x9f])", re.DOTALL)
"""MessagePack's header for bytes, with their length, and in them a format's version and an array."""


class Pack(Fact, frozen=True):
    records: dict[str, bytes]
    """By the run's id."""
    checksums: bytes = b""

    @classmethod
    def of(cls, records: dict[str, bytes]) -> "Pack":
        return cls(records, b"".join(map(_checksum_of, records.values())))


load_pack = loader(Pack)


async def read_pack(store: Store, key: str, sequence: int, confirm: Confirm = not_an_owner) -> Pack:
    """As much of it as is sound."""
    raw = b""
    try:
        item = await store.read_next(Keyspace.LOG, key, sequence - 1)
        if item is None or item.sequence != sequence:
            await confirm()
            raise Damaged(sequence, "is missing")
        return load_pack(raw := item.data)
    except (Damaged, Unreadable) as error:
        records = _sound_records(error.raw if isinstance(error, Damaged) else raw)
        store.report_damage(Keyspace.LOG, key, f"{error}; {len(records)} of its runs are recovered")
        return Pack.of(records)


async def pack_in(store: Store, key: str, scanned: Item) -> Pack:
    """A scan gives a damaged item without its bytes."""
    try:
        return load_pack(scanned.data)
    except Unreadable:
        return await read_pack(store, key, scanned.sequence)


def _checksum_of(record: bytes) -> bytes:
    return crc32(record).to_bytes(_CHECKSUM_BYTES)


def _sound_records(raw: bytes) -> dict[str, bytes]:
    """They are searched for, since one wrong length would lead a decoder astray for all that follow."""
    spans = [(head.end(head.lastindex or 0), head[head.lastindex or 0]) for head in _RECORD_HEAD.finditer(raw)]
    checksums = raw[-len(raw) // 8 :]  # No record is as small as eight checksums.
    records = {}
    for start, length in spans:
        if _checksum_of(record := raw[start : start + int.from_bytes(length)]) in checksums:
            with suppress(Unreadable):
                records[load_run(record).run] = record
    return records
