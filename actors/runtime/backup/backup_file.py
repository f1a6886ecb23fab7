"""A backup on disk: an SQLite file of items, each with its section, key, old sequence and checksum."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

from msgspec import Struct
from zlib_ng.zlib_ng import crc32

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.formats import FORMAT, loader
from callboard.actors.runtime.protocol.partition_records import DeadLetter, PartitionState
from callboard.actors.runtime.protocol.records import LogChunk
from callboard.bus.broker import Item
from callboard.spec.errors import Refused

PARTITIONS, EVENTS, MANIFEST = "partitions", "events", "manifest"
"""Sections, besides one for each keyspace that is copied."""

_APPLICATION = 0x43414C42
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = {FORMAT};
    PRAGMA journal_mode = OFF;
    CREATE TABLE items (section TEXT, sequence INTEGER, key TEXT, stored_at_us INTEGER, checksum INTEGER, data BLOB);
    CREATE UNIQUE INDEX in_order ON items (section, sequence, key);
    CREATE INDEX by_key ON items (section, key, sequence);
"""


class Manifest(Fact, frozen=True):
    taken_at_us: int
    partitions: int
    events_stream: str | None
    events_after: int
    items: int


class SavedPartition(Struct, array_like=True):
    """A fold: the last checkpoint's state with the journal applied."""

    state: PartitionState
    tails: dict[str, LogChunk]
    dead_letters: list[DeadLetter]


class SavedEvent(Fact, frozen=True):
    subject: str
    headers: dict[str, str]
    data: bytes


load_manifest = loader(Manifest)
load_partition = loader(SavedPartition)
load_event = loader(SavedEvent)


def _checksum(key: str, data: bytes) -> int:
    return crc32(data, crc32(key.encode()))


class BackupFile:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    @classmethod
    def new(cls, database: sqlite3.Connection) -> Self:
        database.executescript(_SCHEMA)
        return cls(database)

    def add(self, section: str, key: str, item: Item, *, replaces: bool = False) -> None:
        if replaces:
            self._database.execute("DELETE FROM items WHERE section = ? AND key = ?", (section, key))
        row = section, item.sequence, key, item.stored_at_us, _checksum(key, item.data), item.data
        self._database.execute("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?)", row)

    def clear(self, section: str) -> None:
        self._database.execute("DELETE FROM items WHERE section = ?", (section,))

    def count(self, section: str | None = None) -> int:
        where, values = ("", ()) if section is None else (" WHERE section = ?", (section,))
        return int(self._database.execute(f"SELECT count(*) FROM items{where}", values).fetchone()[0])

    def items(self, section: str, first: int = 0, last: int = 2**63 - 1) -> Iterator[tuple[str, Item]]:
        """In order, from one sequence to another."""
        return self._select("section = ? AND sequence BETWEEN ? AND ? ORDER BY sequence", section, first, last)

    def items_below(self, section: str, prefix: str) -> Iterator[tuple[str, Item]]:
        """In order, of that key and of all below it. A slash is the character after the dot."""
        keys = "key >= ?2 AND key < ?2 || '/' AND (key = ?2 OR key >= ?2 || '.')"
        rows = f"SELECT sequence FROM items INDEXED BY by_key WHERE section = ?1 AND {keys}"
        return self._select(f"section = ?1 AND sequence IN ({rows}) ORDER BY sequence", section, prefix)

    def next_item(self, section: str, key: str, after: int) -> Item | None:
        row = "SELECT min(sequence) FROM items INDEXED BY by_key WHERE section = ?1 AND key = ?2 AND sequence > ?3"
        found = self._select(f"section = ?1 AND sequence = ({row})", section, key, after)
        return next((item for _, item in found), None)

    def last_sequence(self, section: str) -> int:
        return (
            self._database.execute("SELECT max(sequence) FROM items WHERE section = ?", (section,)).fetchone()[0] or 0
        )

    def _select(self, condition: str, *values: str | int) -> Iterator[tuple[str, Item]]:
        query = f"SELECT key, sequence, data, stored_at_us FROM items WHERE {condition}"
        return ((key, Item(*fields)) for key, *fields in self._database.execute(query, values))

    def check(self, path: Path) -> Manifest:
        (application,), (version,) = (
            self._database.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
        )
        if application != _APPLICATION:
            raise Refused(f"{path} is not a Callboard backup")
        if version > FORMAT:
            raise Refused(f"{path} is a backup in format {version}, which needs a newer release of Callboard")
        rows = self._database.execute("SELECT key, data, checksum FROM items")
        is_whole = self._database.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",) and all(
            isinstance(key, str) and isinstance(data, bytes) and _checksum(key, data) == checksum
            for key, data, checksum in rows
        )
        manifests = [load_manifest(item.data) for _, item in self.items(MANIFEST)] if is_whole else []
        if not manifests or manifests[0].items != self.count() - 1:
            raise Refused(f"{path} is damaged or incomplete; nothing was restored")
        return manifests[0]


@contextmanager
def writing(path: Path) -> Iterator[BackupFile]:
    """The file appears whole or not at all, and only its owner can read it."""
    if path.exists() and not (path.is_file() and path.stat().st_size == 0) and not _is_backup(path):
        raise Refused(f"{path} exists and is not a backup; choose another name")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            draft = Path(folder) / "draft"
            draft.touch(0o600)
            with closing(sqlite3.connect(draft)) as database:
                yield BackupFile.new(database)
                database.commit()
            draft.replace(path)
        folder_descriptor = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder_descriptor)
        os.close(folder_descriptor)
    except (OSError, sqlite3.Error) as error:
        raise Refused(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def reading(path: Path) -> Iterator[tuple[BackupFile, Manifest]]:
    """All of it has been checked."""
    if not path.is_file():
        raise Refused(f"{path}: no such file")
    try:
        with closing(_open_to_read(path)) as database:
            file = BackupFile(database)
            yield file, file.check(path)
    except sqlite3.Error as error:
        raise Refused(f"{path} is not a Callboard backup, or is damaged: {error}") from None


def _open_to_read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)


def _is_backup(path: Path) -> bool:
    try:
        with closing(_open_to_read(path)) as database:
            return bool(database.execute("PRAGMA application_id").fetchone() == (_APPLICATION,))
    except sqlite3.Error:
        return False
