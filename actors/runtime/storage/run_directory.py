"""Where each of a partition's stored runs lies, in 16 bytes of memory a run. An id that is not here needs no look-up.

It is stored as a list of pages in the ledger: a copy of the whole, and then each checkpoint's changes. It is complete
up to the last checkpoint, and the journal has the rest.
"""

from array import array
from collections import Counter
from collections.abc import Iterator

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.formats import loader

OWN_KEY = 0
"""The place of a run that has a key in the bucket. Any other place is the sequence of a pack."""

_BUCKETS = 1024
_TAG_BYTES = 8
_PAGE_BYTES = 512 * 1024


class DirectoryPage(Fact, frozen=True):
    position: int
    """Of the journal. A page from before the last one read is a deposed owner's."""
    changes: dict[bytes, int | None] = {}
    buckets: dict[int, tuple[bytes, bytes]] = {}
    """Whole ones, tags and then places, that replace what was there."""
    size: int | None = None
    """How many runs the directory holds after this page, which shows if an earlier one is missing."""


load_directory_page = loader(DirectoryPage)


def print_of(key: str) -> bytes:
    """Enough of a run's key that two will not share it: 74 bits are used."""
    return bytes.fromhex(key[:20])


class RunDirectory:
    def __init__(self) -> None:
        self.position = 0
        self._stated_size: int | None = None
        self.pack_sizes: Counter[int] = Counter()
        """How many of each pack's runs are still there."""
        self._tags: dict[int, bytearray] = {}
        self._places: dict[int, array[int]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._places.values()))

    def get(self, fingerprint: bytes) -> int | None:
        bucket, index = self._find(fingerprint)
        return None if index < 0 else self._places[bucket][index]

    def set(self, fingerprint: bytes, place: int | None) -> None:
        bucket, index = self._find(fingerprint)
        if index >= 0:
            self._release(self._places[bucket].pop(index))
            del self._tags[bucket][index * _TAG_BYTES : (index + 1) * _TAG_BYTES]
        if place is not None:
            if bucket not in self._tags:
                self._tags[bucket], self._places[bucket] = bytearray(), array("Q")
            self._tags[bucket] += fingerprint[2:]
            self._places[bucket].append(place)
            if place != OWN_KEY:
                self.pack_sizes[place] += 1

    def apply(self, page: DirectoryPage) -> None:
        if page.position < self.position:
            return
        self.position, self._stated_size = page.position, page.size
        for bucket, (tags, places) in page.buckets.items():
            for place in self._places.get(bucket, ()):
                self._release(place)
            self._tags[bucket], self._places[bucket] = bytearray(tags), array("Q", places)
            self.pack_sizes.update(filter(None, self._places[bucket]))
        for change in page.changes.items():
            self.set(*change)

    def is_whole(self, position: int) -> bool:
        """Once its stored pages are applied: whether they reach that position, with none missing."""
        return self.position >= position and self._stated_size in (None, len(self))

    def pages(self, position: int) -> Iterator[DirectoryPage]:
        """A copy of the whole."""
        buckets, size = {}, 0
        for bucket, tags in list(self._tags.items()):
            buckets[bucket] = bytes(tags), self._places[bucket].tobytes()
            size += 2 * len(tags)
            if size > _PAGE_BYTES:
                yield DirectoryPage(position, {}, buckets)
                buckets, size = {}, 0
        yield DirectoryPage(position, {}, buckets, len(self))

    def _find(self, fingerprint: bytes) -> tuple[int, int]:
        bucket = (fingerprint[0] << 8 | fingerprint[1]) % _BUCKETS
        tags, tag = self._tags.get(bucket, b""), fingerprint[2:]
        offset = tags.find(tag)
        while offset > 0 and offset % _TAG_BYTES:
            offset = tags.find(tag, offset + 1)
        return bucket, offset // _TAG_BYTES

    def _release(self, place: int) -> None:
        if place != OWN_KEY:
            self.pack_sizes[place] -= 1
            if not self.pack_sizes[place]:
                del self.pack_sizes[place]
