"""A broker in this process's memory that behaves as JetStream does.

Appends and reads give the event loop a turn first, as a round trip would, so that a busy caller starves nobody.
"""

import asyncio
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from operator import attrgetter, itemgetter
from typing import TypeVar

from callboard.bus.broker import Conflict, Feed, Item, Keyspace, Subscription, checked_key
from callboard.bus.window import Window

_Reader = TypeVar("_Reader")
_sequence_of = attrgetter("sequence")


def _wall_clock_us() -> int:
    return time.time_ns() // 1000


def _keys_above(key: str) -> Iterator[str]:
    while key := key.rpartition(".")[0]:
        yield key


class _Branch:
    """The sequences and keys of the items below one key, in order. Removed ones stay until they are the majority."""

    def __init__(self) -> None:
        self.entries: list[tuple[int, str]] = []
        self.removed = 0


class _Keyspace:
    def __init__(self) -> None:
        self.last_sequence = 0
        self.last_of_key: dict[str, int] = {}
        """Of a split keyspace."""
        self.items: dict[str, list[Item]] = {}
        self.feeds: dict[str, list[_Feed]] = {}
        self._branches: dict[str, _Branch] = {}

    def add(self, key: str, item: Item) -> None:
        self.items.setdefault(key, []).append(item)
        for above in _keys_above(key):
            if above not in self._branches:
                self._branches[above] = _Branch()
            self._branches[above].entries.append((item.sequence, key))

    def trim(self, key: str, before: int) -> None:
        items = self.items.get(key, [])
        if not (count := bisect_left(items, before, key=_sequence_of)):
            return
        del items[:count]
        if not items:
            del self.items[key]
        for above in _keys_above(key):
            branch = self._branches[above]
            branch.removed += count
            if 2 * branch.removed > len(branch.entries):
                branch.entries = [entry for entry in branch.entries if self._item_at(*entry)]
                branch.removed = 0
                if not branch.entries:
                    del self._branches[above]

    def items_of(self, key: str, after: int) -> Iterator[tuple[str, Item]]:
        while item := self.next_item(key, after):
            after = item.sequence
            yield key, item

    def items_below(self, above: str, after: int) -> Iterator[tuple[str, Item]]:
        entries = self._branches[above].entries if above in self._branches else []
        if not above:  # Only a backup asks for all, so no branch is kept for that.
            entries = sorted((item.sequence, key) for key, items in self.items.items() for item in items)
        for index in range(bisect_right(entries, after, key=itemgetter(0)), len(entries)):
            sequence, key = entries[index]
            if item := self._item_at(sequence, key):
                yield key, item

    def next_item(self, key: str, after: int) -> Item | None:
        items = self.items.get(key, ())
        index = bisect_right(items, after, key=_sequence_of)
        return items[index] if index < len(items) else None

    def _item_at(self, sequence: int, key: str) -> Item | None:
        item = self.next_item(key, sequence - 1)
        return item if item and item.sequence == sequence else None


class _Feed:
    def __init__(self, keyspace: _Keyspace, key: str, after: int, receive: Callable[[Item], None]) -> None:
        self._keyspace = keyspace
        self._key = key
        self._cursor = after
        self._receive = receive
        self._window = Window()
        self._loop = asyncio.get_running_loop()
        self._scheduled = False
        self._stopped = False
        keyspace.feeds.setdefault(key, []).append(self)
        self.wake()

    def wake(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._deliver)

    def _deliver(self) -> None:
        self._scheduled = False
        while not (self._stopped or self._window.is_full) and (
            item := self._keyspace.next_item(self._key, self._cursor)
        ):
            self._cursor = item.sequence
            self._window.hold(item.sequence, len(item.data))
            self._receive(item)

    def consumed(self, item: Item) -> None:
        if self._window.is_full:
            self.wake()
        self._window.release_through(item.sequence)

    async def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            _remove(self._keyspace.feeds, self._key, self)


class _Listener:
    def __init__(self, listeners: "dict[str, list[_Listener]]", address: str, receive: Callable[[bytes], None]) -> None:
        self._listeners = listeners
        self._address = address
        self._receive = receive
        self._stopped = False
        listeners.setdefault(address, []).append(self)

    def deliver(self, data: bytes) -> None:
        if not self._stopped:
            self._receive(data)

    async def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            _remove(self._listeners, self._address, self)


def _remove(readers: dict[str, list[_Reader]], key: str, reader: _Reader) -> None:
    readers[key].remove(reader)
    if not readers[key]:
        del readers[key]


