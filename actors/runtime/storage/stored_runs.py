"""Reads runs as a new owner would load them, without a node, and changes nothing."""

from contextlib import suppress

from msgspec import Struct

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.protocol.filing import Whereabouts
from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.protocol.records import LogChunk
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.storage.directory_store import DirectoryStore
from callboard.actors.runtime.storage.journal import Deposed, Journal
from callboard.actors.runtime.storage.log_reader import LogReader
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.reading import not_an_owner
from callboard.actors.runtime.storage.run_reader import RunReader
from callboard.actors.runtime.storage.store_format import read_store_format
from callboard.bus.store.store import Store

_TRIES = 5


class _View(Struct):
    """A partition as it once stood."""

    pack_store: PackStore
    reader: RunReader
    tails: dict[str, LogChunk]


class StoredRuns:
    """Each partition is read once, and again only if its owner has since removed something that was wanted."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store = store
        self._catalog = catalog
        self._partitions = 0
        self._views: dict[int, _View] = {}

    async def load(self, run_id: str) -> Slot:
        """Discard it after use."""
        self._partitions = self._partitions or (await read_store_format(self._store)).partitions
        partition = partition_of(run_id, self._partitions)
        for _ in range(_TRIES):
            with suppress(Deposed):
                return await self._load(run_id, partition, may_be_stale=True)
            self._views.pop(partition, None)
        return await self._load(run_id, partition, may_be_stale=False)

    async def load_with_log(self, run_id: str) -> tuple[Slot, LogReader]:
        slot = await self.load(run_id)
        view = self._views[partition_of(run_id, self._partitions)]
        tail = view.tails.get(run_id)
        log = LogReader(
            view.pack_store, run_id, Whereabouts(view.reader.place_of(run_id), tail.entries if tail else [])
        )
        await log.open()
        return slot, log

    async def _load(self, run_id: str, partition: int, *, may_be_stale: bool) -> Slot:
        if (view := self._views.get(partition)) is None:
            journal, fold = await Journal.read(self._store, partition)
            pack_store = PackStore(
                self._store, partition, journal.confirm_checkpoints if may_be_stale else not_an_owner
            )
            await (directory_store := DirectoryStore(pack_store)).read(fold.state.directory_page or 0)
            await self._catalog.refresh()
            reader = RunReader(pack_store, directory_store.directory, self._catalog)
            view = self._views[partition] = _View(pack_store, reader, fold.tails)
        return await view.reader.load(run_id, view.tails.get(run_id))
