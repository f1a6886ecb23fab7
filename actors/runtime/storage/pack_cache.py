"""The packs that a partition has in memory. An idle run is its part of one of those.

All but the latest are compressed. That is done part by part, so that one run can be had without the others. A small
part has little to gain by itself, but runs of one workflow are much alike, so each is compressed against the first. LZ4
does that in a tenth of the time that zlib needs to get ready.
"""

from collections import OrderedDict
from collections.abc import Callable

import lz4.block

from callboard.actors.runtime.storage.packs import Parts, run_of

_SAMPLE_BYTES = 4096
_TAG_BYTES, _LENGTH_BYTES = 8, 4
_HEAD_BYTES = _TAG_BYTES + _LENGTH_BYTES
_PLAIN_SHARE, _LARGEST_PLAIN_SHARE = 1 / 16, 1 / 8
"""Of the room. A pack that has just been read is often about to be used up. But plain packs that had filled the room
would leave holes in the heap as they gave way, which the process would keep."""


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
    """Its parts lie in one string, each behind a tag and its length.

    As objects of their own they would take a third more, and could not reuse the memory that plain packs have freed.
    """

    __slots__ = ("_data", "_sample")

    def __init__(self, parts: Parts) -> None:
        self._sample = sample = next(iter(parts.values()))[:_SAMPLE_BYTES]
        small = [(run_id, lz4.block.compress(part, dict=sample)) for run_id, part in parts.items()]
        self._data = b"".join([_tag_of(run_id) + len(part).to_bytes(_LENGTH_BYTES) + part for run_id, part in small])

    @property
    def size(self) -> int:
        return len(self._sample) + len(self._data)

    def get(self, run_id: str) -> bytes | None:
        return None if (start := self._data.find(_tag_of(run_id))) < 0 else self._part_at(start)

    def parts(self) -> Parts:
        parts, start = {}, 0
        while start < len(self._data):
            part, start = self._part_at(start), self._end_of(start)
            parts[run_of(part)] = part
        return parts

    def remove(self, run_id: str) -> None:
        if (start := self._data.find(_tag_of(run_id))) >= 0:
            self._data = self._data[:start] + self._data[self._end_of(start) :]

    def _end_of(self, start: int) -> int:
        return start + _HEAD_BYTES + int.from_bytes(self._data[start + _TAG_BYTES : start + _HEAD_BYTES])

    def _part_at(self, start: int) -> bytes:
        part: bytes = lz4.block.decompress(self._data[start + _HEAD_BYTES : self._end_of(start)], dict=self._sample)
        return part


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
        while self.size_bytes > most_bytes or self._plain_bytes > most_bytes * _LARGEST_PLAIN_SHARE:
            if self._compressed_bytes > most_compressed:
                self.drop(next(iter(self._compressed)))
                continue
            pack, plain = self._plain.popitem(last=False)
            self._plain_bytes -= plain.size
            # One that was read for a single run is not worth that work if another has to go for it.
            is_wanted = plain.is_written or self._compressed_bytes + plain.size <= most_compressed
            if is_wanted and plain.size and most_bytes:
                compressed = self._compressed[pack] = _Compressed(plain.parts())
                self._compressed_bytes += compressed.size
