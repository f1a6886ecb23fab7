"""Files runs, many to a write.

No write has a condition, and none replaces anything. A pack's number begins with the journal's position at its owner's
takeover, so no two owners share one. What is written counts only once a saved state leads to it, by the directory.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from contextlib import suppress

from msgspec import Raw, Struct

from callboard.actors.runtime.partition.capture import RunWrite
from callboard.actors.runtime.protocol.filing import RIDING_BYTES, FiledRun, LogEnd, LogPiece, Place, load_filed_run
from callboard.actors.runtime.protocol.formats import Unreadable, dump, encoded
from callboard.actors.runtime.protocol.records import RunRecord, serial_of
from callboard.actors.runtime.storage.directory_store import DirectoryStore
from callboard.actors.runtime.storage.pack_store import PackStore, key_of_pack
from callboard.actors.runtime.storage.packs import PACK_BYTES, Parts, dump_pack, in_packs
from callboard.actors.runtime.storage.run_directory import print_of
from callboard.actors.runtime.storage.run_log import RunLog
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store

LOST = Place(0, 1)
"""Of a run whose record is lost. No pack has that number."""

_NUMBER_BITS = 24
_WRITES_AT_ONCE = 4
_NO_LOG = LogEnd()


class Stretch(Struct, frozen=True, gc=False):
    """Of a log that is being copied."""

    previous: int
    entries: list[Raw]
    """None at all stand for some that are lost."""
    is_replayed: bool
    """If not, it is only history."""


class Filing(Struct, gc=False):
    """One run, on its way into the store."""

    run: str
    fingerprint: bytes
    old: Place | None
    record: Raw | None = None
    """None if the old one stays."""
    has_ended: bool = False
    log: LogEnd = _NO_LOG
    previous: int = 0
    entries: list[Raw] = []
    is_replayed: bool = False
    """Whether the record leaves some of those entries to be replayed."""
    rides: bool = False
    """They go with the record, and not to the log."""
    floor: int = 0
    """The first page that has to be replayed."""
    is_staying: bool = False
    """Its run is live, so its log is not worth keeping in memory."""

    @property
    def size(self) -> int:
        return len(self.record or b"") + sum(map(len, self.entries))


class RunWriter:
    def __init__(self, store: Store, pack_store: PackStore, directory_store: DirectoryStore, position: int) -> None:
        self.next_pack = position << _NUMBER_BITS
        self.last_page = 0
        """Of those that it has written."""
        self.logged_bytes = 0
        self._store = store
        self._pack_store = pack_store
        self._directory_store = directory_store

    async def file(self, writes: Iterable[RunWrite], expired_through: int) -> None:
        """History has had its time up to the page `expired_through`."""
        directory, filings, filed, forgotten = self._directory_store.directory, [], [], []
        for write in writes:
            old = directory.get(fingerprint := print_of(write.run))
            filing = Filing(write.run, fingerprint, old, None, False, _NO_LOG, write.previous, write.entries)
            if write.forgets:
                forgotten.append(filing)
                continue
            if old is not None and not self._continue_from_memory(filing, old, write.log_end):
                await self._continue_from_store(filing, old)
            _add(filing, write)
            filings.append(filing)
            filed.append(write)
        await self.write(filings, expired_through)
        for write, filing in zip(filed, filings, strict=True):
            write.log_end = filing.log
        for filing in forgotten:
            self._note(filing, None)

    async def copy_log(self, filing: Filing, stretches: AsyncIterator[Stretch]) -> None:
        """Begin its log anew, in pieces as large as a page. The last one is left for `write`."""
        size = 0
        async for stretch in stretches:
            entries = filing.entries
            if entries and (size > PACK_BYTES or not stretch.entries or stretch.previous > serial_of(entries[-1])):
                await self._write_pieces([filing])
            if not filing.entries:
                filing.previous, filing.is_replayed, size = stretch.previous, False, 0
            filing.entries = filing.entries + stretch.entries
            filing.is_replayed |= stretch.is_replayed
            size += sum(map(len, stretch.entries))
            if not stretch.entries:
                await self._write_pieces([filing])

    async def write(self, filings: list[Filing], expired_through: int = 0) -> None:
        """The directory has them all at once, when all are stored."""
        await self._write_pieces([filing for filing in filings if filing.entries and not filing.rides])
        parts = [(filing.run, _part_of(filing), filing.has_ended) for filing in filings if filing.record is not None]
        packs = await self._write_records(parts)
        for filing in filings:
            head, floor = filing.log.head, filing.floor
            if filing.has_ended and head and not floor:  # Its history is kept for as long as it is.
                floor = min(max(filing.log.first, expired_through + 1), head)
            if filing.record is None:
                kept = filing.old or LOST
                self._directory_store.note(filing.fingerprint, Place(kept.pack, kept.size, head, floor))
            else:
                self._note(filing, Place(*packs[filing.run], head, floor))

    async def write_blank_page(self) -> None:
        await self._store.append(Keyspace.LOG, self._pack_store.log_key, dump_pack({}))

    async def repack(self, records: list[tuple[str, bytes, Place]]) -> None:
        """Move current records to new packs."""
        packs = await self._write_records([(run_id, part, _has_ended(part)) for run_id, part, _ in records])
        for run_id, _, old in records:
            self._note(Filing(run_id, print_of(run_id), old), Place(*packs[run_id], old.head, old.floor))

    def _note(self, filing: Filing, place: Place | None) -> None:
        self._directory_store.note(filing.fingerprint, place)
        if filing.old is not None and (place is None or place.pack != filing.old.pack):
            self._pack_store.outdate(filing.old.pack, filing.run)

    def _continue_from_memory(self, filing: Filing, old: Place, log_end: LogEnd | None) -> bool:
        if log_end is not None and log_end.head == old.head != 0:  # The cleaner may have copied its log since.
            filing.log = log_end
            return True
        return _continue(filing, old, self._pack_store.record_in_memory(old.pack, filing.run))

    async def _continue_from_store(self, filing: Filing, old: Place) -> None:
        if old.head:
            piece = await RunLog(self._pack_store, filing.run).piece(old.head)
            filing.log = (_NO_LOG if piece is None else piece.earlier).then(old.head)
        elif (part := await self._pack_store.part(old.pack, filing.run)) is not None:
            with suppress(Unreadable):
                _continue(filing, old, load_filed_run(part))

    async def _write_pieces(self, filings: list[Filing]) -> None:
        by_run = {filing.run: filing for filing in filings}

        async def write_page(parts: Parts) -> None:
            data = dump_pack(parts)
            page = await self._store.append(Keyspace.LOG, self._pack_store.log_key, data)
            self.last_page, self.logged_bytes = max(self.last_page, page), self.logged_bytes + len(data)
            replayed = {}
            for run_id, part in parts.items():
                filing = by_run[run_id]
                filing.log, filing.entries = filing.log.then(page), []
                if filing.is_replayed:
                    filing.floor = filing.floor or page
                    if not filing.is_staying:
                        replayed[run_id] = part
            self._pack_store.cache.keep(-page, replayed, is_written=True)

        pieces = ((each.run, dump(LogPiece(each.run, each.log, each.previous, each.entries))) for each in filings)
        await several_at_once(write_page(parts) for parts in in_packs(pieces))

    async def _write_records(self, records: list[tuple[str, bytes, bool]]) -> dict[str, tuple[int, int]]:
        """Gives each one's pack and size. Runs that have ended lie apart: they expire together, and are seldom read."""
        packs: dict[str, tuple[int, int]] = {}

        async def write_pack(parts: Parts, have_ended: bool) -> None:
            number = self.next_pack = self.next_pack + 1
            await self._store.append(Keyspace.RUNS, key_of_pack(self._pack_store.partition, number), dump_pack(parts))
            packs.update({run_id: (number, len(part)) for run_id, part in parts.items()})
            if not have_ended:
                self._pack_store.cache.keep(number, parts, is_written=True)

        await several_at_once(
            write_pack(parts, have_ended)
            for have_ended in (False, True)
            for parts in in_packs([(run_id, part) for run_id, part, has_ended in records if has_ended is have_ended])
        )
        return packs


