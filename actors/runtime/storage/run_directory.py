"""Where each of a partition's stored runs lies, in 32 bytes of memory a run. An id not here needs no look-up."""

from array import array
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b

from callboard.actors.runtime.protocol.filing import Place
from callboard.actors.runtime.storage.packs import PACK_BYTES

Bucket = tuple[bytes, bytes]
"""Its tags and its places."""

_BUCKETS = 1024
_HIGH_BYTES = [bytes([byte % (_BUCKETS >> 8)]) for byte in range(256)]
_TAG_BYTES = 8
_WORDS = 3
"""Of a place: its pack, its head with its size, and its floor."""
_SIZE_BITS = 16
_LARGEST_SIZE = (1 << _SIZE_BITS) - 1
_NO_FLOOR = (1 << 64) - 1
_SPARSE_BYTES = PACK_BYTES // 3


@lru_cache(maxsize=16 * 1024)  # A run is looked up several times between its mail and its filing.
def print_of(run_id: str) -> bytes:
    """Enough of a hash that two runs will not share it: a bucket's number and a tag, 74 bits in all."""
    digest = blake2b(run_id.encode(), digest_size=16).digest()
    return _HIGH_BYTES[digest[0]] + digest[1 : 2 + _TAG_BYTES]


class RunDirectory:
    def __init__(self) -> None:
        self.live_bytes: dict[int, int] = {}
        """For each pack that is in use, the size of its current records."""
        self.emptied: list[int] = []
        """Packs that have gone out of use."""
        self._count = 0
        self._tags = [bytearray() for _ in range(_BUCKETS)]
        self._places = [array("Q") for _ in range(_BUCKETS)]

    def __len__(self) -> int:
        return self._count

    @property
    def size_bytes(self) -> int:
        return self._count * (_TAG_BYTES + 8 * _WORDS)

    def get(self, fingerprint: bytes) -> Place | None:
        bucket, at = self._find(fingerprint)
        return None if at < 0 else _place_at(self._places[bucket], at)

    def set(self, fingerprint: bytes, place: Place | None) -> None:
        bucket, at = self._find(fingerprint)
        words, live_bytes = self._places[bucket], self.live_bytes
        if place is not None:
            size = place.size if place.size < _LARGEST_SIZE else _LARGEST_SIZE
            live_bytes[place.pack] = live_bytes.get(place.pack, 0) + size
        if at >= 0:
            live_bytes[pack := words[at]] -= words[at + 1] & _LARGEST_SIZE
            if not live_bytes[pack]:
                del live_bytes[pack]
                self.emptied.append(pack)
        if place is not None:
            if at < 0:
                at, self._count = len(words), self._count + 1
                self._tags[bucket] += fingerprint[2:]
                words.extend((0,) * _WORDS)
            words[at], words[at + 1], words[at + 2] = (
                place.pack,
                place.head << _SIZE_BITS | size,
                place.floor or _NO_FLOOR,
            )
        elif at >= 0:
            start, self._count = at // _WORDS * _TAG_BYTES, self._count - 1
            del words[at : at + _WORDS], self._tags[bucket][start : start + _TAG_BYTES]

    def sparse_packs(self) -> list[int]:
        """Those that are small, or mostly outdated."""
        return [pack for pack, size in self.live_bytes.items() if size < _SPARSE_BYTES]

    def lowest_floor(self) -> int | None:
        lowest = min((min(words[2::_WORDS]) for words in self._places if words), default=_NO_FLOOR)
        return None if lowest == _NO_FLOOR else lowest

    def items(self, *, floor_below: int | None = None) -> Iterator[tuple[bytes, Place]]:
        """Each run's fingerprint and place. Do not change the directory meanwhile."""
        for bucket, (tags, words) in enumerate(zip(self._tags, self._places, strict=True)):
            for index, floor in enumerate(words[2::_WORDS]):
                if floor_below is None or floor < floor_below:
                    tag = tags[index * _TAG_BYTES : (index + 1) * _TAG_BYTES]
                    yield bucket.to_bytes(2) + tag, _place_at(words, index * _WORDS)

    def buckets(self) -> Iterator[tuple[int, Bucket]]:
        for bucket, tags in enumerate(self._tags):
            if tags:
                yield bucket, (bytes(tags), self._places[bucket].tobytes())

    def fill(self, bucket: int, content: Bucket) -> None:
        """One that is empty."""
        tags, words, live_bytes = bytearray(content[0]), array("Q", content[1]), self.live_bytes
        self._tags[bucket], self._places[bucket] = tags, words
        self._count += len(tags) // _TAG_BYTES
        for pack, head in zip(words[::_WORDS], words[1::_WORDS], strict=True):
            live_bytes[pack] = live_bytes.get(pack, 0) + (head & _LARGEST_SIZE)

    def _find(self, fingerprint: bytes) -> tuple[int, int]:
        """Its bucket, and the first word of its place there, which is negative if it has none."""
        bucket = fingerprint[0] << 8 | fingerprint[1]
        tags, tag = self._tags[bucket], fingerprint[2:]
        offset = tags.find(tag)
        while offset > 0 and offset % _TAG_BYTES:
            offset = tags.find(tag, offset + 1)
        return bucket, offset // _TAG_BYTES * _WORDS


def _place_at(words: "array[int]", at: int) -> Place:
    head, floor = words[at + 1], words[at + 2]
    return Place(words[at], head & _LARGEST_SIZE, head >> _SIZE_BITS, 0 if floor == _NO_FLOOR else floor)
