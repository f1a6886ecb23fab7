"""Reads a run's log from its end.

The store can only find a key's next item, and a chunk may not hold the sequence of the one before it. So the reader
steps back in ever wider strides, and halves each stretch that has chunks in it: about two reads a chunk.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress

from msgspec import DecodeError, Raw, msgpack

from callboard.actors.behaviours.messages import Fact, Start
from callboard.actors.runtime.protocol.formats import Unreadable, loader
from callboard.actors.runtime.protocol.mail import key_of
from callboard.actors.runtime.protocol.records import Entry, load_run
from callboard.bus.broker import Damaged, Keyspace
from callboard.bus.store.store import Store

_STRIDE = 8

Test = Callable[[Entry], bool]


class _EncodedChunk(Fact, frozen=True):
    """A LogChunk. It may have tens of thousands of entries, of which a page needs a few."""

    previous: int
    entries: list[Raw]


_load_chunk = loader(_EncodedChunk)
_decode_entry = msgpack.Decoder(Entry).decode


def _decoded(entry: Raw) -> Entry | None:
    try:
        return _decode_entry(entry)
    except DecodeError:
        return None


class LogReader:
    """`tail` is what the journal had of the run just before. What cannot be read is left out."""

    def __init__(self, store: Store, run_id: str, tail: list[Entry]) -> None:
        self._store = store
        self._key = key_of(run_id)
        self._tail = tail

    async def latest(self, is_too_late: Test, is_enough: Test) -> tuple[list[Entry], bool]:
        """Newest first, up to the one that is enough, and whether there are earlier ones."""
        found: list[Entry] = []
        is_full = False
        async with aclosing(self._backwards(is_too_late)) as entries:
            async for entry in entries:
                if not is_too_late(entry) and not (found and entry.serial >= found[-1].serial):
                    if is_full:
                        return found, True
                    found.append(entry)
                    is_full = is_enough(entry)
        return found, False

    async def start(self, started_at_us: int) -> Start | None:
        """None if it has been trimmed. The log may begin with earlier runs of the same id."""

        def is_start(entry: Entry) -> bool:
            return type(entry.message) is Start

        def is_too_late(entry: Entry) -> bool:
            return entry.time_us > started_at_us

        _, encoded = await self._read_next(0) or (0, [])
        found = list(filter(None, map(_decoded, encoded[:1])))
        if not (found and is_start(found[0]) and found[0].time_us == started_at_us):
            found, _ = await self.latest(is_too_late, is_start)
        return found[-1].message if found and isinstance(found[-1].message, Start) else None

    async def _backwards(self, is_too_late: Test) -> AsyncGenerator[Entry, None]:
        """Entries may be repeated."""
        for entry in reversed(self._tail):
            yield entry
        end, encoded = await self._read_last()
        if not end:  # A new run's entries ride in its record, and may be moving to the log just now.
            riding = await self._riding_entries()
            end, encoded = await self._read_last()
            for entry in () if end else reversed(riding):
                yield entry
        async for chunk in self._chunks(end, encoded, is_too_late):
            for entry in filter(None, map(_decoded, reversed(chunk))):
                yield entry

    async def _chunks(self, end: int, last: list[Raw], is_too_late: Test) -> AsyncIterator[list[Raw]]:
        if not _begins_too_late(last, is_too_late):
            yield last
        stride = _STRIDE
        while end > 1:
            after = max(0, end - 1 - stride)
            async for chunk in self._chunks_between(after, end, is_too_late):
                yield chunk
            end, stride = after + 1, stride * _STRIDE

    async def _chunks_between(self, after: int, before: int, is_too_late: Test) -> AsyncIterator[list[Raw]]:
        found = await self._read_next(after) if after + 1 < before else None
        if found is None or found[0] >= before or _begins_too_late(found[1], is_too_late):
            return
        sequence, first = found
        middle = (sequence + before) // 2
        for stretch in ((middle, before), (sequence, middle + 1)):
            async for chunk in self._chunks_between(*stretch, is_too_late):
                yield chunk
        yield first

    async def _read_next(self, after: int) -> tuple[int, list[Raw]] | None:
        try:
            item = await self._store.read_next(Keyspace.LOG, self._key, after)
        except Damaged as damage:
            return damage.sequence, []
        return None if item is None else (item.sequence, _entries_in(item.data))

    async def _read_last(self) -> tuple[int, list[Raw]]:
        try:
            item = await self._store.read_last(Keyspace.LOG, self._key)
        except Damaged as damage:
            return damage.sequence, []
        return (0, []) if item is None else (item.sequence, _entries_in(item.data))

    async def _riding_entries(self) -> list[Entry]:
        with suppress(Damaged, Unreadable):
            if (item := await self._store.read_last(Keyspace.RUNS, self._key)) is not None:
                return load_run(item.data).first_entries
        return []


def _entries_in(data: bytes) -> list[Raw]:
    try:
        return _load_chunk(data).entries
    except Unreadable:
        return []


def _begins_too_late(chunk: list[Raw], is_too_late: Test) -> bool:
    return any(map(is_too_late, filter(None, map(_decoded, chunk[:1]))))
