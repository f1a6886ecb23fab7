"""Which runs a backup holds. Its directories decide: a record that is in none is left over, or the journal has it."""

from collections.abc import Iterator
from contextlib import suppress

from callboard.actors.runtime.backup.backup_file import PARTITIONS, BackupFile, load_partition
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.mail import key_of, partition_of
from callboard.actors.runtime.storage.pack_store import DIRECTORY, PACKS, load_pack
from callboard.actors.runtime.storage.run_directory import OWN_KEY, RunDirectory, load_directory_page, print_of
from callboard.bus.broker import Keyspace
from callboard.spec.errors import Refused

_DAMAGED = "the store's directory of runs is damaged; a node mends it when it starts"


class SavedRuns:
    def __init__(self, file: BackupFile) -> None:
        self.partitions = [load_partition(item.data) for _, item in file.items(PARTITIONS)]
        self._file = file
        self._directories = [RunDirectory() for _ in self.partitions]
        for key, item in file.items(Keyspace.LEDGER.value):
            name, _, partition = key.partition(".")
            if name == DIRECTORY:
                try:
                    self._directories[int(partition)].apply(load_directory_page(item.data))
                except Unreadable:
                    raise Refused(_DAMAGED) from None
        for saved, directory in zip(self.partitions, self._directories, strict=True):
            if directory.position < (saved.state.directory_position or 0):
                raise Refused(_DAMAGED)

    def __len__(self) -> int:
        """Finished ones and the engine's own included."""
        unfiled = (run_id for saved in self.partitions for run_id in saved.tails if self._place_of(run_id) is None)
        return sum(map(len, self._directories)) + sum(1 for _ in unfiled)

    def has_own_key(self, key: str) -> bool:
        return "." not in key and any(directory.get(print_of(key)) == OWN_KEY for directory in self._directories)

    def packed(self) -> Iterator[tuple[str, bytes]]:
        for key, item in self._file.items(Keyspace.LOG.value):
            if key.startswith(f"{PACKS}."):
                with suppress(Unreadable):
                    records = load_pack(item.data).records
                    yield from (run for run in records.items() if self._place_of(run[0]) == item.sequence)

    def _place_of(self, run_id: str) -> int | None:
        return self._directories[partition_of(run_id, len(self._directories))].get(print_of(key_of(run_id)))
