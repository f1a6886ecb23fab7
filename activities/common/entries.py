"""Entries on the bucket that outlives runs: how they are named, written, listed and removed."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable
from hashlib import blake2b
from itertools import islice
from typing import Generic, TypeVar

from msgspec import Struct, msgpack

from callboard.bus.broker import Conflict, Item, Keyspace
from callboard.bus.store.store import Store
from callboard.bus.store.versioned import FORMAT, without_version

_REMOVED = FORMAT
_AT_ONCE = 64

_Record = TypeVar("_Record", bound=Struct)
_T = TypeVar("_T")


def word_for(text: str | bytes) -> str:
    """A hash that can be part of a key, whatever the text holds."""
    return blake2b(text.encode(errors="surrogatepass") if isinstance(text, str) else text, digest_size=20).hexdigest()


async def in_portions(calls: Iterable[Awaitable[_T]]) -> list[_T]:
    """Await them a few at a time. Give a generator, so that they are also made a few at a time."""
    results: list[_T] = []
    remaining = iter(calls)
    while portion := list(islice(remaining, _AT_ONCE)):
        results += await asyncio.gather(*portion)
    return results


class Found(Struct, Generic[_Record], frozen=True):
    key: str
    sequence: int
    record: _Record


class Entries(Generic[_Record]):
    def __init__(self, store: Store, shape: type[_Record]) -> None:
        self._store = store
        self._decode = msgpack.Decoder(shape).decode

    async def get(self, key: str) -> Found[_Record] | None:
        return self._found(key, await self._store.read_last(Keyspace.STATE, key))

    async def put(self, key: str, record: _Record, *, after: int | None = None) -> None:
        """With `after`, raises Conflict unless that is the entry's sequence."""
        await self._store.append(Keyspace.STATE, key, FORMAT + msgpack.encode(record), after=after)

    async def remove(self, key: str, sequence: int) -> bool:
        """Whether it was removed, which it is not if it has been written again since that sequence."""
        try:
            # Servers before 2.10.28 may bring back what was only purged. What comes back then is this mark.
            mark = await self._store.append(Keyspace.STATE, key, _REMOVED, after=sequence)
        except Conflict:
            return False
        await self._store.trim(Keyspace.STATE, key, mark + 1)
        return True

    async def discard(self, key: str) -> bool:
        """Whether there was an entry."""
        while found := await self.get(key):
            if await self.remove(key, found.sequence):
                return True
        return False

    async def keys(self, prefix: str) -> list[str]:
        """Without reading an entry. Some may be of entries that are being removed."""
        return await self._store.keys_below(Keyspace.STATE, prefix)

    async def below(self, prefix: str) -> AsyncIterator[Found[_Record]]:
        """Once each, in no order. An entry that exists throughout is given, however often it is overwritten."""
        seen = set()
        async for key, item in self._store.scan(Keyspace.STATE, prefix):
            seen.add(key)
            if found := self._found(key, item):
                yield found
        # A scan passes over what is overwritten before its turn.
        for key in await self.keys(prefix):
            if key not in seen and (found := await self.get(key)):
                yield found

    def _found(self, key: str, item: Item | None) -> Found[_Record] | None:
        if item is None or item.data == _REMOVED:
            return None
        return Found(key, item.sequence, self._decode(without_version(item.data, "a stored entry")))
