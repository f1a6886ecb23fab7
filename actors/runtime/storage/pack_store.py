"""A partition's directory in the store, and its packs.

Runs that began and ended between two checkpoints are filed many to an item, a pack, since each write costs the server
an fsync and each key costs it memory. A packed run that is touched again gets a key of its own.
"""

import asyncio
import logging
from collections.abc import Iterable

from msgspec import Struct, field

from callboard.actors.runtime.protocol.formats import Unreadable, dump
from callboard.actors.runtime.protocol.mail import key_of
from callboard.actors.runtime.protocol.records import PartitionState
from callboard.actors.runtime.storage.journal import Confirm, not_an_owner
from callboard.actors.runtime.storage.packs import Pack, pack_in, read_pack
from callboard.actors.runtime.storage.run_directory import (
    OWN_KEY,
    DirectoryPage,
    RunDirectory,
    load_directory_page,
    print_of,
)
from callboard.bus.broker import Damaged, Keyspace
from callboard.bus.store.store import Store

DIRECTORY, PACKS = "directory", "packs"
"""A list's key is one of these, a dot and the partition's number: the first in the ledger, the second in the log."""

_PACK_BYTES = 96 * 1024
_PACKS_CACHED = 4
_PAGE_COST_IN_CHANGES = 50
_FEWEST_CHANGES = 20_000
_REBUILT = 10**12
"""As if that many changes were stored, so that the next save writes a whole copy."""

_log = logging.getLogger("callboard")


class _Cached(Struct):
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pack: Pack | None = None


class PackStore:
    def __init__(self, store: Store, partition: int, confirm: Confirm = not_an_owner) -> None:
        self.confirm = confirm
        self.directory = RunDirectory()
        self._store = store
        self._pages, self._packs = f"{DIRECTORY}.{partition}", f"{PACKS}.{partition}"
        self._changes: dict[bytes, int | None] = {}
        self._changes_stored = 0
        """Since the last whole copy."""
        self._last_page = self._superseded = 0
        self._last_pack = self._packs_trimmed = 0
        self._cache: dict[int, _Cached] = {}

    async def read(self, state: PartitionState) -> None:
        needed = state.directory_position
        try:
            await self._read_pages()
            if not self.directory.is_whole(needed) if needed is not None else state.serial > 0:
                raise Unreadable("a page missing")
        except Unreadable as error:
            await self.confirm()
            if needed is None:
                _log.info("%s has %s, and is rebuilt", self._pages, error)
            else:
                self._store.report_damage(Keyspace.LEDGER, self._pages, f"it has {error}, and is rebuilt")
            await self._rebuild()
        self._last_pack = max(self.directory.pack_sizes, default=0)

    async def _read_pages(self) -> None:
        async for _, item in self._store.scan(Keyspace.LEDGER, self._pages, keeps_damaged=True):
            page = load_directory_page(item.data)
            self.directory.apply(page)
            self._changes_stored += len(page.changes) + _PAGE_COST_IN_CHANGES
            self._last_page = item.sequence

    @property
    def must_be_saved(self) -> bool:
        return self._changes_stored >= _REBUILT

    def place_of(self, run_id: str) -> int | None:
        return self.directory.get(print_of(key_of(run_id)))

    def note(self, run_id: str, place: int | None) -> None:
        self.note_key(key_of(run_id), place)

    def note_key(self, key: str, place: int | None) -> None:
        fingerprint = print_of(key)
        self.directory.set(fingerprint, place)
        self._changes[fingerprint] = place

    async def pack(self, records: Iterable[tuple[str, bytes]]) -> None:
        some, size = {}, 0
        for run_id, record in records:
            some[run_id] = record
            if (size := size + len(record)) > _PACK_BYTES:
                await self._write_pack(some)
                some, size = {}, 0
        if some:
            await self._write_pack(some)

    async def unpack(self, run_id: str, place: int) -> bytes:
        """Runs that expire together lie together, so the last few packs are kept."""
        cached = self._cache[place] = self._cache.pop(place) if place in self._cache else _Cached()
        if len(self._cache) > _PACKS_CACHED:
            del self._cache[next(iter(self._cache))]
        async with cached.lock:
            if cached.pack is None:
                cached.pack = await read_pack(self._store, self._packs, place, self.confirm)
        if run_id not in cached.pack.records:
            self._cache.pop(place, None)  # The next try reads it again, in case it has been repaired.
            raise Damaged(place, "is a pack that is missing, or damaged where the run was")
        return cached.pack.records[run_id]

    async def save(self, position: int) -> None:
        """After the runs are filed, and before the partition's state is."""
        changes, self._changes = self._changes, {}
        runs = len(self.directory)
        pages: Iterable[DirectoryPage] = [DirectoryPage(position, changes, size=runs)]
        self._changes_stored += len(changes) + _PAGE_COST_IN_CHANGES
        if not runs or self._changes_stored > max(_FEWEST_CHANGES, runs // 4):
            pages, self._changes_stored, self._superseded = self.directory.pages(position), 0, self._last_page
        for page in pages:
            self._last_page = await self._store.append(Keyspace.LEDGER, self._pages, dump(page))

    async def trim(self) -> None:
        """Once the state that no longer needs them is saved, which a deposed owner cannot do."""
        if superseded := self._superseded:
            self._superseded = 0
            await self._store.trim(Keyspace.LEDGER, self._pages, superseded + 1)
        sizes = self.directory.pack_sizes
        if (
            self._packs_trimmed not in sizes
            and (first := min(sizes, default=self._last_pack + 1)) > self._packs_trimmed
        ):
            self._packs_trimmed = first
            if first > 1:
                await self._store.trim(Keyspace.LOG, self._packs, first)

    async def _write_pack(self, records: dict[str, bytes]) -> None:
        self._last_pack = await self._store.append(Keyspace.LOG, self._packs, dump(Pack.of(records)))
        for run_id in records:
            self.note(run_id, self._last_pack)

    async def _rebuild(self) -> None:
        """Other partitions' keys get in too, where they only take room."""
        self.directory, self._changes_stored = RunDirectory(), _REBUILT
        self._last_page = await self._store.last_sequence(Keyspace.LEDGER)
        async for _, item in self._store.scan(Keyspace.LOG, self._packs, keeps_damaged=True):
            for run_id in (await pack_in(self._store, self._packs, item)).records:
                self.directory.set(print_of(key_of(run_id)), item.sequence)
        async for key, _ in self._store.scan_keyspace(Keyspace.RUNS, 0, await self._store.last_sequence(Keyspace.RUNS)):
            self.directory.set(print_of(key), OWN_KEY)
