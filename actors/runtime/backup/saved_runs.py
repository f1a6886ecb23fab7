"""Which runs a backup holds. Its directories decide: a record that is in none is left over, or the journal has it."""

import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager, suppress

from msgspec import structs

from callboard.actors.runtime.backup.backup_file import PARTITIONS, BackupFile, load_partition
from callboard.actors.runtime.backup.saved_store import SavedStore
from callboard.actors.runtime.migration.runs import OldRuns
from callboard.actors.runtime.protocol.filing import FiledRun, load_filed_run
from callboard.actors.runtime.protocol.formats import FORMAT, Unreadable, format_of
from callboard.actors.runtime.protocol.records import decode_record
from callboard.actors.runtime.storage.copying import StoredRun, ids_of
from callboard.actors.runtime.storage.directory_store import DirectoryStore
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.packs import pack_in
from callboard.actors.runtime.storage.run_directory import RunDirectory, print_of
from callboard.actors.runtime.storage.run_log import RunLog
from callboard.actors.runtime.storage.run_writer import Stretch
from callboard.bus.broker import Keyspace


class SavedRuns:
    def __init__(self, file: BackupFile) -> None:
        saved = [item.data for _, item in file.items(PARTITIONS)]
        self.partitions = [*map(load_partition, saved)]
        self.is_old = format_of(saved[0]) < FORMAT
        self._store = SavedStore(file)

    async def count(self) -> int:
        """Finished ones and the engine's own included. Only in the current format."""
        count = 0
        for index, saved in enumerate(self.partitions):
            directory = await self._directory(index)
            count += len(directory) + sum(directory.get(print_of(run_id)) is None for run_id in saved.tails)
        return count

    @contextmanager
    def filed(self) -> Iterator[AsyncIterator[StoredRun]]:
        if self.is_old:
            states = [structs.replace(saved.state, carried=saved.tails) for saved in self.partitions]
            yield OldRuns(self._store, len(states), dict(enumerate(states))).read()
            return
        with closing(sqlite3.connect("")) as scratch:  # A temporary file.
            scratch.execute("CREATE TABLE pieces (run BLOB, page INTEGER, part BLOB, PRIMARY KEY (run, page))")
            yield self._filed(scratch)

    async def _filed(self, scratch: sqlite3.Connection) -> AsyncIterator[StoredRun]:
        for index in range(len(self.partitions)):
            directory, packs = await self._directory(index), _IndexedLog(self._store, index)
            await packs.index(scratch)
            for pack in sorted(directory.live_bytes):
                for run_id, part in (await packs.read(pack) or {}).items():
                    if (place := directory.get(fingerprint := print_of(run_id))) is not None and place.pack == pack:
                        with suppress(Unreadable):
                            record = decode_record((filed := load_filed_run(part)).record)
                            directory.set(fingerprint, None)
                            yield StoredRun(run_id, record, _log_of(RunLog(packs, run_id), place.head, filed))
            lost = dict(directory.items())
            for run_id in sorted(await ids_of(self._store, index, lost)):
                yield StoredRun(run_id, None, _log_of(RunLog(packs, run_id), lost[print_of(run_id)].head, None))

    async def _directory(self, partition: int) -> RunDirectory:
        directory_store = DirectoryStore(PackStore(self._store, partition))
        await directory_store.read(self.partitions[partition].state.directory_page or 0)
        return directory_store.directory


class _IndexedLog(PackStore):
    """Logs are read a run at a time, which would decode each page once for every run on it."""

    async def index(self, scratch: sqlite3.Connection) -> None:
        self._pieces = scratch
        async for key, item in self.store.scan(Keyspace.LOG, self.log_key):
            parts = await pack_in(self.store, Keyspace.LOG, key, item)
            rows = ((print_of(run_id), item.sequence, part) for run_id, part in parts.items())
            self._pieces.executemany("INSERT INTO pieces VALUES (?, ?, ?)", rows)

    async def part(self, pack: int, run_id: str) -> bytes | None:
        query = "SELECT part FROM pieces WHERE run = ? AND page = ?"
        row = self._pieces.execute(query, (print_of(run_id), -pack)).fetchone()
        return None if row is None else bytes(row[0])


async def _log_of(log: RunLog, head: int, filed: FiledRun | None) -> AsyncIterator[Stretch]:
    if filed is not None and filed.entries:
        yield Stretch(0, filed.entries, True)
    async for page, piece in log.forwards(head):
        is_replayed = filed is not None and page > filed.replay_after
        yield Stretch(0, [], is_replayed) if piece is None else Stretch(piece.previous, piece.entries, is_replayed)
