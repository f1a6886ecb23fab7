"""A partition's directory in the ledger: a copy of the whole, and then each checkpoint's changes.

Each page names the one before it, and the partition's saved state names the last. So the directory is exactly as of
that checkpoint, the journal has the rest, and whatever a deposed owner has written since is never looked at.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.filing import Place
from callboard.actors.runtime.protocol.formats import Unreadable, dump, loader
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.rebuilding import rebuild
from callboard.actors.runtime.storage.run_directory import Bucket, RunDirectory
from callboard.bus.broker import Damaged, Item, Keyspace
from callboard.bus.store.store import Store

PLACES = "places"
"""With a dot and the partition's number, the key of its pages."""

_PAGE_BYTES = 512 * 1024
_PAGE_COST_IN_CHANGES = 50
_FEWEST_CHANGES = 20_000
_MARK = dump([])
"""It cannot be taken for a page."""


class _Page(Fact, frozen=True):
    previous: int
    """The sequence of the page before it. 0 for the first of a copy."""
    changes: dict[bytes, Place | None] = {}
    buckets: dict[int, Bucket] = {}


_load_page = loader(_Page)


class DirectoryStore:
    def __init__(self, pack_store: PackStore) -> None:
        self.directory = RunDirectory()
        self.is_unsaved = False
        self._pack_store = pack_store
        self._key = f"{PLACES}.{pack_store.partition}"
        self._changes: dict[bytes, Place | None] = {}
        self._changes_stored: int | None = None
        """Since the last whole copy. None if the next save has to be one."""
        self._last_page = self._copy_begins = 0

    async def read(self, last_page: int, owners_store: Store | None = None) -> None:
        """An owner gives its store, to make sure of a page that seems to be missing."""
        store = self._pack_store.store
        stored: dict[int, _Page] = {}
        if last_page:
            async for _, item in store.scan(Keyspace.LEDGER, self._key):
                with suppress(Unreadable):
                    stored[item.sequence] = _load_page(item.data)
        pages, sequence = [], last_page
        while sequence and (page := stored.pop(sequence, None) or await self._page_at(sequence, owners_store)):
            pages.append(page)
            sequence = page.previous
        if sequence:
            await self._pack_store.confirm()
            store.report_damage(Keyspace.LEDGER, self._key, f"page {sequence} is missing or damaged, so it is rebuilt")
            await rebuild(self.directory, self._pack_store)
            self.is_unsaved = True
            return
        self._last_page, self._changes_stored = last_page, 0
        for page in reversed(pages):
            for bucket in page.buckets.items():
                self.directory.fill(*bucket)
            for change in page.changes.items():
                self.directory.set(*change)
            self._changes_stored += len(page.changes) + _PAGE_COST_IN_CHANGES

    async def _page_at(self, sequence: int, owners_store: Store | None) -> _Page | None:
        """None if it is lost. An owner has to be sure of that, since a rebuild from a stale server would lose runs."""
        item: Item | int | None
        with suppress(Damaged, Unreadable):
            if owners_store is None:
                item = await self._pack_store.store.read_next(Keyspace.LEDGER, self._key, sequence - 1)
            else:
                item = await owners_store.read_next_or_mark(Keyspace.LEDGER, self._key, sequence - 1, _MARK)
            if isinstance(item, Item) and item.sequence == sequence:
                return _load_page(item.data)
        return None

    def note(self, fingerprint: bytes, place: Place | None) -> None:
        self.directory.set(fingerprint, place)
        if self._changes_stored is not None:
            self._changes[fingerprint] = place
        self.is_unsaved = True

    async def save(self, store: Store) -> int:
        """Gives the last page, for the partition's state. Nothing may be noted meanwhile."""
        if not self.is_unsaved:
            return self._last_page
        changes, self._changes, self.is_unsaved = self._changes, {}, False
        runs, stored = len(self.directory), self._changes_stored
        if runs and stored is not None and stored + len(changes) <= max(_FEWEST_CHANGES, runs // 2):
            self._changes_stored = stored + len(changes) + _PAGE_COST_IN_CHANGES
            await self._append(store, _Page(self._last_page, changes))
            return self._last_page
        self._last_page = self._copy_begins = self._changes_stored = 0
        for buckets in _in_pages(self.directory.buckets()):
            await self._append(store, _Page(self._last_page, {}, buckets))
            self._copy_begins = self._copy_begins or self._last_page
        return self._last_page

    async def trim(self, store: Store) -> None:
        """Once the state that names the last page is saved, which a deposed owner cannot do."""
        if copy_begins := self._copy_begins:
            self._copy_begins = 0
            await store.trim(Keyspace.LEDGER, self._key, copy_begins)

    async def _append(self, store: Store, page: _Page) -> None:
        self._last_page = await store.append(Keyspace.LEDGER, self._key, dump(page))


def _in_pages(buckets: Iterable[tuple[int, Bucket]]) -> Iterator[dict[int, Bucket]]:
    some, size = {}, 0
    for number, bucket in buckets:
        some[number] = bucket
        if (size := size + sum(map(len, bucket))) > _PAGE_BYTES:
            yield some
            some, size = {}, 0
    yield some
