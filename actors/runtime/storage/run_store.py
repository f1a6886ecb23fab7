"""Runs in the store: a record in the key-value bucket, and a log of later entries.

Both are written by compare-and-set, so a deposed owner's late writes cannot reorder a log or roll a snapshot back.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress

from msgspec import structs

from callboard.actors.behaviours.gate import GATE_PREFIX
from callboard.actors.behaviours.messages import Start
from callboard.actors.behaviours.world import Fault
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.protocol.formats import Unreadable, dump
from callboard.actors.runtime.protocol.mail import key_of
from callboard.actors.runtime.protocol.records import (
    About,
    Early,
    Entry,
    Forgotten,
    LogChunk,
    Parking,
    Row,
    RunRecord,
    load_chunk,
    load_run,
)
from callboard.actors.runtime.run.slot import CHUNK_COST, INLINE_BYTES, Filing, Slot
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.run_directory import OWN_KEY
from callboard.actors.runtime.storage.run_index import row_in
from callboard.bus.broker import Conflict, Damaged, Keyspace
from callboard.bus.store.store import Store

_MILESTONES = 8
_REPLAY_COST_PER_PAUSE = 64 * 1024


class RunStore:
    def __init__(self, store: Store, pack_store: PackStore | None = None, keep_history_sec: float = math.inf) -> None:
        """Without the partition's pack store, it does not see packed runs."""
        self._pack_store = pack_store
        self._store = store
        self._keep_history_us = keep_history_sec * 1e6

    async def load(
        self, run_id: str, tail: LogChunk | None, catalog: Catalog, broken_by: Parking | None = None
    ) -> Slot:
        """Rebuild a run. `tail` is a copy of what the journal had for it when this was called.

        With `broken_by`, none of the run's own code is run.
        """
        slot = Slot(run_id, catalog, None, broken_by)
        try:
            record, filing = await self._find_record(run_id)
            if record is None and tail is None and self._is_in_the_directory(run_id):
                raise Unreadable("its record is missing")
            if record is not None:
                slot = Slot(run_id, catalog, record, broken_by)
                slot.filing = filing
                await self._replay(slot, LogChunk(0, record.first_entries))
            if record is not None and filing.packed is None:
                async for sequence, size, chunk in self._chunks(run_id, record.log_sequence):
                    filing.log_sequence, filing.logged_serial = sequence, chunk.entries[-1].serial
                    slot.replay_cost += size + CHUNK_COST
                    await self._replay(slot, chunk)
            if tail is not None:
                await self._replay(slot, tail)
        except (Damaged, Unreadable) as error:
            await self._break_down(slot, error)
            slot.filing.is_damaged = True
            await self._load_kept_mail(slot, tail)
        return slot

    async def _replay(self, slot: Slot, chunk: LogChunk) -> None:
        # What came before a start, or before its run was forgotten, may rightly be gone.
        has_gap = chunk.previous > slot.serial and not isinstance(chunk.entries[0].message, (Start, Early, Forgotten))
        if has_gap and slot.fault is None:
            await self._break_down(slot, f"its log has a gap between entries {slot.serial} and {chunk.previous}")
        pause_at = slot.replay_cost + _REPLAY_COST_PER_PAUSE
        for entry in _after(slot.serial, chunk.entries):
            try:
                slot.replay(entry)
            except Exception as error:  # Entries may each decode, and yet not fit together.
                raise Unreadable(f"entry {entry.serial} does not fit those before it: {error!r}") from None
            if slot.replay_cost > pause_at:
                pause_at = slot.replay_cost + _REPLAY_COST_PER_PAUSE
                await asyncio.sleep(0)  # Other runs go on meanwhile.

    async def _break_down(self, slot: Slot, problem: object) -> None:
        if self._pack_store is not None:
            await self._pack_store.confirm()
        self._store.report_damage(Keyspace.RUNS, key_of(slot.id), f"the run {slot.id!r} cannot be read: {problem}")
        slot.break_down(Parking(f"what is stored of it cannot be read: {problem}", "other"))

    def _is_in_the_directory(self, run_id: str) -> bool:
        return self._pack_store is not None and self._pack_store.place_of(run_id) is not None

    async def _load_kept_mail(self, slot: Slot, tail: LogChunk | None) -> None:
        """The rest of its log still says what became of a run that cannot be rebuilt, and holds its mail."""
        async for _, item in self._store.scan(Keyspace.LOG, key_of(slot.id), slot.filing.log_sequence):
            with suppress(Unreadable):
                await self._replay(slot, _load_chunk(item.data))
        if tail is not None:
            with suppress(Unreadable):
                await self._replay(slot, tail)

    async def entries(
        self, run_id: str, after_sequence: int, tail: list[Entry]
    ) -> AsyncIterator[tuple[int, list[Entry]]]:
        """A run's history, a chunk at a time with its sequence, and last `tail`. Entries may be repeated."""
        with suppress(Damaged, Unreadable):
            record, _ = await self._find_record(run_id)
            if record is not None and record.first_entries:
                yield after_sequence, record.first_entries
        async for _, item in self._store.scan(Keyspace.LOG, key_of(run_id), after_sequence):
            after_sequence = item.sequence
            with suppress(Unreadable):
                yield after_sequence, _load_chunk(item.data).entries
        yield after_sequence, tail

    async def rows(self, is_wanted: Callable[[str], bool], catalog: Catalog) -> AsyncIterator[Row]:
        """Of the runs with a key of their own, as their records have them. It reads every record in the store."""
        async for _, item in self._store.scan_keyspace(
            Keyspace.RUNS, 0, await self._store.last_sequence(Keyspace.RUNS)
        ):
            try:
                record = load_run(item.data)
            except Unreadable:
                continue
            if is_wanted(record.run) and (about := record.about or await self._about(record, catalog)):
                yield structs.replace(row_in(record), about=about)

    async def _about(self, record: RunRecord, catalog: Catalog) -> About | None:
        """Of a run that has had no snapshot."""
        async for _, entries in self.entries(record.run, 0, []):
            for entry in entries:
                if isinstance(entry.message, Start):
                    with suppress(Fault):
                        return catalog.about(entry.message.program, entry.time_us)
        return None

    async def forget(self, run_id: str, filing: Filing) -> Filing:
        """Up to known sequences only, so that a deposed owner cannot remove a later run of that id."""
        if filing.is_damaged or not (filing.revision or filing.packed):
            filing = await self._read_filing(run_id)
        if filing.log_sequence:
            await self._store.trim(Keyspace.LOG, key_of(run_id), filing.log_sequence + 1)
        if filing.revision:
            await self._store.trim(Keyspace.RUNS, key_of(run_id), filing.revision + 1)
        return Filing()

    async def _chunks(self, run_id: str, after: int) -> AsyncIterator[tuple[int, int, LogChunk]]:
        """Each with its sequence and size."""
        key = key_of(run_id)
        while (item := await self._store.read_next(Keyspace.LOG, key, after)) is not None:
            after = item.sequence
            yield after, len(item.data), _load_chunk(item.data)

    async def save(
        self, run_id: str, filing: Filing, tail: LogChunk, encoded_tail: bytes, record: RunRecord | None, now_us: int
    ) -> Filing:
        """Make `tail` durable, and `record` too if it is given and nobody has stored a later one."""
        if filing.is_damaged:
            filing = await self._read_filing(run_id)
        elif filing.packed is not None:
            filing = await self._give_own_key(run_id, filing.packed)
        while True:
            try:
                await self._write(run_id, filing, tail, encoded_tail, record, now_us)
            except Conflict:
                filing = await self._read_filing(run_id)
                if tail.previous < filing.last_serial < tail.entries[0].serial:
                    # The run was loaded without some of what is stored: a replicated server before 2.11 can answer
                    # from behind just after an election. A snapshot of it would bury those entries for good.
                    record, filing.was_misread = None, True
            else:
                return filing

    async def _give_own_key(self, run_id: str, packed: RunRecord) -> Filing:
        filing = Filing()
        while filing.snapshot_serial < packed.serial:
            try:
                await self._write_record(key_of(run_id), filing, packed)
            except Conflict:
                filing = await self._read_filing(run_id)
        return filing

    async def _write(
        self, run_id: str, filing: Filing, tail: LogChunk, encoded_tail: bytes, record: RunRecord | None, now_us: int
    ) -> None:
        key = key_of(run_id)
        if filing.revision == 0 == filing.log_sequence and len(encoded_tail) <= INLINE_BYTES:
            await self._write_record(
                key, filing, structs.replace(record or RunRecord(run_id), first_entries=tail.entries)
            )
            return
        entries = _after(filing.logged_serial, (*filing.first_entries, *tail.entries))
        may_ride = not (
            filing.log_sequence or filing.is_damaged or filing.snapshot_bytes + len(encoded_tail) > INLINE_BYTES
        )
        if may_ride and record is not None and record.outcome is not None and filing.last_serial < record.serial:
            await self._write_record(key, filing, structs.replace(record, first_entries=entries))  # It needs no log.
            return
        earlier_sequence, earlier_serial = filing.log_sequence, filing.logged_serial
        if entries:
            if filing.first_entries or len(entries) != len(tail.entries):
                encoded_tail = dump(LogChunk(filing.logged_serial, entries))
            filing.log_sequence = await self._store.append(Keyspace.LOG, key, encoded_tail, after=filing.log_sequence)
            filing.logged_serial = entries[-1].serial
        filing.first_entries = []
        if filing.is_damaged and (record is None or record.outcome is None):
            return  # Left as it is, for whoever repairs it.
        # A Python run's snapshot may be from the middle of the tail, and then the chunk just written comes after it.
        if record is not None and filing.snapshot_serial < record.serial and earlier_serial <= record.serial:
            log_sequence = filing.log_sequence if record.serial == filing.logged_serial else earlier_sequence
            milestones, cut = self._milestones(filing, log_sequence, now_us)
            if _is_long_queue(record, filing):  # Up to the snapshot before, which another owner may just be loading.
                milestones, cut = [(now_us, log_sequence)], filing.milestones[-1][1] + 1
            record = structs.replace(record, log_sequence=log_sequence, milestones=milestones)
            await self._write_record(key, filing, record)
            if cut:
                await self._store.trim(Keyspace.LOG, key, cut)
        elif filing.revision == 0:
            await self._write_record(key, filing, RunRecord(run_id))

    def _milestones(self, filing: Filing, log_sequence: int, now_us: int) -> tuple[list[tuple[int, int]], int]:
        """Those to keep, and the sequence below which history has had its time. The snapshot covers all that."""
        kept = [milestone for milestone in filing.milestones if milestone[0] > now_us - self._keep_history_us]
        cut = max((sequence for _, sequence in filing.milestones[: len(filing.milestones) - len(kept)]), default=0)
        if not kept or kept[-1][0] < now_us - self._keep_history_us / _MILESTONES:
            kept.append((now_us, log_sequence))
        return kept, cut

    async def _write_record(self, key: str, filing: Filing, record: RunRecord) -> None:
        encoded = dump(record)
        filing.revision = await self._store.append(Keyspace.RUNS, key, encoded, after=filing.revision)
        filing.snapshot_serial, filing.snapshot_bytes = record.serial, len(encoded)
        filing.first_entries, filing.milestones, filing.is_damaged = record.first_entries, record.milestones, False

    async def _find_record(self, run_id: str) -> tuple[RunRecord | None, Filing]:
        place = OWN_KEY if self._pack_store is None else self._pack_store.place_of(run_id)
        if place is None:
            return None, Filing()
        if place == OWN_KEY or self._pack_store is None:
            return await self._read_record(run_id)
        record = load_run(await self._pack_store.unpack(run_id, place))
        return record, Filing(packed=record)

    async def _read_record(self, run_id: str) -> tuple[RunRecord | None, Filing]:
        item = await self._store.read_last(Keyspace.RUNS, key_of(run_id))
        if item is None:
            return None, Filing()
        record = load_run(item.data)
        logged_serial = record.serial if record.log_sequence else 0
        size = len(item.data)
        if record.run != run_id or (record.about is None and record.snapshot is not None):
            raise Unreadable("a RunRecord with the wrong id, or with no workflow")
        return record, Filing(
            item.sequence,
            record.serial,
            size,
            record.first_entries,
            record.log_sequence,
            logged_serial,
            record.milestones,
        )

    async def _read_filing(self, run_id: str) -> Filing:
        try:
            _, filing = await self._read_record(run_id)
        except (Damaged, Unreadable):
            filing = Filing(await self._last_sequence(Keyspace.RUNS, run_id), is_damaged=True)
        try:
            item = await self._store.read_last(Keyspace.LOG, key_of(run_id))
            filing.log_sequence = 0 if item is None else item.sequence
            if item is not None:
                filing.logged_serial = _load_chunk(item.data).entries[-1].serial
        except (Damaged, Unreadable):
            filing.log_sequence, filing.is_damaged = await self._last_sequence(Keyspace.LOG, run_id), True
        return filing

    async def _last_sequence(self, keyspace: Keyspace, run_id: str) -> int:
        try:
            item = await self._store.read_last(keyspace, key_of(run_id))
        except Damaged as damage:
            return damage.sequence
        return 0 if item is None else item.sequence


def _is_long_queue(record: RunRecord, filing: Filing) -> bool:
    """Its history would only be further copies of the inputs that have passed through it."""
    is_queue = record.about is not None and record.about.workflow is None and record.run.startswith(GATE_PREFIX)
    return is_queue and filing.snapshot_bytes > INLINE_BYTES and bool(filing.milestones)


def _load_chunk(data: bytes) -> LogChunk:
    if not (chunk := load_chunk(data)).entries:
        raise Unreadable("a LogChunk with no entries")
    return chunk


def _after(serial: int, entries: Iterable[Entry]) -> list[Entry]:
    later = []
    for entry in entries:
        if entry.serial > serial:
            later.append(entry)
            serial = entry.serial
    return later
