"""Dead letters in the store, many to a page.

A letter's id names the partition that made it and its place in that journal. Each partition's letters lie in that
order in a chain of pages, each under the id of its first letter and changed only by compare-and-set. The newest page is
added to until it is full, and says which letter was filed last. So whoever repeats a checkpoint goes on where the chain
ends, and two owners that file at once make one chain.

A page that has lost all its letters stays as a stub, or a deposed owner could file them again. Stubs at the front of a
chain are deleted once the chain's floor has been raised past them: a page below the floor is void.
"""

import asyncio
import os
import time
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct, structs

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.formats import Unreadable, dump, loader
from callboard.actors.runtime.protocol.partition_records import DeadLetter
from callboard.bus.broker import Conflict, Damaged, Keyspace
from callboard.bus.store.store import Store

_PAGES = "dead-letters"
_FLOORS = "dead-letter-floors"
_PAGE_BYTES = 128 * 1024
_READS_AT_ONCE = 8
_CLAIM_SEC = 10.0
"""A claim that has stood for this long is taken to be that of an operator who is gone."""
_CLAIM_POLL_SEC = 0.02


class Place(NamedTuple):
    """A letter's id, in the form that sorts."""

    partition: int
    position: int
    number: int

    @classmethod
    def of(cls, letter_id: str) -> "Place":
        return cls(*map(int, letter_id.split("-")))

    @property
    def id(self) -> str:
        return "-".join(map(str, self))


class _Contents(Fact, frozen=True):
    last: Place
    """Of all that were ever filed in it."""
    filed_bytes: int = 0
    """Likewise, so that a page which is full stays so."""
    letters: dict[str, bytes] = {}
    claim: bytes = b""
    """Of the operator who is resending from it."""


class _Floors(Fact, frozen=True):
    first_pages: dict[int, Place] = {}


_load_contents = loader(_Contents)
_load_floors = loader(_Floors)


class Page(Struct, frozen=True):
    first: Place
    revision: int
    contents: _Contents
    is_damaged: bool = False

    @property
    def letters(self) -> Mapping[str, bytes]:
        """Encoded, by id and in order."""
        return self.contents.letters


class Chains(dict[int, list[Place]]):
    """For each partition, where its pages begin."""

    def page_of(self, place: Place) -> Place | None:
        """The only one that can hold that letter."""
        chain = self.get(place.partition, [])
        return chain[index - 1] if (index := bisect_right(chain, place)) else None


def _key(first: Place) -> str:
    return f"{_PAGES}.{first.partition}.{first.id}"


def _blank(first: Place) -> _Contents:
    return _Contents(first._replace(number=first.number - 1))


