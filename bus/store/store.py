"""What the runtime calls: any broker, with retries, checksums and values of any size.

Data too large for one item is written whole to the object store, under a name that is never used again, and only then
does a pointer to it take its place. An object has one pointer at most, so it can go when that pointer does. The store
remembers the pointers it has lately written or read and deletes their objects with them; `sweep` finds all others.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar, TypeVarTuple

from msgspec import Struct
from zlib_ng.zlib_ng import crc32

from callboard.bus.broker import (
    Broker,
    Conflict,
    Damaged,
    Feed,
    Item,
    Keyspace,
    NoAnswer,
    NoRoom,
    Subscription,
    checked_key,
)
from callboard.bus.outside import Outside
from callboard.bus.space import Space
from callboard.bus.store.frames import HEADER_BYTES, ObjectName, Pointer, frame, unframe
from callboard.bus.store.late_trims import LateTrims
from callboard.bus.store.relay import FeedRelay, Relay
from callboard.bus.store.scan import PAGE_ITEMS, Page, merged_pages
from callboard.spec.errors import Unavailable

FIRST_PAUSE_SEC = 0.01
LONGEST_PAUSE_SEC = 0.2
WARN_AFTER_SEC = 3.0
REMEMBERED_KEYS = 4096
REMEMBERED_POINTERS_PER_KEY = 1024

_log = logging.getLogger("callboard.bus")
_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class Stall(Struct, eq=False):
    """A call that is being tried again."""

    since: float
    """Its first failure, by the event loop's clock."""
    cause: NoAnswer
    """Its latest."""


