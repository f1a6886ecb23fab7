"""Files whole runs that were stored elsewhere: in a backup, or in an earlier format."""

from collections.abc import AsyncIterator, Collection

from msgspec import Struct

from callboard.actors.runtime.protocol.filing import RIDING_BYTES
from callboard.actors.runtime.protocol.formats import Unreadable, encoded
from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.protocol.partition_records import StorageState
from callboard.actors.runtime.protocol.records import RunRecord, serial_of
from callboard.actors.runtime.storage.directory_store import DirectoryStore
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.reading import Readable
from callboard.actors.runtime.storage.run_directory import print_of
from callboard.actors.runtime.storage.run_index import ENDED, LIVE, PACKED, index_pages
from callboard.actors.runtime.storage.run_writer import Filing, RunWriter, Stretch, several_at_once
from callboard.bus.store.store import Store

_RUNS_PER_READING = 128
_READS_AT_ONCE = 16
_BYTES_PER_WRITING = 1024 * 1024


class StoredRun(Struct):
    run: str
    record: RunRecord | None
    """None if it is lost. The run is parked there, and will be here."""
    log: AsyncIterator[Stretch]
    """It may repeat entries. A stretch that may have to be replayed says so."""


class _Target:
    def __init__(self, store: Store, partition: int, position: int) -> None:
        pack_store = PackStore(store, partition, most_bytes=lambda: 0)
        self.directory_store = DirectoryStore(pack_store)
        self.writer = RunWriter(store, pack_store, self.directory_store, position)
        self.filings: list[Filing] = []
        self.size = 0

    async def write(self) -> None:
        filings, self.filings, self.size = self.filings, [], 0
        await self.writer.write(filings)


class RunCopier:
    def __init__(self, store: Store, partitions: int, positions: dict[int, int]) -> None:
        """`positions` has the journal's for each partition that is to be filled. Those have no owner meanwhile."""
        self.count = 0
        self._store = store
        self._partitions = partitions
        self._targets = {index: _Target(store, index, position) for index, position in positions.items()}

    async def copy(self, runs: AsyncIterator[StoredRun]) -> None:
        some: list[StoredRun] = []
        async for run in runs:
            some.append(run)
            if len(some) == _RUNS_PER_READING:
                await self._add(some)
                some = []
        await self._add(some)

    async def finish(self, partition: int, storage: StorageState, now_us: int) -> None:
        """The runs count once a state with that storage is saved. Their history is as old as the copy."""
        target = self._targets[partition]
        await target.write()
        storage.directory_page = await target.directory_store.save(self._store)
        storage.log_marks = [(now_us, target.writer.last_page)] if target.writer.last_page else []

    async def _add(self, runs: list[StoredRun]) -> None:
        await several_at_once(map(self._add_one, runs), _READS_AT_ONCE)
        self.count += len(runs)
        for target in self._targets.values():
            if target.size >= _BYTES_PER_WRITING:
                await target.write()

    async def _add_one(self, run: StoredRun) -> None:
        target, record = self._targets[partition_of(run.run, self._partitions)], run.record
        filing = Filing(run.run, print_of(run.run), None, None if record is None else encoded(record))
        await target.writer.copy_log(filing, _without_repeats(run.log, 0 if record is None else record.serial))
        if record is not None:
            filing.has_ended = record.outcome is not None and not (filing.floor or filing.is_replayed)
            filing.rides = not (filing.log.links or filing.previous) and filing.size <= RIDING_BYTES
        target.filings.append(filing)
        target.size += filing.size


async def _without_repeats(log: AsyncIterator[Stretch], snapshot_serial: int) -> AsyncIterator[Stretch]:
    """What is lost is marked only where the run cannot be rebuilt without it."""
    last = 0
    async for stretch in log:
        try:
            later = [(serial, entry) for entry in stretch.entries if (serial := serial_of(entry)) > last]
        except Unreadable:
            stretch, later = Stretch(0, [], stretch.is_replayed), []
        if later:
            last = later[-1][0]
            yield Stretch(stretch.previous, [entry for _, entry in later], last > snapshot_serial)
        elif stretch.is_replayed and not stretch.entries:
            yield stretch


async def ids_of(store: Readable, partition: int, fingerprints: Collection[bytes]) -> set[str]:
    """Of runs whose records are lost. The index still knows them."""
    found: set[str] = set()
    for name in (LIVE, ENDED, PACKED) if fingerprints else ():
        async for _, _, page in index_pages(store, f"{name}.{partition}"):
            found.update(row.id for row in page.rows if print_of(row.id) in fingerprints)
    return found