class DeadLetterStore:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._newest: dict[int, Page] = {}

    async def file(self, letters: Iterable[DeadLetter]) -> None:
        """Those that have been filed before are left out. Of each partition's letters, none may be skipped."""
        placed = sorted({Place.of(letter.id): letter for letter in letters}.items())
        for partition, some in groupby(placed, lambda pair: pair[0].partition):
            await self._extend_chain(partition, dict(some))

    async def chains(self) -> Chains:
        return (await self._list(_PAGES))[0]

    async def read(self, first: Place) -> Page:
        """One that is gone or damaged is blank."""
        revision = 0
        try:
            if (item := await self._store.read_last(Keyspace.STATE, _key(first))) is None:
                return Page(first, 0, _blank(first))
            revision = item.sequence
            return Page(first, revision, _load_contents(item.data))
        except (Damaged, Unreadable) as damage:
            self._store.report_damage(Keyspace.STATE, _key(first), damage)
            return Page(first, damage.sequence if isinstance(damage, Damaged) else revision, _blank(first), True)

    async def read_all(self, firsts: list[Place]) -> AsyncIterator[Page]:
        """It reads further ahead the more are taken."""
        start, count = 0, 1
        while some := firsts[start : start + count]:
            for page in await asyncio.gather(*map(self.read, some)):
                yield page
            start, count = start + count, min(2 * count, _READS_AT_ONCE)

    async def ends(self) -> dict[int, Place]:
        """For each partition, the last letter that was ever filed."""
        newest = await asyncio.gather(*(self.read(chain[-1]) for chain in (await self.chains()).values()))
        return {page.first.partition: page.contents.last for page in newest}

    async def claim(self, first: Place) -> Page:
        """Keep other operators off the page until `remove` is called with the claim. Claim pages in their order."""
        claim = os.urandom(8)
        return (await self._change(first, claim, lambda contents: structs.replace(contents, claim=claim)))[1]

    async def remove(
        self, first: Place, ids: Collection[str] | None, claim: bytes = b"", amended: Iterable[DeadLetter] = ()
    ) -> int:
        """Those of the page's letters, or with None all. Gives how many were still there. Call `tidy` afterwards.

        The letters in `amended` replace those of their ids, if the page has them.
        """
        new = {letter.id: letter for letter in amended}

        def without(contents: _Contents) -> _Contents:
            kept = {} if ids is None else {name: data for name, data in contents.letters.items() if name not in ids}
            kept |= {name: dump(new[name]) for name in kept.keys() & new.keys()}
            return structs.replace(contents, letters=kept, claim=b"")

        before, after = await self._change(first, claim, without)
        return len(before.letters) - len(after.letters)

    async def tidy(self) -> None:
        """Delete the stubs at the front of each chain."""
        raised: dict[int, Place] = {}
        for partition, chain in (await self.chains()).items():
            front = chain[-1]
            async for page in self.read_all(chain[:-1]):
                if page.letters:
                    front = page.first
                    break
            if front != chain[0]:
                raised[partition] = front
        while raised:
            revision, floors = await self._floors()
            floors |= {partition: max(front, floors.get(partition, front)) for partition, front in raised.items()}
            with suppress(Conflict):
                await self._store.append(Keyspace.STATE, _FLOORS, dump(_Floors(floors)), after=revision)
                break
        void = (await self._list(_PAGES))[1]
        end = await self._store.last_sequence(Keyspace.STATE) + 1 if void else 0
        for first in void:
            await self._store.trim(Keyspace.STATE, _key(first), end)

    async def _extend_chain(self, partition: int, letters: dict[Place, DeadLetter]) -> None:
        places = list(letters)
        page = self._newest.pop(partition, None) or await self._read_newest(partition)
        while (start := bisect_right(places, page.contents.last) if page else 0) < len(places):
            if page is None or page.contents.filed_bytes >= _PAGE_BYTES:
                page = Page(places[start], 0, _blank(places[start]))
            held, size, end = dict(page.letters), page.contents.filed_bytes, start
            while end < len(places) and size < _PAGE_BYTES:
                letter = letters[places[end]]
                data = held[letter.id] = dump(letter)
                size, end = size + len(data), end + 1
            written = await self._write(page, _Contents(places[end - 1], size, held, page.contents.claim))
            if written is not None and not page.revision and await self._is_void(page.first):
                await self._store.trim(Keyspace.STATE, _key(page.first), written.revision + 1)
                written = None
            page = written or await self._read_newest(partition)
        if page is not None:
            self._newest[partition] = page

    async def _read_newest(self, partition: int) -> Page | None:
        while chain := (await self._list(f"{_PAGES}.{partition}"))[0].get(partition):
            if (page := await self.read(chain[-1])).revision and not await self._is_void(page.first):
                return page
        return None

    async def _change(self, first: Place, claim: bytes, change: Callable[[_Contents], _Contents]) -> tuple[Page, Page]:
        """Gives the page before and after. It waits for another's claim to end."""
        awaited, since = b"", 0.0
        while True:
            page = await self.read(first)
            if page.contents.claim not in (b"", claim):
                if page.contents.claim != awaited:
                    awaited, since = page.contents.claim, time.monotonic()
                if time.monotonic() - since < _CLAIM_SEC:
                    await asyncio.sleep(_CLAIM_POLL_SEC)
                    continue
            contents = change(page.contents)
            if not page.revision or (contents == page.contents and not page.is_damaged):
                return page, page
            if (written := await self._write(page, contents)) is not None:
                return page, written

    async def _write(self, page: Page, contents: _Contents) -> Page | None:
        """None if it has changed since it was read."""
        try:
            revision = await self._store.append(Keyspace.STATE, _key(page.first), dump(contents), after=page.revision)
        except Conflict:
            return None
        return Page(page.first, revision, contents)

    async def _list(self, prefix: str) -> tuple[Chains, list[Place]]:
        """And the pages that are void."""
        keys, chains, void = await self._store.keys_below(Keyspace.STATE, prefix), Chains(), []
        floors = (await self._floors())[1] if keys else {}
        for first in sorted(Place.of(key.rpartition(".")[2]) for key in keys):
            if first < floors.get(first.partition, first):
                void.append(first)
            else:
                chains.setdefault(first.partition, []).append(first)
        return chains, void

    async def _is_void(self, first: Place) -> bool:
        return first < (await self._floors())[1].get(first.partition, first)

    async def _floors(self) -> tuple[int, dict[int, Place]]:
        """With their revision. Losing them to damage loses no letter."""
        try:
            item = await self._store.read_last(Keyspace.STATE, _FLOORS)
        except Damaged as damage:
            return damage.sequence, {}
        if item is None:
            return 0, {}
        try:
            return item.sequence, _load_floors(item.data).first_pages
        except Unreadable:
            return item.sequence, {}
