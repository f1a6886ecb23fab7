"""Reads a run's history from the store, from either end. What cannot be read is left out."""

from bisect import bisect_left
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, suppress

from msgspec import Raw

from callboard.actors.behaviours.messages import Start
from callboard.actors.runtime.protocol.filing import LogPiece, Whereabouts, load_filed_run
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.records import Entry, decode_entry
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.run_log import RunLog

Test = Callable[[Entry], bool]


class LogReader:
    def __init__(self, pack_store: PackStore, run_id: str, whereabouts: Whereabouts) -> None:
        self._pack_store = pack_store
        self._run_id = run_id
        self._log = RunLog(pack_store, run_id)
        self._place, self._tail = whereabouts.place, whereabouts.tail
        self.head = 0 if self._place is None else self._place.head
        self._riding: list[Raw] = []

    async def open(self) -> bool:
        """Call before all else. False if the run's record is not in that place, perhaps since it has just moved."""
        if self._place is None or self.head:
            return True
        if (part := await self._pack_store.part(self._place.pack, self._run_id)) is not None:
            with suppress(Unreadable):
                self._riding = load_filed_run(part).entries
        return part is not None

    async def entries(self, after_page: int = 0) -> AsyncIterator[Entry]:
        """Oldest first. They may be repeated."""
        for entry in _decoded(self._riding):
            yield entry
        async for _, piece in self._log.forwards(self.head, after_page):
            for entry in () if piece is None else _decoded(piece.entries):
                yield entry
        for entry in self._tail:
            yield entry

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
        found, _ = await self.latest(
            lambda entry: entry.time_us > started_at_us, lambda entry: type(entry.message) is Start
        )
        return found[-1].message if found and isinstance(found[-1].message, Start) else None

    async def _backwards(self, is_too_late: Test) -> AsyncGenerator[Entry, None]:
        """Entries may be repeated."""

        def begins_too_late(piece: LogPiece) -> bool:
            return all(map(is_too_late, _decoded(piece.entries[:1])))

        for entry in reversed(self._tail):
            yield entry
        async for piece in self._log.backwards(self.head, begins_too_late):
            # A busy run's piece holds thousands of entries, and a page of its history needs a few of them.
            end = bisect_left(piece.entries, True, key=lambda entry: any(map(is_too_late, _decoded([entry]))))
            for entry in _decoded(reversed(piece.entries[:end])):
                yield entry
        for entry in _decoded(reversed(self._riding)):
            yield entry


def _decoded(entries: Iterable[Raw]) -> Iterator[Entry]:
    for entry in entries:
        with suppress(Unreadable):
            yield decode_entry(entry)
