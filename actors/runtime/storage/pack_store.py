"""Reads a partition's packs, from memory where it can."""

import asyncio
from collections.abc import Callable

from msgspec import Struct, field

from callboard.actors.runtime.storage.pack_cache import PackCache
from callboard.actors.runtime.storage.packs import PACK_BYTES, Parts, read_pack
from callboard.actors.runtime.storage.reading import Confirm, Readable, not_an_owner
from callboard.bus.broker import Keyspace

PAGES = "pages"
"""With a dot and the partition's number, the key of its log."""
SMALLEST_CACHE_BYTES = 16 * PACK_BYTES


def key_of_pack(partition: int, number: int) -> str:
    return f"{partition}.{number}"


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
        self.cache = PackCache(most_bytes)
        self._readings: dict[int, _Reading] = {}

    async def part(self, pack: int, run_id: str) -> bytes | None:
        """None if the pack is not there, or is damaged where the run was."""
        return self.cache.get(pack, run_id) or (await self.read(pack) or {}).get(run_id)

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
                self.cache.keep(pack, dict(reading.parts or {}), is_written=False)
        return reading.parts
