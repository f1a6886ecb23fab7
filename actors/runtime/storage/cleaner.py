"""Gives back the room that a partition's runs no longer need.

A pack goes when none of its records is current, and packs that are small or mostly outdated are merged. The log is
trimmed from its front as history expires, but only up to the lowest floor. An ended run's floor goes when the run does,
which is before its page is twice as old as history gets. A floor that is older than that belongs to a run that needs
those entries to be rebuilt, and its log is copied to the end.

Nothing is removed until the directory that does without it is saved, and a deposed owner cannot save one.
"""

import time
from collections.abc import AsyncIterator
from contextlib import suppress

from callboard.actors.runtime.protocol.filing import Place, load_filed_run
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.storage.directory_store import DirectoryStore
from callboard.actors.runtime.storage.pack_store import PackStore, key_of_pack
from callboard.actors.runtime.storage.run_directory import print_of
from callboard.actors.runtime.storage.run_log import RunLog
from callboard.actors.runtime.storage.run_writer import LOST, Filing, RunWriter, Stretch, several_at_once
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store

_FEWEST_TO_MERGE = 16
"""More than two, since a merge may leave one small pack of live runs and one of ended runs."""
_MOST_TO_MERGE = 48
_MARKS_PER_RETENTION = 16
_RETENTIONS_UNTIL_COPIED = 2.25
_PAGES_PER_COPY = 8
_COPIED_BYTES_PER_SEC = 4096
"""Copying keeps pace with new history, and goes this fast where there is none."""
_SEQUENCES_PER_TRIM = 1024
"""The server takes no write to the log during a trim, and may sync once for each page."""
_LOOK_AGAIN_SEC = 1.0
_RUNS_SCANNED_PER_SEC = 25_000
"""Finding the floors means looking at every run's place, so a large directory is looked at less often."""
_SWEEP_INTERVAL_SEC = 3600
_WHOLE_KEY = 1 << 62


