"""Reads a partition's packs, and keeps the latest in memory. An idle run is its part of one of those."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from msgspec import Struct, field

from callboard.actors.runtime.storage.packs import PACK_BYTES, Parts, read_pack
from callboard.actors.runtime.storage.reading import Confirm, Readable, not_an_owner
from callboard.bus.broker import Keyspace

PAGES = "pages"
"""With a dot and the partition's number, the key of its log."""
SMALLEST_CACHE_BYTES = 16 * PACK_BYTES

_PART_OVERHEAD = 150
"""A part's id, the header of its bytes, and its row of the dict."""


def key_of_pack(partition: int, number: int) -> str:
    return f"{partition}.{number}"


class _Cached(Struct):
    parts: Parts
    size: int


class _Reading(Struct):
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_done: bool = False
    parts: Parts | None = None


class PackStore:
    """A pack of records goes by its number, and a page of the log by its sequence, negated."""

    def __init__(
        self,
        store: Readable,
        partition: int,
        confirm: Confirm = not_an_owner,
        most_bytes: Callable[[], int] = lambda: SMALLEST_CACHE_BYTES,
    ) -> None:
        self.store = store
        self.partition = partition
        self.confirm = confirm
        self.log_key = f"{PAGES}.{partition}"
        self.cached_bytes = 0
        self._most_bytes = most_bytes
        self._cache = OrderedDict[int, _Cached]()
        self._readings: dict[int, _Reading] = {}

    def cached(self, pack: int, run_id: str) -> bytes | None:
        if (cached := self._cache.get(pack)) is None:
            return None
        self._cache.move_to_end(pack)
        return cached.parts.get(run_id)

    async def part(self, pack: int, run_id: str) -> bytes | None:
        """None if the pack is not there, or is damaged where the run was."""
        return self.cached(pack, run_id) or (await self.read(pack) or {}).get(run_id)

    async def read(self, pack: int) -> Parts | None:
        """From the store. Those who ask at once share one read."""
        reading = self._readings.get(pack) or self._readings.setdefault(pack, _Reading())
        async with reading.lock:
            if not reading.is_done:
                if pack < 0:
                    reading.parts = await read_pack(self.store, Keyspace.LOG, self.log_key, -pack)
                else:
                    reading.parts = await read_pack(self.store, Keyspace.RUNS, key_of_pack(self.partition, pack))
                reading.is_done = True
                del self._readings[pack]
                self.keep(pack, dict(reading.parts or {}))
        return reading.parts

    def keep(self, pack: int, parts: Parts) -> None:
        self.drop(pack)
        if parts:
            size = sum(map(len, parts.values())) + _PART_OVERHEAD * len(parts)
            self._cache[pack] = _Cached(parts, size)
            self.cached_bytes += size
            most_bytes = self._most_bytes()
            while self.cached_bytes > most_bytes:
                self.drop(next(iter(self._cache)))

    def drop(self, pack: int) -> None:
        if (cached := self._cache.pop(pack, None)) is not None:
            self.cached_bytes -= cached.size

    def drop_part(self, pack: int, run_id: str) -> None:
        if (cached := self._cache.get(pack)) is not None and (part := cached.parts.pop(run_id, None)) is not None:
            cached.size -= (size := len(part) + _PART_OVERHEAD)
            self.cached_bytes -= size
            if not cached.parts:
                del self._cache[pack]
