"""Which runs a backup holds. Its directories decide: a record that is in none is left over, or the journal has it."""

from collections.abc import Iterator
from contextlib import suppress

from callboard.actors.runtime.backup.backup_file import PARTITIONS, BackupFile, load_partition
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.mail import key_of, partition_of
from callboard.actors.runtime.protocol.records import load_run
from callboard.actors.runtime.storage.pack_store import DIRECTORY, PACKS
from callboard.actors.runtime.storage.packs import load_pack
from callboard.actors.runtime.storage.run_directory import OWN_KEY, RunDirectory, load_directory_page, print_of
from callboard.bus.broker import Keyspace


class SavedRuns:
    def __init__(self, file: BackupFile) -> None:
        self.partitions = [load_partition(item.data) for _, item in file.items(PARTITIONS)]
        self._file = file
        pages: list[list[bytes]] = [[] for _ in self.partitions]
        for key, item in file.items(Keyspace.LEDGER.value):
            name, _, partition = key.partition(".")
            if name == DIRECTORY:
                pages[int(partition)].append(item.data)
        self._directories = [self._directory(*stored) for stored in enumerate(pages)]

    def __len__(self) -> int:
        """Finished ones and the engine's own included."""
        unfiled = (run_id for saved in self.partitions for run_id in saved.tails if self._place_of(run_id) is None)
        return sum(map(len, self._directories)) + sum(1 for _ in unfiled)

    def has_own_key(self, key: str) -> bool:
        return "." not in key and any(directory.get(print_of(key)) == OWN_KEY for directory in self._directories)

    def packed(self) -> Iterator[tuple[str, bytes]]:
        for sequence, records in self._packs():
            yield from (run for run in records.items() if self._place_of(run[0]) == sequence)

    def _packs(self) -> Iterator[tuple[int, dict[str, bytes]]]:
        for key, item in self._file.items(Keyspace.LOG.value):
            if key.startswith(f"{PACKS}."):
                with suppress(Unreadable):
                    yield item.sequence, load_pack(item.data).records

    def _directory(self, partition: int, pages: list[bytes]) -> RunDirectory:
        directory = RunDirectory()
        with suppress(Unreadable):
            for page in pages:
                directory.apply(load_directory_page(page))
            if directory.is_whole(self.partitions[partition].state.directory_position or 0):
                return directory
        return self._rebuilt_directory(partition)

    def _rebuilt_directory(self, partition: int) -> RunDirectory:
        directory, count = RunDirectory(), len(self.partitions)
        for sequence, records in self._packs():
            for run_id in records:
                if partition_of(run_id, count) == partition:
                    directory.set(print_of(key_of(run_id)), sequence)
        for key, item in self._file.items(Keyspace.RUNS.value):
            with suppress(Unreadable):  # A damaged record may be any partition's.
                if partition_of(load_run(item.data).run, count) != partition:
                    continue
            directory.set(print_of(key), OWN_KEY)
        return directory

    def _place_of(self, run_id: str) -> int | None:
        return self._directories[partition_of(run_id, len(self._directories))].get(print_of(key_of(run_id)))
