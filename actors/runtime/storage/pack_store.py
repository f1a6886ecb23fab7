"""Reads a partition's packs, from memory where it can."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from msgspec import Struct, field

from callboard.actors.runtime.protocol.filing import FiledRun, load_filed_run
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.storage.pack_cache import PackCache
from callboard.actors.runtime.storage.packs import PACK_BYTES, Parts, read_pack
from callboard.actors.runtime.storage.reading import Confirm, Readable, not_an_owner
from callboard.bus.broker import Keyspace

PAGES = "pages"
"""With a dot and the partition's number, the key of its log."""
SMALLEST_CACHE_BYTES = 16 * PACK_BYTES

_SMALL_RECORD_BYTES = 1024
_MOST_OPENED = 3000
"""More than wait to be filed at a time."""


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
        self._opened = OrderedDict[str, tuple[int, FiledRun]]()
        self._readings: dict[int, _Reading] = {}

    def record_in_memory(self, pack: int, run_id: str) -> FiledRun | None:
        if (known := self._opened.get(run_id)) is not None and known[0] == pack:
            return known[1]
        if (part := self.cache.get(pack, run_id)) is None:
            return None
        try:
            return self.opened(pack, run_id, part)
        except Unreadable:
            return None

    def opened(self, pack: int, run_id: str, part: bytes) -> FiledRun:
        """A small record is kept at hand, since filing its run needs it again, and its pack may be gone by then."""
        filed = load_filed_run(part)
        if len(part) <= _SMALL_RECORD_BYTES:
            self._opened[run_id] = pack, filed
            if len(self._opened) > _MOST_OPENED:
                self._opened.popitem(last=False)
        return filed

    def outdate(self, pack: int, run_id: str) -> None:
        self._opened.pop(run_id, None)
        self.cache.drop_part(pack, run_id)

    def forget(self, pack: int) -> None:
        self._opened.clear()
        self.cache.drop(pack)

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
