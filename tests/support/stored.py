"""Looks at the runs that a store in memory has filed, and tampers with them."""

from msgspec import structs

from callboard.actors.runtime.protocol.filing import load_filed_run
from callboard.actors.runtime.protocol.formats import dump, encoded
from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.protocol.records import decode_record
from callboard.actors.runtime.storage.directory_store import DirectoryStore
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.pack_store import PackStore, key_of_pack
from callboard.actors.runtime.storage.packs import dump_pack
from callboard.actors.runtime.storage.run_directory import print_of
from callboard.actors.runtime.storage.run_log import RunLog
from callboard.bus.broker import Keyspace
from callboard.bus.store.frames import frame

LARGE = "x" * 20_000
"""A run that holds this is not snapshotted after each few steps, so it is rebuilt from its log."""


async def directory_of(store, partition):
    _, fold = await Journal.read(store, partition)
    packs = PackStore(store, partition)
    await (directory_store := DirectoryStore(packs)).read(fold.state.directory_page or 0)
    return directory_store.directory, packs


class Filed:
    """One run, as of its partition's last checkpoint."""

    @classmethod
    async def of(cls, rig, run_id):
        self = cls()
        self._rig, self._id = rig, run_id
        directory, self._packs = await directory_of(rig.store, partition_of(run_id, rig.partitions))
        self.place = directory.get(print_of(run_id))
        self.part = self.place and await self._packs.part(self.place.pack, run_id)
        return self

    @property
    def record(self):
        return decode_record(load_filed_run(self.part).record)

    async def pieces(self):
        return [piece async for _, piece in RunLog(self._packs, self._id).forwards(self.place.head) if piece]

    async def last_piece(self):
        return await self._packs.part(-self.place.head, self._id)

    async def replace_part(self, part):
        """Under a right checksum."""
        key = key_of_pack(self._packs.partition, self.place.pack)
        await self._replace(self._rig.broker._keyspaces[Keyspace.RUNS].items[key], 0, self.place.pack, part)

    async def replace_record(self, record):
        await self.replace_part(dump(structs.replace(load_filed_run(self.part), record=encoded(record))))

    async def replace_last_piece(self, part):
        pages = self._rig.broker._keyspaces[Keyspace.LOG].items[self._packs.log_key]
        await self._replace(pages, [page.sequence for page in pages].index(self.place.head), -self.place.head, part)

    async def _replace(self, items, index, pack, part):
        parts = await self._packs.read(pack) | {self._id: part}
        items[index] = structs.replace(items[index], data=frame(dump_pack(parts)))
