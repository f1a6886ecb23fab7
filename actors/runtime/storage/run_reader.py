"""Rebuilds a run from its record, its log and what the journal has of it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from msgspec import structs

from callboard.actors.behaviours.messages import Start
from callboard.actors.behaviours.world import Fault
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.protocol.filing import FiledRun, LogPiece, Place, load_filed_run
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.records import (
    About,
    Early,
    Entry,
    Forgotten,
    LogChunk,
    Parking,
    Row,
    decode_entry,
    decode_record,
)
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.snapshot_policy import CHUNK_COST
from callboard.actors.runtime.storage.pack_store import PackStore, key_of_pack
from callboard.actors.runtime.storage.run_directory import RunDirectory, print_of
from callboard.actors.runtime.storage.run_index import row_in
from callboard.actors.runtime.storage.run_log import RunLog
from callboard.bus.broker import Keyspace

_REPLAY_COST_PER_PAUSE = 64 * 1024
_CATCHING_UP_SEC = 1.0


class _Missing(Exception):
    """A part is not where the directory had it."""


class RunReader:
    def __init__(self, pack_store: PackStore, directory: RunDirectory, catalog: Catalog) -> None:
        self._pack_store = pack_store
        self._directory = directory
        self._catalog = catalog

    def place_of(self, run_id: str) -> Place | None:
        return self._directory.get(print_of(run_id))

    def needs_loading(self, run_id: str) -> bool:
        return (place := self.place_of(run_id)) is not None and self._snapshot_in_memory(run_id, place) is None

    def recall(self, run_id: str) -> Slot | None:
        """From memory alone, a run of which the journal has nothing. None if it has to be loaded."""
        if (place := self.place_of(run_id)) is None:
            return Slot(run_id, self._catalog)
        if (filed := self._snapshot_in_memory(run_id, place)) is None:
            return None
        try:
            slot = self._slot_of(filed, run_id)
        except Unreadable:
            return None
        slot.loaded()
        return slot

    def _snapshot_in_memory(self, run_id: str, place: Place) -> FiledRun | None:
        filed = self._pack_store.record_in_memory(place.pack, run_id)
        return filed if filed is not None and filed.is_snapshot and filed.replay_after == place.head else None

    def _slot_of(self, filed: FiledRun, run_id: str, broken_by: Parking | None = None) -> Slot:
        record = decode_record(filed.record)
        if record.run != run_id or (record.about is None and record.snapshot is not None):
            raise Unreadable("a RunRecord with the wrong id, or with no workflow")
        slot = Slot(run_id, self._catalog, record, broken_by)
        slot.snapshot_bytes = len(filed.record)
        return slot

    async def load(self, run_id: str, tail: LogChunk | None, broken_by: Parking | None = None) -> Slot:
        """`tail` is a copy of what the journal had for the run when this was called.

        With `broken_by`, none of the run's own code is run.
        """
        patience_sec = _CATCHING_UP_SEC if self._pack_store.store.has_old_replicas else 0
        while True:
            place, slot = self.place_of(run_id), Slot(run_id, self._catalog, None, broken_by)
            replayed_to = 0
            try:
                if place is not None:
                    filed = await self._filed(run_id, place)
                    slot, replayed_to = self._slot_of(filed, run_id, broken_by), filed.replay_after
                    if not filed.is_snapshot:
                        await self._replay(slot, LogChunk(0, [*map(decode_entry, filed.entries)]))
                    async for page, piece in RunLog(self._pack_store, run_id).forwards(place.head, replayed_to):
                        await self._replay_piece(slot, piece)
                        replayed_to = page
                if tail is not None:
                    await self._replay(slot, tail)
            except (_Missing, Unreadable) as error:
                if isinstance(error, _Missing) and (self.place_of(run_id) != place or patience_sec):
                    slot.discard()
                    if self.place_of(run_id) == place:  # Or else it was moved meanwhile.
                        await asyncio.sleep(patience_sec)
                        patience_sec = 0
                    continue
                await self._break_down(slot, error, place)
                await self._load_kept_mail(slot, place, replayed_to, tail)
            return slot

    async def rows(self) -> AsyncIterator[Row]:
        """As the runs' records have them. It reads every record of the partition."""
        for pack in list(self._directory.live_bytes):
            for run_id, part in (await self._pack_store.read(pack) or {}).items():
                if (place := self.place_of(run_id)) is not None and place.pack == pack:
                    with suppress(Unreadable):
                        record = decode_record((filed := load_filed_run(part)).record)
                        if not filed.has_ended and (about := record.about or await self._about(filed, place)):
                            yield structs.replace(row_in(record), about=about)

    async def _about(self, filed: FiledRun, place: Place) -> About | None:
        """Of a run that has had no snapshot."""
        entries = filed.entries
        if not entries:
            _, piece = await anext(RunLog(self._pack_store, filed.run).forwards(place.head), (0, None))
            entries = [] if piece is None else piece.entries
        for entry in map(decode_entry, entries):
            if isinstance(entry.message, Start):
                with suppress(Fault):
                    return self._catalog.about(entry.message.program, entry.time_us, entry.message.lineage.labels)
        return None

    async def _filed(self, run_id: str, place: Place) -> FiledRun:
        if (part := await self._pack_store.part(place.pack, run_id)) is None:
            raise _Missing("its record is missing or damaged")
        return self._pack_store.opened(place.pack, run_id, part)

    async def _replay_piece(self, slot: Slot, piece: LogPiece | None) -> None:
        if piece is None or not piece.entries:
            raise _Missing("a piece of its log is missing or damaged")
        slot.replay_cost += sum(map(len, piece.entries)) + CHUNK_COST
        await self._replay(slot, LogChunk(piece.previous, [*map(decode_entry, piece.entries)]))

    async def _replay(self, slot: Slot, chunk: LogChunk) -> None:
        # What came before a start, or before its run was forgotten, may rightly be gone.
        has_gap = chunk.previous > slot.serial and not isinstance(chunk.entries[0].message, (Start, Early, Forgotten))
        if has_gap and slot.fault is None:
            problem = f"its log has a gap between entries {slot.serial} and {chunk.previous}"
            await self._break_down(slot, problem, self.place_of(slot.id))
        pause_at = slot.replay_cost + _REPLAY_COST_PER_PAUSE
        for entry in _after(slot.serial, chunk.entries):
            try:
                slot.replay(entry)
            except Exception as error:  # Entries may each decode, and yet not fit together.
                raise Unreadable(f"entry {entry.serial} does not fit those before it: {error!r}") from None
            if slot.replay_cost > pause_at:
                pause_at = slot.replay_cost + _REPLAY_COST_PER_PAUSE
                await asyncio.sleep(0)  # Other runs go on meanwhile.

    async def _break_down(self, slot: Slot, problem: object, place: Place | None) -> None:
        pack_store, pack = self._pack_store, 0 if place is None else place.pack
        await pack_store.confirm()
        pack_store.forget(pack)  # The next try reads it again, in case it has been repaired.
        key = key_of_pack(pack_store.partition, pack)
        pack_store.store.report_damage(Keyspace.RUNS, key, f"the run {slot.id!r} cannot be read: {problem}")
        slot.break_down(Parking(f"what is stored of it cannot be read: {problem}", "other"))

    async def _load_kept_mail(self, slot: Slot, place: Place | None, after: int, tail: LogChunk | None) -> None:
        """The rest of its log still says what became of a run that cannot be rebuilt, and holds its mail."""
        async for _, piece in RunLog(self._pack_store, slot.id).forwards(0 if place is None else place.head, after):
            with suppress(_Missing, Unreadable):
                await self._replay_piece(slot, piece)
        if tail is not None:
            with suppress(Unreadable):
                await self._replay(slot, tail)


def _after(serial: int, entries: Iterable[Entry]) -> list[Entry]:
    later = []
    for entry in entries:
        if entry.serial > serial:
            later.append(entry)
            serial = entry.serial
    return later
