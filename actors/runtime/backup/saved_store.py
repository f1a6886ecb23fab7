"""A backup file, read as the store that it was taken of."""

import logging
from collections.abc import AsyncIterator

from callboard.actors.runtime.backup.backup_file import BackupFile
from callboard.bus.broker import Damaged, Item, Keyspace

_log = logging.getLogger("callboard")


class SavedStore:
    """An item that was damaged there is empty here."""

    has_old_replicas = False

    def __init__(self, file: BackupFile) -> None:
        self._file = file

    async def read_next(self, keyspace: Keyspace, key: str, after: int) -> Item | None:
        if (item := self._file.next_item(keyspace.value, key, after)) is not None and not item.data:
            raise Damaged(item.sequence, "was damaged when the backup was taken")
        return item

    async def scan(
        self, keyspace: Keyspace, prefix: str, after: int = 0, *, keeps_damaged: bool = False
    ) -> AsyncIterator[tuple[str, Item]]:
        for key, item in self._file.items_below(keyspace.value, prefix):
            if item.sequence > after and (item.data or keeps_damaged):
                yield key, item

    async def scan_keyspace(self, keyspace: Keyspace, after: int, end: int) -> AsyncIterator[tuple[str, Item]]:
        for found in self._file.items(keyspace.value, after + 1, end):
            yield found

    async def last_sequence(self, keyspace: Keyspace) -> int:
        return self._file.last_sequence(keyspace.value)

    def report_damage(self, keyspace: Keyspace, key: str, problem: object) -> None:
        _log.warning("in the backup, %s %s: %s", keyspace.value, key, problem)
