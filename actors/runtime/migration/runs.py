"""Reads the runs of format 1, from a store or a backup.

There a run had a key of its own in the bucket, and under the same key a log. Only a run that had begun and ended
between two checkpoints lay in a pack. A directory for each partition said which was the case. A checkpoint that was cut
short may have written more than the partition's state knows of, which does no harm, as the journal has that too.
"""

from array import array
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from hashlib import blake2b

from msgspec import Raw

from callboard.actors.behaviours.messages import Fact, Outcome
from callboard.actors.runtime.protocol.formats import Unreadable, loader
from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.protocol.partition_records import PartitionState
from callboard.actors.runtime.protocol.records import (
    About,
    Deferred,
    Early,
    Family,
    Forgotten,
    LogChunk,
    RunRecord,
    SeenId,
)
from callboard.actors.runtime.storage.copying import StoredRun, ids_of
from callboard.actors.runtime.storage.packs import pack_in
from callboard.actors.runtime.storage.reading import Confirm, Readable, not_an_owner
from callboard.actors.runtime.storage.run_directory import print_of
from callboard.actors.runtime.storage.run_writer import Stretch
from callboard.bus.broker import Damaged, Keyspace

DIRECTORY, PACKS = "directory", "packs"
"""With a dot and the partition's number, the keys of those lists: the first in the ledger, the second in the log."""
OWN_KEY = 0
"""The place of a run that has a key in the bucket. Any other place is the sequence of a pack."""

_BUCKETS = 1024
_TAG_BYTES = 8


class OldRecord(Fact, frozen=True):
    run: str
    serial: int = 0
    about: About | None = None
    snapshot: bytes | None = None
    outcome: Outcome | None = None
    seen_ids: dict[str, SeenId] = {}
    early: list[Early] = []
    log_sequence: int = 0
    """The later entries are in chunks past this one."""
    first_entries: list[Raw] = []
    milestones: list[tuple[int, int]] = []
    seen_hashes: dict[int, bytes] = {}
    backlog: list[Deferred] = []
    family: Family | None = None


class OldChunk(Fact, frozen=True):
    previous: int
    entries: list[Raw]


class OldDirectoryPage(Fact, frozen=True):
    position: int
    """Of the journal. A page from before the last one read is a deposed owner's."""
    changes: dict[bytes, int | None] = {}
    buckets: dict[int, tuple[bytes, bytes]] = {}
    """Whole ones, tags and then places, that replace what was there."""
    size: int | None = None
    """How many runs the directory holds after this page."""


_load_record, _load_chunk, _load_page = loader(OldRecord), loader(OldChunk), loader(OldDirectoryPage)


def key_of(run_id: str) -> str:
    return blake2b(run_id.encode(), digest_size=16).hexdigest()


