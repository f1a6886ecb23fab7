"""Fills an empty store from a backup, with any number of partitions.

Each run goes to its new partition with its timer, its mail and its part of the journal. The new store then looks like
one whose nodes have just crashed, and a node recovers it in the usual way.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from msgspec import structs

from callboard.actors.runtime.backup.backup import COPIED
from callboard.actors.runtime.backup.backup_file import EVENTS, BackupFile, Manifest, SavedPartition, load_event
from callboard.actors.runtime.backup.saved_runs import SavedRuns
from callboard.actors.runtime.cluster.membership import last_heartbeats
from callboard.actors.runtime.driver.stream_reader import FIRST_STORED_AT
from callboard.actors.runtime.migration.migration import migrate_the_rest
from callboard.actors.runtime.migration.runs import DIRECTORY
from callboard.actors.runtime.partition.cursors import recall_cursors
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.formats import Unreadable, dump, encoded
from callboard.actors.runtime.protocol.mail import (
    PARTITION_SENDER,
    QUERIES,
    ROUTER,
    Claim,
    Envelope,
    Forward,
    Gone,
    Holding,
    MailBatch,
    load_mail,
    partition_of,
)
from callboard.actors.runtime.protocol.partition_records import (
    JournalRecord,
    PartitionState,
    Sender,
    StorageState,
    StoreFormat,
    Touch,
    load_store_format,
    load_timer_page,
)
from callboard.actors.runtime.protocol.records import Row, load_index_page
from callboard.actors.runtime.protocol.trouble import SHORTAGE_KEY
from callboard.actors.runtime.storage.copying import RunCopier, StoredRun
from callboard.actors.runtime.storage.dead_letters import Place
from callboard.actors.runtime.storage.directory_store import PLACES
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.run_index import ENDED, LIVE, RunIndex, merge_rows, row_in
from callboard.actors.runtime.storage.store_format import STORE_KEY
from callboard.actors.runtime.storage.timer_buckets import TIMERS, TimerBuckets
from callboard.bus.broker import Keyspace, NoAnswer
from callboard.bus.outside import Incoming
from callboard.bus.store.store import Store
from callboard.spec.errors import Refused, Unavailable

_Page = TypeVar("_Page")

_OWNER = "restore.0"
_SENDER = f"{PARTITION_SENDER}restore"
_RUNS_PER_RECORD = 200


class Restore:
    def __init__(self, store: Store, file: BackupFile, manifest: Manifest, partitions: int) -> None:
        self._store = store
        self._file = file
        self._manifest = manifest
        self._runs = SavedRuns(file)
        self._old = self._runs.partitions
        # Past every old one, since entries are told apart by their serials, and dead letters by their positions.
        position = max(saved.state.position for saved in self._old)
        serial = max(saved.state.serial for saved in self._old)
        self._states = [PartitionState(position, serial=serial, owner=_OWNER) for _ in range(partitions)]
        self._journals = [Journal(store, index) for index in range(partitions)]
        self._storage = [StorageState() for _ in range(partitions)]
        self._copier = RunCopier(store, partitions, dict.fromkeys(range(partitions), position))
        self._live: dict[str, Row] = {}
        """With those that have ended since they were listed."""
        self._unfiled = {run_id for saved in self._old for run_id in saved.tails}
        self._numbers = [0] * partitions

    async def run(self, *, is_paused: bool) -> int:
        """Gives the number of runs."""
        store, partitions = self._store, len(self._states)
        await self._claim_the_store()
        with self._runs.filed() as runs:
            await self._copier.copy(self._noting(runs, is_index_whole=self._read_live_rows()))
        await self._copy_the_rest()
        await self._write_index()
        await self._write_events()
        for saved in self._old:
            self._share_out(saved.state)
        for index in range(partitions):
            await self._write_partition(index)
        for index, saved in enumerate(self._old):
            await self._forward_mail(index, saved)
        if self._runs.is_old:
            await migrate_the_rest(store, partitions, [letter for saved in self._old for letter in saved.dead_letters])
        await store.append(Keyspace.META, STORE_KEY, dump(StoreFormat(partitions, is_paused)))
        return self._copier.count + len(self._unfiled)

    async def _claim_the_store(self) -> None:
        store = self._store
        item = await store.read_last(Keyspace.META, STORE_KEY)
        if item is None or not load_store_format(item.data).is_being_restored:
            counts = [
                await store.count(keyspace) for keyspace in (*COPIED, Keyspace.MAIL) if keyspace is not Keyspace.META
            ]
            events = store.outside and await store.outside.describe(store.outside.events_stream)
            if any(counts) or (events and events.last_matching) or await last_heartbeats(store):
                raise Refused(
                    "the store is in use; restore into a new --data folder or another --prefix, with no node running"
                )
        # META goes last, since it has the mark that lets a restore which was cut short begin again.
        for keyspace in sorted(Keyspace, key=lambda keyspace: keyspace is Keyspace.META):
            await store.clear(keyspace)
        await store.provision_partitions(len(self._states))
        await store.append(Keyspace.META, STORE_KEY, dump(StoreFormat(len(self._states), is_being_restored=True)))

    async def _append_once(self, keyspace: Keyspace, key: str, data: bytes, last: dict[str, int]) -> int:
        last[key] = await self._store.append(keyspace, key, data, after=last.get(key, 0))
        return last[key]

    async def _noting(self, runs: AsyncIterator[StoredRun], *, is_index_whole: bool) -> AsyncIterator[StoredRun]:
        """Passes the runs on, and makes index rows from their records if a page of the index was damaged."""
        async for run in runs:
            self._unfiled.discard(run.run)
            listed = self._live.get(run.run)
            if not is_index_whole and run.record is not None and (listed is None or listed.serial < run.record.serial):
                self._live[run.run] = row_in(run.record)
            yield run

    async def _copy_the_rest(self) -> None:
        """Leaves out what depends on the number of partitions."""
        for keyspace, left_out in (
            (Keyspace.META, (STORE_KEY, SHORTAGE_KEY, "partition")),
            (Keyspace.LEDGER, (LIVE, ENDED, TIMERS, DIRECTORY, PLACES)),
            (Keyspace.RECORDS, ()),
            (Keyspace.STATE, ()),
        ):
            last: dict[str, int] = {}
            for key, item in self._file.items(keyspace.value):
                if key.partition(".")[0] not in left_out:
                    await self._append_once(keyspace, key, item.data, {} if keyspace.keeps_last_only else last)

    def _ledger(self, first_word: str, load: Callable[[bytes], _Page]) -> Iterator[tuple[int, _Page | None]]:
        """A damaged page is None."""
        for key, item in self._file.items(Keyspace.LEDGER.value):
            if key.partition(".")[0] == first_word:
                try:
                    yield item.sequence, load(item.data)
                except Unreadable:
                    yield item.sequence, None

    async def _write_index(self) -> None:
        indexes = [
            RunIndex(self._store, index, journal, self._storage[index], 0)
            for index, journal in enumerate(self._journals)
        ]
        ended = sorted((page.written_at_us, at) for at, page in self._ledger(ENDED, load_index_page) if page)
        for written_at_us, sequence in ended:
            for _, item in self._file.items(Keyspace.LEDGER.value, sequence, sequence):
                for index, rows in zip(indexes, self._by_partition(load_index_page(item.data).rows), strict=True):
                    await index.add([], rows, written_at_us)
        live = self._live
        shares = self._by_partition(row for row in live.values() if not row.has_ended)
        for index, storage, rows in zip(indexes, self._storage, shares, strict=True):
            await index.add(rows, [], self._manifest.taken_at_us)
            storage.rows_compacted, storage.live_pages = len(rows), 0
        for _, page in self._ledger(TIMERS, load_timer_page):  # A page that was damaged might have named any run.
            self._set_timers(page.timers if page else dict.fromkeys(live, 1))

    def _read_live_rows(self) -> bool:
        """Gives whether all could be read."""
        is_whole = True
        for _, page in self._ledger(LIVE, load_index_page):
            merge_rows(self._live, page.rows if page else ())
            is_whole &= page is not None
        return is_whole

    def _by_partition(self, rows: Iterable[Row]) -> list[list[Row]]:
        shares: list[list[Row]] = [[] for _ in self._states]
        for row in rows:
            shares[partition_of(row.id, len(shares))].append(row)
        return shares

    async def _write_events(self) -> None:
        old, router, outside = self._old[ROUTER].state, self._states[ROUTER], self._store.outside
        recall_cursors([saved.state for saved in self._old])
        router.catalog, router.sources = old.catalog, dict(old.sources)
        own = router.sources.pop(self._manifest.events_stream or "", None)
        if outside is None:
            return
        if own is not None:
            router.sources[outside.events_stream] = structs.replace(own, created="")
        router.restored_events = self._manifest.events_after + self._file.count(EVENTS)

        def events() -> Iterator[Incoming]:
            for _, item in self._file.items(EVENTS):
                saved = load_event(item.data)
                headers = saved.headers | {FIRST_STORED_AT: str(item.stored_at_us)}
                was_restored = item.sequence <= old.restored_events
                yield Incoming(saved.subject, saved.headers if was_restored else headers, saved.data)

        try:
            await outside.refill_events(self._manifest.events_after, events())
        except NoAnswer as cause:
            raise Unavailable(f"the restore was cut short; run it again: {cause}") from None

    def _state_of(self, run_id: str) -> PartitionState:
        return self._states[partition_of(run_id, len(self._states))]

    def _set_timers(self, timers: dict[str, int]) -> None:
        """The earliest counts: a run that is woken for nothing says when it wants to be."""
        for run_id, due_us in timers.items():
            known = self._state_of(run_id).timers
            known[run_id] = min(due_us, known.get(run_id, due_us))

    def _share_out(self, old: PartitionState) -> None:
        self._set_timers(old.timers)
        for run_id, deliveries in old.held.items():
            self._state_of(run_id).held[run_id] = deliveries
        for run_id in old.busy:
            self._state_of(run_id).busy[run_id] = None
        for run_id in old.lacking:
            self._state_of(run_id).lacking[run_id] = None
        for address, throttled in old.throttled.items():
            self._state_of(address.run).throttled[address] = throttled
        for address, placement in old.placements.items():
            if placement.order is not None:  # Those with a holder are lost to this store.
                self._state_of(address.run).placements[address] = placement

    async def _write_partition(self, index: int) -> None:
        state, journal, storage = self._states[index], self._journals[index], self._storage[index]
        await self._copier.finish(index, storage, Clock().now_us())
        buckets = TimerBuckets(self._store, index, storage.buckets)
        for start_us, timers in Fold(state).take_distant(Clock().now_us(), storage.buckets).items():
            await buckets.file(start_us, timers)
        await journal.save_state(dump(storage.within(encoded(state))))
        touches = (
            (
                run_id,
                Touch(tail.previous, tail.entries, old.timers.get(run_id), run_id in old.busy, run_id in old.lacking),
            )
            for saved in self._old
            for old in (saved.state,)
            for run_id, tail in saved.tails.items()
            if self._state_of(run_id) is state
        )
        # Each goes to the partition that its id names, if that still exists, to be filed ahead of its later ones.
        unfiled = (letter for saved in self._old for letter in saved.dead_letters)
        letters = [letter for letter in unfiled if Place.of(letter.id).partition % len(self._states) == index]
        while (some := dict(islice(touches, _RUNS_PER_RECORD))) or letters:
            state.position += 1
            await journal.append(JournalRecord(state.position, _OWNER, touches=some, dead_letters=letters))
            letters = []

    async def _forward_mail(self, receiver: int, saved: SavedPartition) -> None:
        """What the old partition had yet to apply: first its stream, then what the senders had not stored."""
        batches: list[Iterable[tuple[MailBatch, int]]] = [self._stored_mail(receiver)]
        for index, sender in enumerate(self._old):
            unsent = MailBatch(f"{PARTITION_SENDER}{index}", tuple(sender.state.outbox.get(receiver, ())))
            batches.append([(unsent, self._manifest.taken_at_us)])
        for mail, stored_at_us in (batch for some in batches for batch in some):
            sender_state = saved.state.senders.setdefault(mail.sender, Sender())
            shares: dict[int, list[Envelope]] = {}
            for envelope in mail.envelopes:
                if envelope.number > sender_state.highest:
                    sender_state.highest = envelope.number
                    call = envelope.content.call if type(envelope.content) is Forward else envelope
                    if not isinstance(call.content, (*QUERIES, Claim, Holding, Gone)):
                        index = partition_of(envelope.run, len(self._states)) if envelope.run else ROUTER
                        self._numbers[index] += 1
                        shares.setdefault(index, []).append(structs.replace(envelope, number=self._numbers[index]))
            for index, envelopes in shares.items():
                forwarded = MailBatch(_SENDER, tuple(envelopes), stored_at_us=mail.stored_at_us or stored_at_us)
                await self._store.append(Keyspace.MAIL, str(index), dump(forwarded))

    def _stored_mail(self, receiver: int) -> Iterator[tuple[MailBatch, int]]:
        for key, item in self._file.items(Keyspace.MAIL.value):
            if key == str(receiver):
                with suppress(Unreadable):
                    yield load_mail(item.data), item.stored_at_us
