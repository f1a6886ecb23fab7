"""One partition's filed runs, as its owner has them: the directory, the cache, and those who read, write and clean."""

from collections.abc import Callable
from functools import partial

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.partition.capture import RunWrite
from callboard.actors.runtime.protocol.partition_records import StorageState
from callboard.actors.runtime.storage.cleaner import Cleaner
from callboard.actors.runtime.storage.directory_store import DirectoryStore
from callboard.actors.runtime.storage.journal import Recovery
from callboard.actors.runtime.storage.pack_store import SMALLEST_CACHE_BYTES, PackStore
from callboard.actors.runtime.storage.run_reader import RunReader
from callboard.actors.runtime.storage.run_writer import RunWriter
from callboard.bus.store.store import Store

_CACHE_SHARE = 7 / 8
"""An encoded run takes a thirtieth of a live one's room, and comes to life at the cost of one more step."""
_UPKEEP_BYTES = 64
"""For each stored run. Rewriting the index and the timer buckets takes that much, and the process keeps it."""


class RunStore:
    def __init__(
        self,
        store: Store,
        index: int,
        recovery: Recovery,
        catalog: Catalog,
        keep_history_sec: float,
        memory_bytes: Callable[[], int],
    ) -> None:
        """Call `open` before all else."""
        journal, state = recovery.journal, recovery.fold.state
        self.state = StorageState.of(state)
        self.confirm = partial(journal.confirm_owner, state.owner)
        self._store = store
        self._memory_bytes = memory_bytes
        self._packs = packs = PackStore(store, index, self.confirm, self._room_for_the_cache)
        self._directory_store = directory_store = DirectoryStore(packs)
        self._writer = writer = RunWriter(store, packs, directory_store, state.position)
        self.reader = RunReader(packs, directory_store.directory, catalog)
        self.cleaner = Cleaner(store, packs, directory_store, writer, self.state.log_marks, keep_history_sec)

    @property
    def is_unsaved(self) -> bool:
        return self._directory_store.is_unsaved

    def room_for_live_runs(self) -> int:
        return max(self._room_beside_the_directory() - self._packs.cache.size_bytes, 0)

    async def open(self) -> None:
        await self._directory_store.read(self.state.directory_page or 0, self._store)

    async def file(self, writes: list[RunWrite], now_us: int) -> None:
        await self._writer.file(writes, self.cleaner.expired_through(now_us))
        self.cleaner.note_filed(now_us)

    async def save_directory(self) -> None:
        self.state.directory_page = await self._directory_store.save(self._store)

    async def trim(self) -> None:
        """Once the partition's state is saved."""
        await self._directory_store.trim(self._store)
        await self.cleaner.remove_emptied()

    def _room_beside_the_directory(self) -> int:
        directory = self._directory_store.directory
        return self._memory_bytes() - directory.size_bytes - _UPKEEP_BYTES * len(directory)

    def _room_for_the_cache(self) -> int:
        return max(int(self._room_beside_the_directory() * _CACHE_SHARE), SMALLEST_CACHE_BYTES)
