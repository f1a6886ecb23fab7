"""Runs in the store: a record in the key-value bucket, and a log of later entries.

Both are written by compare-and-set, so a deposed owner's late writes cannot reorder a log or roll a snapshot back.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable

from msgspec import structs

from callboard.actors.behaviours.world import World
from callboard.actors.runtime.formats import Unreadable, dump
from callboard.actors.runtime.mail import key_of
from callboard.actors.runtime.records import Entry, LogChunk, RunRecord, load_chunk, load_run
from callboard.actors.runtime.slot import Filing, Slot
from callboard.bus.broker import Conflict, Damaged, Shelf
from callboard.bus.store import Store

CHUNK_COST = 1024
"""What reading one more chunk is reckoned to cost, in bytes of snapshot."""

_RIDING_BYTES = 16 * 1024
_REPLAY_COST_PER_PAUSE = 64 * 1024


class Archive:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def load(self, run_id: str, tail: LogChunk | None, world: World) -> Slot:
        """Rebuild a run. `tail` is a copy of what the journal had for it when this was called."""
        slot = Slot(run_id, world)
        try:
            record, filing = await self._read_record(run_id)
            if record is not None:
                slot = Slot(run_id, world, record)
                slot.filing = filing
                await _replay(slot, LogChunk(0, record.first_entries))
                async for sequence, size, chunk in self.chunks(run_id, record.log_sequence):
                    filing.log_sequence, filing.logged_serial = sequence, chunk.entries[-1].serial
                    slot.replay_cost += size + CHUNK_COST
                    await _replay(slot, chunk)
            if tail is not None:
                await _replay(slot, tail)
        except (Damaged, Unreadable) as error:
            slot.actor, slot.broken = None, f"what is stored of it cannot be read: {error}"
            slot.filing.is_damaged = True
        return slot

    async def chunks(self, run_id: str, after: int) -> AsyncIterator[tuple[int, int, LogChunk]]:
        """Each with its sequence and size."""
        key = key_of(run_id)
        while (item := await self._store.read_next(Shelf.LOG, key, after)) is not None:
            after = item.sequence
            yield after, len(item.data), load_chunk(item.data)

    async def save(
        self, run_id: str, filing: Filing | None, tail: LogChunk, encoded_tail: bytes, record: RunRecord | None
    ) -> Filing:
        """Make `tail` durable, and `record` too if it is given and nobody has stored a later one."""
        while True:
            if filing is None or filing.is_damaged:
                filing = await self._read_filing(run_id)
            try:
                await self._write(run_id, filing, tail, encoded_tail, record)
            except Conflict:
                filing = None
            else:
                return filing

    async def _write(
        self, run_id: str, filing: Filing, tail: LogChunk, encoded_tail: bytes, record: RunRecord | None
    ) -> None:
        key = key_of(run_id)
        if filing.revision == 0 == filing.log_sequence and len(encoded_tail) <= _RIDING_BYTES:
            await self._write_record(
                key, filing, structs.replace(record or RunRecord(run_id), first_entries=tail.entries)
            )
            return
        entries = _after(filing.logged_serial, (*filing.first_entries, *tail.entries))
        if entries:
            if filing.first_entries or len(entries) != len(tail.entries):
                encoded_tail = dump(LogChunk(filing.logged_serial, entries))
            filing.log_sequence = await self._store.append(Shelf.LOG, key, encoded_tail, after=filing.log_sequence)
            filing.logged_serial = entries[-1].serial
        filing.first_entries = []
        if filing.is_damaged:
            return  # Left as it is, for whoever repairs it.
        if record is not None and filing.snapshot_serial < record.serial == filing.logged_serial:
            await self._write_record(key, filing, structs.replace(record, log_sequence=filing.log_sequence))
        elif filing.revision == 0:
            await self._write_record(key, filing, RunRecord(run_id))

    async def _write_record(self, key: str, filing: Filing, record: RunRecord) -> None:
        filing.revision = await self._store.append(Shelf.RUNS, key, dump(record), after=filing.revision)
        filing.snapshot_serial, filing.snapshot_bytes = record.serial, len(record.snapshot or b"")
        filing.first_entries = record.first_entries

    async def _read_record(self, run_id: str) -> tuple[RunRecord | None, Filing]:
        item = await self._store.read_last(Shelf.RUNS, key_of(run_id))
        if item is None:
            return None, Filing()
        record = load_run(item.data)
        logged_serial = record.serial if record.log_sequence else 0
        size = len(record.snapshot or b"")
        return record, Filing(
            item.sequence, record.serial, size, record.first_entries, record.log_sequence, logged_serial
        )

    async def _read_filing(self, run_id: str) -> Filing:
        try:
            _, filing = await self._read_record(run_id)
        except (Damaged, Unreadable):
            filing = Filing(revision=-1, is_damaged=True)
        try:
            if (item := await self._store.read_last(Shelf.LOG, key_of(run_id))) is not None:
                filing.log_sequence = item.sequence
                filing.logged_serial = load_chunk(item.data).entries[-1].serial
        except Damaged as damage:
            filing.log_sequence, filing.is_damaged = damage.sequence, True
        except Unreadable:
            filing.is_damaged = True
        return filing


def _after(serial: int, entries: Iterable[Entry]) -> list[Entry]:
    later = []
    for entry in entries:
        if entry.serial > serial:
            later.append(entry)
            serial = entry.serial
    return later


async def _replay(slot: Slot, chunk: LogChunk) -> None:
    if chunk.previous > slot.serial and slot.broken is None:
        slot.actor, slot.broken = None, f"its log has a gap between entries {slot.serial} and {chunk.previous}"
    pause_at = slot.replay_cost + _REPLAY_COST_PER_PAUSE
    for entry in _after(slot.serial, chunk.entries):
        slot.replay(entry)
        if slot.replay_cost > pause_at:
            pause_at = slot.replay_cost + _REPLAY_COST_PER_PAUSE
            await asyncio.sleep(0)  # Other runs go on meanwhile.