class Cleaner:
    def __init__(
        self,
        store: Store,
        pack_store: PackStore,
        directory_store: DirectoryStore,
        writer: RunWriter,
        marks: list[tuple[int, int]],
        keep_history_sec: float,
    ) -> None:
        """`marks` is saved with the partition's state, and kept up to date here."""
        self._store = store
        self._pack_store = pack_store
        self._directory_store = directory_store
        self._directory = directory_store.directory
        self._writer = writer
        self._marks = marks
        self._keep_us = round(keep_history_sec * 1e6)
        self._damaged_packs = {LOST.pack}
        """They stay as they are, for whoever repairs them."""
        self._has_new_packs = True
        self._trim_before = self._trimmed_before = 0
        self._looked_at = self._scanned_at = self._swept_at = -float(_SWEEP_INTERVAL_SEC)
        self._to_copy: dict[int, list[bytes]] = {}
        """By the page at their head."""
        self._copying_debt = 0.0
        self._logged_bytes_counted = 0

    def note_filed(self, now_us: int) -> None:
        self._has_new_packs = True
        marks, page = self._marks, self._writer.last_page
        if page and not (marks and marks[-1][1] >= page):
            if len(marks) > 1 and 0 <= now_us - marks[-2][0] < self._keep_us // _MARKS_PER_RETENTION:
                now_us = max(now_us, marks.pop()[0])
            marks.append((now_us, page))

    def expired_through(self, now_us: int, retentions: float = 1) -> int:
        """The last page that is that old. A mark from a clock that was ahead holds up none of the later ones."""
        page = 0
        for at_us, last_page in self._marks:
            if at_us <= now_us - retentions * self._keep_us:
                page = last_page
            elif at_us <= now_us:
                break
        return page

    def has_work(self, now_us: int) -> bool:
        if self._directory_store.is_unsaved:
            return False
        if self._has_new_packs and len(self._sparse_packs()) >= _FEWEST_TO_MERGE:
            return True
        self._has_new_packs = False
        if (since_sec := time.monotonic() - self._looked_at) >= _LOOK_AGAIN_SEC:
            self._look_at_the_log(now_us, since_sec)
        if self._trimmed_before < self._trim_before or (self._to_copy and self._copying_debt <= 0):
            return True
        return time.monotonic() - self._swept_at >= _SWEEP_INTERVAL_SEC

    async def work(self, now_us: int) -> None:
        """A bounded share of each job. Call it between checkpoints, while the directory is saved."""
        if time.monotonic() - self._swept_at >= _SWEEP_INTERVAL_SEC:
            await self._sweep()
        if self._trimmed_before < self._trim_before:
            await self._trim_log()
        if len(sparse := self._sparse_packs()) >= _FEWEST_TO_MERGE:
            await self._merge(sorted(sparse, key=self._directory.live_bytes.__getitem__)[:_MOST_TO_MERGE])
        if self._to_copy and self._copying_debt <= 0:
            await self._copy_logs()
            self.note_filed(now_us)

    async def remove_emptied(self) -> None:
        """Once the directory is saved."""
        emptied, self._directory.emptied = self._directory.emptied, []
        await several_at_once(self._remove(pack) for pack in emptied if pack not in self._directory.live_bytes)

    async def _remove(self, pack: int) -> None:
        self._pack_store.cache.drop(pack)
        await self._store.trim(Keyspace.RUNS, key_of_pack(self._pack_store.partition, pack), _WHOLE_KEY)

    async def _sweep(self) -> None:
        """For what a crash or a late write has left. A successor's packs have higher numbers than any of this owner."""
        self._swept_at = time.monotonic()
        keys = await self._store.keys_below(Keyspace.RUNS, str(self._pack_store.partition))
        numbers = (int(number) for key in keys if (number := key.rpartition(".")[2]).isdecimal())
        self._directory.emptied = [number for number in numbers if number <= self._writer.next_pack]
        await self.remove_emptied()

    def _sparse_packs(self) -> list[int]:
        return [pack for pack in self._directory.sparse_packs() if pack not in self._damaged_packs]

    async def _merge(self, packs: list[int]) -> None:
        records: list[tuple[str, bytes, Place]] = []

        async def take_current(pack: int) -> None:
            live_bytes = self._directory.live_bytes[pack]
            parts = self._pack_store.cache.parts(pack) or await self._pack_store.read(pack) or {}
            for run_id, part in parts.items():
                if (place := self._directory.get(print_of(run_id))) is not None and place.pack == pack:
                    records.append((run_id, part, place))
                    live_bytes -= place.size
            if live_bytes:
                self._damaged_packs.add(pack)

        await several_at_once(take_current(pack) for pack in packs)
        await self._writer.repack(records)

    def _look_at_the_log(self, now_us: int, since_sec: float) -> None:
        self._looked_at, logged_bytes = time.monotonic(), self._writer.logged_bytes
        paid = logged_bytes - self._logged_bytes_counted + since_sec * _COPIED_BYTES_PER_SEC
        self._copying_debt, self._logged_bytes_counted = max(self._copying_debt - paid, 0), logged_bytes
        if (before := self.expired_through(now_us) + 1) <= max(self._trim_before, 1):
            return
        if self._looked_at - self._scanned_at < len(self._directory) / _RUNS_SCANNED_PER_SEC:
            return
        self._scanned_at = self._looked_at
        self._trim_before = min(before, self._directory.lowest_floor() or before)
        stale_through = self.expired_through(now_us, _RETENTIONS_UNTIL_COPIED)
        if self._trim_before <= stale_through and not self._to_copy:
            for fingerprint, place in self._directory.items(floor_below=stale_through + 1):
                self._to_copy.setdefault(place.head, []).append(fingerprint)
        while len(self._marks) > 1 and self._marks[1][1] <= stale_through:
            del self._marks[0]

    async def _trim_log(self) -> None:
        key = self._pack_store.log_key
        first = await self._store.first_sequence(Keyspace.LOG, key) or self._trim_before
        if first < (before := min(self._trim_before, first + _SEQUENCES_PER_TRIM)):
            if not self._marks or before > self._marks[-1][1]:  # An empty stream can lose count in a crash.
                await self._writer.write_blank_page()
            await self._store.trim(Keyspace.LOG, key, before)
        self._trimmed_before = before

    async def _copy_logs(self) -> None:
        logged_bytes, filings = self._writer.logged_bytes, []
        for head in sorted(self._to_copy)[:_PAGES_PER_COPY]:
            places = {key: place for key in self._to_copy.pop(head) if (place := self._place_at(key, head))}
            for run_id in await self._pack_store.read(-head) or ():
                if (place := places.pop(fingerprint := print_of(run_id), None)) is not None:
                    filings.append(filing := Filing(run_id, fingerprint, place))
                    await self._writer.copy_log(filing, self._stretches(run_id, place))
            for fingerprint, place in places.items():  # Their last pieces are lost, and with them all the rest.
                await self._pack_store.confirm()
                self._directory_store.note(fingerprint, Place(place.pack, place.size, place.head))
        await self._writer.write(filings)
        self._copying_debt += 2 * (self._writer.logged_bytes - logged_bytes)  # Half of that is paid by itself.

    def _place_at(self, fingerprint: bytes, head: int) -> Place | None:
        """None if it has been filed or forgotten since."""
        place = self._directory.get(fingerprint)
        return place if place is not None and place.head == head else None

    async def _stretches(self, run_id: str, place: Place) -> AsyncIterator[Stretch]:
        async for page, piece in RunLog(self._pack_store, run_id).forwards(place.head, place.floor - 1):
            if piece is not None:
                yield Stretch(piece.previous, piece.entries, True)
            elif not await self._is_only_history(run_id, place, page):
                yield Stretch(0, [], True)

    async def _is_only_history(self, run_id: str, place: Place, page: int) -> bool:
        """An ended run's floor can lie before what is trimmed, if the clock has gone back or the retention grown."""
        if (part := await self._pack_store.part(place.pack, run_id)) is not None:
            with suppress(Unreadable):
                return page <= load_filed_run(part).replay_after
        return False