class Store:
    """Each call is tried until it is answered or cancelled. Once the store is closed, calls raise `Unavailable`."""

    def __init__(self, broker: Broker) -> None:
        self.appended_bytes = 0
        self.damaged_reads: Counter[Keyspace] = Counter()
        self._broker = broker
        self.shared_namespaces: frozenset[str] | None = None
        """Once `shared_namespaces.py` has read them."""
        self._object_names: dict[tuple[Keyspace, str], dict[int, str]] = {}
        self._relays: dict[Relay, None] = {}
        self._late_trims = LateTrims(self.trim)
        self._closed = False
        self._stalls: dict[Stall, None] = {}
        self._has_warned = False

    @property
    def outside(self) -> Outside | None:
        return self._broker.outside

    @property
    def space(self) -> Space | None:
        return self._broker.space

    @property
    def has_old_replicas(self) -> bool:
        """Just after an election, such a server can say that it lacks what it has yet to apply."""
        return self._broker.trim_delay_sec > 0

    @property
    def oldest_stall(self) -> Stall | None:
        return next(iter(self._stalls), None)

    @property
    def oldest_refusal(self) -> Stall | None:
        """Of those that wait for room."""
        return next((stall for stall in self._stalls if isinstance(stall.cause, NoRoom)), None)

    def fits(self, size: int) -> bool:
        """Whether data of that size goes in one message, without the object store."""
        return size + HEADER_BYTES <= self._broker.max_item_bytes

    async def provision_partitions(self, count: int) -> None:
        await self._persist(self._broker.provision_partitions, count)

    async def append(self, keyspace: Keyspace, key: str, data: bytes, *, after: int | None = None) -> int:
        """Store durably and give the sequence. Without `after`, the item may be stored more than once.

        With it, raises `Conflict` unless that is the key's last sequence (0 for none). After a lost answer, an item
        with the same bytes in the expected place counts as this one, so rival writers must not write the same bytes.
        """
        self.appended_bytes += len(data)
        if after is None:
            sequence, content = await self._persist(self._append_anywhere, keyspace, key, data)
        else:
            content = data if self.fits(len(data)) else await self._spill(keyspace, key, after, data)
            sequence = await self._append_after(keyspace, key, content, after)
            if self._late_trims.waiting and isinstance(content, bytes):
                self._late_trims.note_append(keyspace, key, len(content))
        if isinstance(content, Pointer):
            self._remember(keyspace, key, sequence, content)
        if self._object_names and keyspace.keeps_last_only:
            await self._delete_objects_below(keyspace, key, sequence)
        return sequence

    async def append_once(self, keyspace: Keyspace, key: str, data: bytes) -> None:
        """A single try at a small item. Raises NoAnswer."""
        await self._broker.append(keyspace, key, frame(data), None)

    async def read_next(self, keyspace: Keyspace, key: str, after: int) -> Item | None:
        """The key's first item past that sequence. Raises `Damaged` for one that cannot be read."""
        while item := await self._persist(self._broker.read_next, keyspace, key, after):
            if whole := await self._unpack(keyspace, key, item):
                return whole
        return None

    async def read_next_or_mark(self, keyspace: Keyspace, key: str, after: int, mark: bytes) -> Item | int:
        """For a writer that has to be sure that there is no next item, which a server that is behind would also say.

        Where it finds none it appends `mark`, and gives that sequence once a server has shown it to be the next.
        """
        marks: list[int] = []
        while (item := await self.read_next(keyspace, key, after)) is None:
            if marks:
                await asyncio.sleep(LONGEST_PAUSE_SEC)
            marks.append(await self.append(keyspace, key, mark))  # Again each time, in case a rival has trimmed it.
            if marks[-1] <= after:  # The keyspace has lost count, and with it all its items.
                return marks[-1]
        return marks[-1] if item.sequence in marks else item

    async def read_last(self, keyspace: Keyspace, key: str) -> Item | None:
        while item := await self._persist(self._broker.read_last, keyspace, key):
            if whole := await self._unpack(keyspace, key, item):
                return whole
        return None

    async def scan(
        self, keyspace: Keyspace, prefix: str, after: int = 0, *, keeps_damaged: bool = False
    ) -> AsyncIterator[tuple[str, Item]]:
        """The items past that sequence of the key `prefix` and of all keys below it, in order, each with its key.

        It ends where the keyspace did when it began, so it misses a bucket's key that is overwritten before its turn.
        An item trimmed meanwhile may or may not be given. A damaged one is left out, or else has empty data.
        """
        read_page = partial(self._read_page, keyspace, checked_key(prefix))
        end = await self.last_sequence(keyspace)
        async for page in merged_pages(read_page, after, end):
            for key, item in page:
                if whole := await self._unpack_unless_damaged(keyspace, key, item, keeps_damaged):
                    yield key, whole

    async def scan_keyspace(self, keyspace: Keyspace, after: int, end: int) -> AsyncIterator[tuple[str, Item]]:
        """Every key's items past `after` and up to `end`. A damaged one comes with empty data."""
        while after < end and (page := await self._read_page(keyspace, "", True, after, end, PAGE_ITEMS)):
            after = page[-1][1].sequence
            for key, item in page:
                if whole := await self._unpack_unless_damaged(keyspace, key, item, True):
                    yield key, whole

    def report_damage(self, keyspace: Keyspace, key: str, problem: object) -> None:
        """For a reader that goes on without the item."""
        self.damaged_reads[keyspace] += 1
        _log.warning("%s %s: %s", keyspace.value, key, problem)

    async def last_sequence(self, keyspace: Keyspace) -> int:
        return await self._persist(self._broker.last_sequence, keyspace)

    async def first_sequence(self, keyspace: Keyspace, key: str = "") -> int | None:
        """Of that key's items, or of any key's."""
        page = await self._read_page(keyspace, key, not key, 0, await self.last_sequence(keyspace), 1)
        return page[0][1].sequence if page else None

    async def count(self, keyspace: Keyspace) -> int:
        return await self._persist(self._broker.count, keyspace)

    async def clear(self, keyspace: Keyspace) -> None:
        """Its large values are left to a sweep."""
        await self._persist(self._broker.clear, keyspace)

    async def trim_all(self, keyspace: Keyspace, before: int) -> None:
        """Remove every key's items below that sequence. Their large values are left to a sweep."""
        await self._persist(self._broker.trim_all, keyspace, before)

    async def keys_below(self, keyspace: Keyspace, prefix: str) -> list[str]:
        """The keys below that one which hold an item. Unlike a scan, it misses none that is being overwritten."""
        return await self._persist(self._broker.keys_below, keyspace, checked_key(prefix))

    async def trim(self, keyspace: Keyspace, key: str, before: int) -> None:
        """Remove the key's items below that sequence."""
        await self._persist(self._broker.trim, keyspace, key, before)
        await self._delete_objects_below(keyspace, key, before)

    async def trim_when_safe(self, keyspace: Keyspace, key: str, before: int) -> None:
        """For recent items of a key that takes conditional appends. With replicas it is done minutes later, if ever."""
        if delay_sec := self._broker.trim_delay_sec:
            self._late_trims.add(keyspace, key, before, delay_sec)
        else:
            await self.trim(keyspace, key, before)

    async def follow(self, keyspace: Keyspace, key: str, after: int, receive: Callable[[Item], None]) -> Feed:
        """Hand over the key's items past that sequence, once and in order. A damaged one comes with empty data."""
        relay = FeedRelay(f"{keyspace.value} {key}", partial(self._fetch, keyspace, key), receive, self._forget_relay)
        relay.attach_feed(await self._persist(self._broker.follow, keyspace, key, after, relay.accept))
        await self._keep_relay(relay)
        return relay

    async def notify(self, address: str, data: bytes) -> None:
        """Tell whoever listens at the address. It may be lost, and a large one is sure to reach only one listener."""
        content = data if self.fits(len(data)) else await self._spill(None, address, None, data)
        await self._persist(self._broker.notify, address, frame(content))

    async def notify_once(self, address: str, data: bytes) -> None:
        """For what will be sent another way if it is lost. It is lost, too, if it is large or the server is away."""
        if self.fits(len(data)) and not self._closed:
            with suppress(NoAnswer):
                await self._broker.notify(address, frame(data))

    async def listen(self, address: str, receive: Callable[[bytes], None]) -> Subscription:
        """Hand over the notices sent to the address. Damaged and empty ones are dropped."""

        def receive_unless_empty(notice: Item) -> None:
            if notice.data:
                receive(notice.data)

        relay = Relay(f"notices to {address}", self._fetch_notice, receive_unless_empty, self._forget_relay)
        relay.attach(await self._persist(self._broker.listen, address, lambda data: relay.accept(Item(0, data))))
        await self._keep_relay(relay)
        return relay

    async def sweep(self, older_than_sec: float) -> int:
        """Delete the objects that nothing points to, and say how many there were.

        An object is written before its pointer, so the age must be well above the longest time for which another
        store may be retrying an append, plus the difference between the clocks. The pointers that it comes across are
        remembered, so that what an earlier process wrote goes with them too.
        """
        newest_ms = (time.time() - older_than_sec) * 1000
        suspects: dict[tuple[Keyspace | None, str, int | None], set[str]] = {}
        young: set[str] = set()
        for name in await self._persist(self._broker.list_objects):
            if parts := ObjectName.of(name):
                suspects.setdefault((parts.keyspace, parts.key, parts.after), set()).add(name)
                if parts.made_at_ms > newest_ms:
                    young.add(name)
        deleted = 0
        for (keyspace, key, after), names in suspects.items():
            for name in sorted((await self._orphans_among(names, keyspace, key, after) if keyspace else names) - young):
                await self._persist(self._broker.delete_object, name)
                deleted += 1
        return deleted

    async def close(self) -> None:
        """Stop this store's feeds and listeners, and close the broker."""
        if self._closed:
            return
        self._closed = True
        self._late_trims.abandon()
        await asyncio.gather(*(relay.stop() for relay in self._relays))
        await self._broker.close()

    # Retries

    async def _persist(self, call: Callable[[*_Arguments], Awaitable[_Result]], *arguments: *_Arguments) -> _Result:
        self._check_open()
        try:
            return await call(*arguments)
        except NoAnswer as cause:
            first = cause
        return await self._retry(first, call, *arguments)

    async def _retry(
        self, first: NoAnswer, call: Callable[[*_Arguments], Awaitable[_Result]], *arguments: *_Arguments
    ) -> _Result:
        loop = asyncio.get_running_loop()
        stall, pause_sec = Stall(loop.time(), first), FIRST_PAUSE_SEC
        self._stalls[stall] = None
        try:
            while True:
                await asyncio.sleep(pause_sec)
                self._check_open()
                try:
                    return await call(*arguments)
                except NoAnswer as cause:
                    stall.cause = cause
                    if not self._has_warned and not self._closed and loop.time() >= stall.since + WARN_AFTER_SEC:
                        self._has_warned = True
                        _log.warning("waiting for the store: %s", cause)
                pause_sec = min(2 * pause_sec, LONGEST_PAUSE_SEC)
        finally:
            del self._stalls[stall]
            if not self._stalls:
                self._has_warned = False

    async def _read_page(self, keyspace: Keyspace, key: str, below: bool, after: int, end: int, most: int) -> Page:
        return await self._persist(self._broker.read_page, keyspace, key, below, after, end, most)

    def _check_open(self) -> None:
        if self._closed:
            raise Unavailable("the connection to the store has been closed")

    # Appending

    async def _append_anywhere(self, keyspace: Keyspace, key: str, data: bytes) -> tuple[int, bytes | Pointer]:
        # Every try may land, so each gets an object of its own: trimming one copy must not remove the value of another.
        content = data if self.fits(len(data)) else await self._spill(keyspace, key, None, data)
        return await self._broker.append(keyspace, key, frame(content), None), content

    async def _append_after(self, keyspace: Keyspace, key: str, content: bytes | Pointer, after: int) -> int:
        self._check_open()
        framed = frame(content)
        try:
            return await self._broker.append(keyspace, key, framed, after)
        except Conflict:
            await self._discard(content)
            raise
        except NoAnswer as cause:
            first = cause
        try:
            return await self._retry(first, self._broker.append, keyspace, key, framed, after)
        except Conflict:
            successor = await self._persist(self._broker.read_next, keyspace, key, after)
            if successor and successor.data == framed:
                return successor.sequence
            if successor:  # Only a rival's item proves that the pointer is not there.
                await self._discard(content)
            raise

    # Large values

    async def _spill(self, keyspace: Keyspace | None, key: str, after: int | None, data: bytes) -> Pointer:
        checked_key(key)
        name = ""

        async def put_under_new_name() -> None:
            nonlocal name
            if name:
                await self._broker.delete_object(name)
            name = ObjectName.new(keyspace, key, after)
            await self._broker.put_object(name, data)

        await self._persist(put_under_new_name)
        return Pointer(name, crc32(data))

    async def _unpack(self, keyspace: Keyspace, key: str, item: Item) -> Item | None:
        content = unframe(item)
        data = content if isinstance(content, bytes) else await self._fetch(keyspace, key, item, content)
        return None if data is None else Item(item.sequence, data)

    async def _unpack_unless_damaged(self, keyspace: Keyspace, key: str, item: Item, gives_blank: bool) -> Item | None:
        try:
            return await self._unpack(keyspace, key, item)
        except Damaged as damage:
            self.report_damage(keyspace, key, damage)
            return Item(item.sequence, b"") if gives_blank else None

    async def _fetch(self, keyspace: Keyspace, key: str, item: Item, pointer: Pointer) -> bytes | None:
        """None if the item has been trimmed or overwritten since it was read."""
        self._remember(keyspace, key, item.sequence, pointer)
        data = await self._persist(self._broker.get_object, pointer.name)
        if data is not None and crc32(data) == pointer.checksum:
            return data
        current = await self._persist(self._broker.read_next, keyspace, key, item.sequence - 1)
        if current and current.sequence == item.sequence:
            raise Damaged(
                item.sequence, f"points to an object that is missing or damaged ({pointer.name})", data or b""
            )
        return None

    async def _fetch_notice(self, _: Item, pointer: Pointer) -> bytes | None:
        data = await self._persist(self._broker.get_object, pointer.name)
        await self._discard(pointer)
        return data if data is not None and crc32(data) == pointer.checksum else None

    def _remember(self, keyspace: Keyspace, key: str, sequence: int, pointer: Pointer) -> None:
        names = self._object_names.pop((keyspace, key), {})
        self._object_names[keyspace, key] = names
        names[sequence] = pointer.name
        if len(names) > REMEMBERED_POINTERS_PER_KEY:
            del names[next(iter(names))]
        if len(self._object_names) > REMEMBERED_KEYS:
            del self._object_names[next(iter(self._object_names))]

    async def _delete_objects_below(self, keyspace: Keyspace, key: str, before: int) -> None:
        names = self._object_names.get((keyspace, key))
        if names is None:
            return
        unused = [names.pop(sequence) for sequence in list(names) if sequence < before]
        if not names:
            del self._object_names[keyspace, key]
        # The caller's own write is done and should not wait out an outage. A sweep gets what is left.
        with suppress(NoAnswer):
            for name in unused:
                await self._broker.delete_object(name)

    async def _discard(self, content: bytes | Pointer) -> None:
        if isinstance(content, Pointer):
            with suppress(NoAnswer):
                await self._broker.delete_object(content.name)

    async def _orphans_among(self, names: set[str], keyspace: Keyspace, key: str, after: int | None) -> set[str]:
        orphans = set(names)
        cursor = after or 0
        while orphans and (item := await self._persist(self._broker.read_next, keyspace, key, cursor)):
            try:
                content = unframe(item)
            except Damaged:
                return set()  # It might point to any of them.
            if isinstance(content, Pointer):
                orphans.discard(content.name)
                self._remember(keyspace, key, item.sequence, content)
            if after is not None:
                break  # A conditional append can land nowhere but here.
            cursor = item.sequence
        return orphans

    # Feeds and listeners

    async def _keep_relay(self, relay: Relay) -> None:
        self._relays[relay] = None
        if self._closed:
            await relay.stop()
            self._check_open()

    def _forget_relay(self, relay: Relay) -> None:
        self._relays.pop(relay, None)
