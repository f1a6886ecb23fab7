"""The packs that a partition has in memory. An idle run is its part of one of those.

When they do not all fit, the older ones are compressed. That is done part by part, so that one run can be had without
the others. A small part has little to gain by itself, but runs of one workflow are much alike, so each is compressed
against the first. LZ4 does that in a tenth of the time that zlib needs to get ready.
"""

from collections import OrderedDict
from collections.abc import Callable

import lz4.block

from callboard.actors.runtime.storage.packs import Parts, run_of

_SAMPLE_BYTES = 4096
_TAG_BYTES = 8
_PLAIN_SHARE = 1 / 16
"""Of the room. A pack that has just been read is often about to be used up."""


class _Plain:
    _PART_OVERHEAD = 150
    """A part's id, the header of its bytes, and its row of the dict."""

    def __init__(self, parts: Parts, is_written: bool) -> None:
        self.is_written = is_written
        self._parts = parts
        self.size = sum(map(len, parts.values())) + self._PART_OVERHEAD * len(parts)

    def get(self, run_id: str) -> bytes | None:
        return self._parts.get(run_id)

    def parts(self) -> Parts:
        return dict(self._parts)

    def remove(self, run_id: str) -> None:
        if (part := self._parts.pop(run_id, None)) is not None:
            self.size -= len(part) + self._PART_OVERHEAD


class _Compressed:
    _PART_OVERHEAD = 60
    """A part's tag, the header of its bytes, and its place in the list."""

    def __init__(self, parts: Parts) -> None:
        self._sample = next(iter(parts.values()))[:_SAMPLE_BYTES]
        self._tags = bytearray().join(map(_tag_of, parts))
        self._parts: list[bytes] = [lz4.block.compress(part, dict=self._sample) for part in parts.values()]
        self.size = len(self._sample) + sum(map(len, self._parts)) + self._PART_OVERHEAD * len(parts)

    def get(self, run_id: str) -> bytes | None:
        return None if (index := self._index_of(run_id)) is None else self._decompress(self._parts[index])

    def parts(self) -> Parts:
        return {run_of(part): part for part in map(self._decompress, self._parts)}

    def remove(self, run_id: str) -> None:
        if (index := self._index_of(run_id)) is not None:
            self.size -= len(self._parts.pop(index)) + self._PART_OVERHEAD
            del self._tags[index * _TAG_BYTES : (index + 1) * _TAG_BYTES]

    def _index_of(self, run_id: str) -> int | None:
        offset = self._tags.find(_tag_of(run_id))
        return None if offset < 0 or offset % _TAG_BYTES else offset // _TAG_BYTES

    def _decompress(self, part: bytes) -> bytes:
        whole: bytes = lz4.block.decompress(part, dict=self._sample)
        return whole


def _tag_of(run_id: str) -> bytes:
    return hash(run_id).to_bytes(_TAG_BYTES, signed=True)


class PackCache:
    def __init__(self, most_bytes: Callable[[], int]) -> None:
        self._most_bytes = most_bytes
        self._plain = OrderedDict[int, _Plain]()
        self._compressed = OrderedDict[int, _Compressed]()
        self._plain_bytes = self._compressed_bytes = 0

    @property
    def size_bytes(self) -> int:
        return self._plain_bytes + self._compressed_bytes

    def get(self, pack: int, run_id: str) -> bytes | None:
        tier = self._plain if pack in self._plain else self._compressed
        if (cached := tier.get(pack)) is None:
            return None
        tier.move_to_end(pack)
        return cached.get(run_id)

    def parts(self, pack: int) -> Parts | None:
        """But for those that have been dropped."""
        cached = self._plain.get(pack) or self._compressed.get(pack)
        return None if cached is None else cached.parts()

    def keep(self, pack: int, parts: Parts, *, is_written: bool) -> None:
        self.drop(pack)
        if parts:
            plain = self._plain[pack] = _Plain(parts, is_written)
            self._plain_bytes += plain.size
            self._make_room()

    def drop(self, pack: int) -> None:
        if (plain := self._plain.pop(pack, None)) is not None:
            self._plain_bytes -= plain.size
        elif (compressed := self._compressed.pop(pack, None)) is not None:
            self._compressed_bytes -= compressed.size

    def drop_part(self, pack: int, run_id: str) -> None:
        if (plain := self._plain.get(pack)) is not None:
            self._plain_bytes -= plain.size
            plain.remove(run_id)
            self._plain_bytes += plain.size
        elif (compressed := self._compressed.get(pack)) is not None:
            self._compressed_bytes -= compressed.size
            compressed.remove(run_id)
            self._compressed_bytes += compressed.size

    def _make_room(self) -> None:
        most_bytes = self._most_bytes()
        most_compressed = most_bytes * (1 - _PLAIN_SHARE)
        while self.size_bytes > most_bytes:
            if self._compressed_bytes > most_compressed or not self._plain:
                self.drop(next(iter(self._compressed)))
                continue
            pack, plain = self._plain.popitem(last=False)
            self._plain_bytes -= plain.size
            # One that was read for a single run is not worth that work if another has to go for it.
            is_wanted = plain.is_written or self._compressed_bytes + plain.size <= most_compressed
            if is_wanted and plain.size and most_bytes:
                compressed = self._compressed[pack] = _Compressed(plain.parts())
                self._compressed_bytes += compressed.size