class OldRuns:
    def __init__(
        self, store: Readable, partitions: int, states: dict[int, PartitionState], confirm: Confirm = not_an_owner
    ) -> None:
        """`states` are of the partitions that are wanted, each with its journal applied and its tails carried."""
        self._store = store
        self._partitions = partitions
        self._states = states
        self._confirm = confirm
        self._places: dict[int, dict[bytes, int]] = {}
        """By partition and fingerprint, of the runs that have yet to be given."""
        self._rebuilt: set[int] = set()
        """Partitions whose directory is lost, so that every key counts."""

    async def read(self) -> AsyncIterator[StoredRun]:
        for partition in self._states:
            self._places[partition] = await self._directory(partition)
        async for run in self._with_keys():
            yield run
        for partition, places in self._places.items():
            async for sequence, run_id, part in self._packed(partition):
                if places.get(fingerprint := print_of(run_id)) == sequence and (old := _record_in(part)):
                    del places[fingerprint]
                    yield StoredRun(run_id, _converted(old), self._log(old, is_packed=True))
            for run_id in sorted(await ids_of(self._store, partition, places)):
                if not _is_forgotten(self._states[partition].carried.get(run_id)):
                    await self._confirm()
                    self._store.report_damage(Keyspace.RUNS, key_of(run_id), f"the record of {run_id!r} is lost")
                    yield StoredRun(run_id, None, self._log(OldRecord(run_id)))

    async def _with_keys(self) -> AsyncIterator[StoredRun]:
        """A late write moves a key past the end of a scan, so the rest is scanned once more."""
        after = 0
        for _ in range(2):
            end = await self._store.last_sequence(Keyspace.RUNS)
            async for key, item in self._store.scan_keyspace(Keyspace.RUNS, after, end):
                if "." in key:  # It is in the new format.
                    continue
                if (old := _record_in(item.data)) is None or key_of(old.run) != key:
                    for partition in self._rebuilt:
                        self._places[partition][_normalized(bytes.fromhex(key[:20]))] = OWN_KEY
                elif (partition := partition_of(old.run, self._partitions)) in self._places:
                    places, fingerprint = self._places[partition], print_of(old.run)
                    if places.get(fingerprint) == OWN_KEY or partition in self._rebuilt:
                        places.pop(fingerprint, None)
                        yield StoredRun(old.run, _converted(old), self._log(old))
            after = end

    async def _packed(self, partition: int) -> AsyncIterator[tuple[int, str, bytes]]:
        async for key, item in self._store.scan(Keyspace.LOG, f"{PACKS}.{partition}", keeps_damaged=True):
            for run_id, part in (await pack_in(self._store, Keyspace.LOG, key, item)).items():
                yield item.sequence, run_id, part

    async def _log(self, old: OldRecord, *, is_packed: bool = False) -> AsyncIterator[Stretch]:
        if old.first_entries:
            yield Stretch(0, old.first_entries, True)
        key, after = key_of(old.run), 0
        while not is_packed:
            chunk = OldChunk(0, [])
            try:
                if (item := await self._store.read_next(Keyspace.LOG, key, after)) is None:
                    return
                after = item.sequence
                chunk = _load_chunk(item.data)
            except (Damaged, Unreadable) as error:
                after = error.sequence if isinstance(error, Damaged) else after
                self._store.report_damage(Keyspace.LOG, key, f"a piece of the log of {old.run!r} is lost: {error}")
            yield Stretch(chunk.previous, chunk.entries, after > old.log_sequence)

    async def _directory(self, partition: int) -> dict[bytes, int]:
        # Format 1 had a position of the journal where the directory's last page now is.
        if (position := self._states[partition].directory_page) is not None:
            with suppress(Unreadable):
                return await self._stored_directory(partition, position)
        self._rebuilt.add(partition)
        return {print_of(run_id): sequence async for sequence, run_id, _ in self._packed(partition)}

    async def _stored_directory(self, partition: int, needed_position: int) -> dict[bytes, int]:
        buckets, last = defaultdict[bytes, dict[bytes, int]](dict), OldDirectoryPage(0)
        async for _, item in self._store.scan(Keyspace.LEDGER, f"{DIRECTORY}.{partition}", keeps_damaged=True):
            if (page := _load_page(item.data)).position < last.position:
                continue
            for number, (tags, places) in (last := page).buckets.items():
                bucket, starts = number.to_bytes(2), range(0, len(tags), _TAG_BYTES)
                prints = (bucket + tags[start : start + _TAG_BYTES] for start in starts)
                buckets[bucket] = dict(zip(prints, array("Q", places), strict=True))
            for change, place in page.changes.items():
                fingerprint = _normalized(change)
                buckets[fingerprint[:2]].pop(fingerprint, None)
                if place is not None:
                    buckets[fingerprint[:2]][fingerprint] = place
        if last.position < needed_position or last.size not in (None, sum(map(len, buckets.values()))):
            raise Unreadable("a page is missing")
        return {fingerprint: place for bucket in buckets.values() for fingerprint, place in bucket.items()}


def _normalized(fingerprint: bytes) -> bytes:
    """Format 1 kept bits of the hash that it did not use."""
    return (int.from_bytes(fingerprint[:2]) % _BUCKETS).to_bytes(2) + fingerprint[2:]


def _record_in(data: bytes) -> OldRecord | None:
    try:
        return _load_record(data)
    except Unreadable:
        return None


def _converted(old: OldRecord) -> RunRecord:
    rest = old.seen_ids, old.early, old.seen_hashes, old.backlog, old.family
    return RunRecord(old.run, old.serial, old.about, old.snapshot, old.outcome, *rest)


def _is_forgotten(tail: LogChunk | None) -> bool:
    """Its key may rightly be gone."""
    return tail is not None and any(type(entry.message) is Forgotten for entry in tail.entries)