def _continue(filing: Filing, old: Place, filed: FiledRun | None) -> bool:
    """False if the run's record does not say where its log now ends."""
    if filed is None or filed.log.head != old.head:
        return False
    filing.log = filed.log
    if filed.entries:  # They have been riding, and are its first.
        filing.previous, filing.entries = 0, filed.entries + filing.entries
    return True


def _add(filing: Filing, write: RunWrite) -> None:
    old = filing.old
    filing.is_replayed, filing.is_staying = write.is_replayed, write.is_staying
    if old is not None and write.replays_earlier:
        filing.floor = old.floor
    if write.record is not None or old is None:
        filing.record = encoded(RunRecord(write.run)) if write.record is None else write.record
        filing.has_ended = write.has_ended
        filing.rides = (old is None or (write.has_ended and not old.head)) and filing.size <= RIDING_BYTES


def _part_of(filing: Filing) -> bytes:
    assert filing.record is not None
    log, floor = filing.log, filing.floor
    replay_after, is_snapshot = (floor - 1, False) if floor else (log.head, not filing.is_replayed)
    return dump(FiledRun(filing.run, filing.record, filing.has_ended, filing.entries, log, replay_after, is_snapshot))


def _has_ended(part: bytes) -> bool:
    try:
        return load_filed_run(part).has_ended
    except Unreadable:
        return False


async def several_at_once(calls: Iterator[Awaitable[object]], most: int = _WRITES_AT_ONCE) -> None:
    """The server makes writes one by one anyway, and the loads of runs queue behind them."""

    async def work_through() -> None:
        for call in calls:
            await call

    await asyncio.gather(*(work_through() for _ in range(most)))