class MemoryBroker:
    """Plays the server as well as the connection: it outlives `close`, and any number of stores may share it."""

    outside = None
    space = None
    trim_delay_sec = 0.0

    def __init__(self, max_item_bytes: int = 1024 * 1024, clock_us: Callable[[], int] = _wall_clock_us) -> None:
        self.max_item_bytes = max_item_bytes
        self._clock_us = clock_us
        self._keyspaces = {keyspace: _Keyspace() for keyspace in Keyspace}
        self._objects: dict[str, bytes] = {}
        self._listeners: dict[str, list[_Listener]] = {}

    async def provision_partitions(self, count: int) -> None:
        """A key's list comes with its first item."""

    async def append(self, keyspace: Keyspace, key: str, data: bytes, after: int | None) -> int:
        self._check_size(data)
        await asyncio.sleep(0)
        stored = self._keyspaces[keyspace]
        items = stored.items.get(checked_key(key))
        if after is not None and after != (items[-1].sequence if items else 0):
            raise Conflict(f"the last item of {keyspace.value} {key} is not {after}")
        sequence = stored.last_sequence + 1
        if keyspace.is_split:
            sequence = stored.last_of_key[key] = stored.last_of_key.get(key, 0) + 1
        stored.last_sequence = max(stored.last_sequence, sequence)
        item = Item(sequence, data, self._clock_us())
        stored.add(key, item)
        if keyspace.keeps_last_only:
            stored.trim(key, item.sequence)
        for feed in stored.feeds.get(key, ()):
            feed.wake()
        return item.sequence

    async def read_next(self, keyspace: Keyspace, key: str, after: int) -> Item | None:
        await asyncio.sleep(0)
        item = self._keyspaces[keyspace].next_item(checked_key(key), after)
        return Item(item.sequence, item.data) if item else None

    async def read_last(self, keyspace: Keyspace, key: str) -> Item | None:
        await asyncio.sleep(0)
        items = self._keyspaces[keyspace].items.get(checked_key(key))
        return Item(items[-1].sequence, items[-1].data) if items else None

    async def last_sequence(self, keyspace: Keyspace) -> int:
        return self._keyspaces[keyspace].last_sequence

    async def count(self, keyspace: Keyspace) -> int:
        return sum(map(len, self._keyspaces[keyspace].items.values()))

    async def clear(self, keyspace: Keyspace) -> None:
        stored = self._keyspaces[keyspace]
        for key in list(stored.items):
            stored.trim(key, stored.last_sequence + 1)

    async def read_page(
        self, keyspace: Keyspace, key: str, below: bool, after: int, end: int, most: int
    ) -> list[tuple[str, Item]]:
        await asyncio.sleep(0)
        stored = self._keyspaces[keyspace]
        found = (
            stored.items_below(key and checked_key(key), after) if below else stored.items_of(checked_key(key), after)
        )
        page = islice(takewhile(lambda entry: entry[1].sequence <= end, found), most)
        return [(key, Item(item.sequence, item.data)) for key, item in page]

    async def keys_below(self, keyspace: Keyspace, prefix: str) -> list[str]:
        return list(dict.fromkeys(key for key, _ in self._keyspaces[keyspace].items_below(prefix, 0)))

    async def trim(self, keyspace: Keyspace, key: str, before: int) -> None:
        self._keyspaces[keyspace].trim(checked_key(key), before)

    async def trim_all(self, keyspace: Keyspace, before: int) -> None:
        stored = self._keyspaces[keyspace]
        for key in list(stored.items):
            stored.trim(key, before)

    async def follow(self, keyspace: Keyspace, key: str, after: int, receive: Callable[[Item], None]) -> Feed:
        return _Feed(self._keyspaces[keyspace], checked_key(key), after, receive)

    async def put_object(self, name: str, data: bytes) -> None:
        self._objects[name] = data

    async def get_object(self, name: str) -> bytes | None:
        return self._objects.get(name)

    async def delete_object(self, name: str) -> None:
        self._objects.pop(name, None)

    async def list_objects(self) -> list[str]:
        return list(self._objects)

    async def notify(self, address: str, data: bytes) -> None:
        self._check_size(data)
        for listener in self._listeners.get(checked_key(address), ()):
            asyncio.get_running_loop().call_soon(listener.deliver, data)

    async def listen(self, address: str, receive: Callable[[bytes], None]) -> Subscription:
        return _Listener(self._listeners, checked_key(address), receive)

    async def close(self) -> None:
        """There is no connection to end, and what is stored stays for the next store."""

    def _check_size(self, data: bytes) -> None:
        if len(data) > self.max_item_bytes:
            raise ValueError(f"{len(data)} bytes do not fit in one item")
