"""Takes a copy of a store as it stood at one instant, while its nodes run.

Most is copied while they work. Then the backup's heartbeat asks them to commit nothing, and it copies what has changed,
the journals and what is on its way. That is the instant if no journal has moved meanwhile; otherwise it tries again. So
the copy is right whether or not the nodes obey, and if the backup dies they go on when its lease runs out.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import structs

from callboard.actors.runtime.backup.backup_file import (
    EVENTS,
    MANIFEST,
    PARTITIONS,
    BackupFile,
    Manifest,
    SavedEvent,
    SavedPartition,
)
from callboard.actors.runtime.cluster.membership import Membership, Phase, first_heartbeat
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.formats import Unreadable, dump
from callboard.actors.runtime.protocol.mail import PARTITION_SENDER, ROUTER, load_mail
from callboard.actors.runtime.protocol.partition_records import Source
from callboard.actors.runtime.storage.journal import Journal, Recovery
from callboard.actors.runtime.storage.packs import dump_pack, read_pack
from callboard.actors.runtime.storage.store_format import read_store_format
from callboard.bus.broker import Damaged, Item, Keyspace, NoAnswer
from callboard.bus.outside import Incoming
from callboard.bus.store.store import Store
from callboard.spec.errors import Unavailable

# What refers to other items is copied before them: the directory before the runs, a table's snapshot before its rows.
COPIED = (Keyspace.META, Keyspace.LEDGER, Keyspace.RUNS, Keyspace.LOG, Keyspace.STATE, Keyspace.RECORDS)

_PACKED = (Keyspace.RUNS, Keyspace.LOG)
_PASSES_AHEAD = 3
_TRIES = 100
_SETTLING_SEC = 0.02
_FEED_SILENCE_SEC = 5


class Backup:
    def __init__(self, store: Store, file: BackupFile) -> None:
        self._store = store
        self._file = file
        self._cursors = dict.fromkeys(COPIED, 0)
        self._phase: Phase = "serving"
        self._events_after = 0

    async def take(self, lease_sec: float) -> Manifest:
        clock, partitions = Clock(), (await read_store_format(self._store)).partitions
        heartbeat = first_heartbeat(os.urandom(6).hex(), "backup", clock.now_us())
        membership = Membership(
            self._store,
            lease_sec,
            lambda: structs.replace(heartbeat, phase=self._phase, sent_at_us=clock.now_us()),
            lambda: None,
        )
        try:
            await membership.join()
            for _ in range(_PASSES_AHEAD):
                await self._catch_up()
            self._phase = "holding_still"
            membership.heartbeat_soon()
            for _ in range(_TRIES):
                with suppress(NoAnswer, TimeoutError):
                    if await self._copy_the_instant(partitions):
                        break
            else:
                raise Unavailable("the nodes did not hold still for the backup; try again")
        finally:
            await membership.leave()
        outside = self._store.outside
        events = outside.events_stream if outside else None, self._events_after
        manifest = Manifest(clock.now_us(), partitions, *events, self._file.count())
        self._file.add(MANIFEST, "", Item(0, dump(manifest)))
        return manifest

    async def _copy_the_instant(self, partitions: int) -> bool:
        journals = await asyncio.gather(*(Journal.read(self._store, index) for index in range(partitions)))
        await asyncio.sleep(_SETTLING_SEC)
        if await _any_has_moved(journals):
            return False
        await self._catch_up(to_the_end=True)
        for section in (PARTITIONS, Keyspace.MAIL.value, EVENTS):
            self._file.clear(section)
        for index, journal in enumerate(journals):
            fold = journal.fold
            self._file.add(PARTITIONS, "", Item(index, dump(SavedPartition(fold.state, fold.tails, fold.dead_letters))))
        await asyncio.gather(*(self._copy_mail(index, journal) for index, journal in enumerate(journals)))
        await self._copy_events(journals[ROUTER])
        return not await _any_has_moved(journals) and not self._holds_unsent_mail(journals)

    def _holds_unsent_mail(self, journals: list[Recovery]) -> bool:
        """A server that has just become leader can answer from behind, and a journal then only seems to stand still.
        If the copy held mail from the records that it missed, the restored partition would send that mail again."""
        states = [journal.fold.state for journal in journals]
        received = [
            (name, receiver, sender.highest)
            for receiver, state in enumerate(states)
            for name, sender in state.senders.items()
        ]
        for key, item in self._file.items(Keyspace.MAIL.value):
            with suppress(Unreadable):
                mail = load_mail(item.data)
                received += [(mail.sender, int(key), envelope.number) for envelope in mail.envelopes[-1:]]
        sent = {f"{PARTITION_SENDER}{index}": state.last_sent for index, state in enumerate(states)}
        return any(name in sent and number > sent[name].get(receiver, 0) for name, receiver, number in received)

    async def _catch_up(self, *, to_the_end: bool = False) -> None:
        for keyspace in COPIED:
            await self._copy(keyspace, to_the_end)
            # A pack that has gone only takes room in the copy. Elsewhere, a deletion shows in the number of items.
            while keyspace not in _PACKED and await self._may_have_lost_items(keyspace):
                self._file.clear(keyspace.value)
                self._cursors[keyspace] = 0
                await self._copy(keyspace, to_the_end)
                # A late trim of the index may have come in the middle of that copy too.
                if not (to_the_end and keyspace is Keyspace.LEDGER):
                    break

    async def _may_have_lost_items(self, keyspace: Keyspace) -> bool:
        """Each item that was added after the copy could hide one that went."""
        count = await self._store.count(keyspace)
        if self._phase == "holding_still":
            count -= await self._store.last_sequence(keyspace) - self._cursors[keyspace]
        return count < self._file.count(keyspace.value)

    async def _copy(self, keyspace: Keyspace, to_the_end: bool) -> None:
        """A bucket's key that is overwritten meanwhile moves past the end, and is met only by the next pass."""
        while (end := await self._store.last_sequence(keyspace)) > self._cursors[keyspace]:
            async for key, item in self._store.scan_keyspace(keyspace, self._cursors[keyspace], end):
                data = item.data
                if not data and keyspace in _PACKED:
                    data = dump_pack(await read_pack(self._store, keyspace, key, item.sequence) or {})
                self._file.add(keyspace.value, key, structs.replace(item, data=data), replaces=keyspace.keeps_last_only)
            self._cursors[keyspace] = end
            if not to_the_end:
                return

    async def _copy_mail(self, index: int, journal: Recovery) -> None:
        key, cursor = str(index), journal.fold.state.mail_cursor
        try:
            last = item.sequence if (item := await self._store.read_last(Keyspace.MAIL, key)) else 0
        except Damaged as damage:
            last = damage.sequence
        if last > cursor:
            follow = partial(self._store.follow, Keyspace.MAIL, key, cursor)
            await _read_through(last, follow, partial(self._file.add, Keyspace.MAIL.value, key))

    async def _copy_events(self, router: Recovery) -> None:
        outside = self._store.outside
        if outside is None or (facts := await outside.describe(outside.events_stream)) is None:
            return
        cursor = self._events_after = router.fold.state.sources.get(outside.events_stream, Source(0)).cursor

        def keep(event: Incoming) -> None:
            saved = dump(SavedEvent(event.subject, event.headers, event.data))
            self._file.add(EVENTS, "", Item(event.sequence, saved, event.stored_at_us))

        if facts.last_matching > cursor:
            await _read_through(facts.last_matching, partial(outside.follow, outside.events_stream, (), cursor), keep)


async def _any_has_moved(journals: list[Recovery]) -> bool:
    return any(await asyncio.gather(*(journal.has_moved() for journal, _ in journals)))


async def _read_through(last: int, follow: Callable[[Any], Awaitable[Any]], keep: Callable[[Any], None]) -> None:
    """A feed, since only that tells when each message was stored. Raises TimeoutError if they were trimmed."""
    arrivals: asyncio.Queue[Item | Incoming] = asyncio.Queue()
    feed, sequence = await follow(arrivals.put_nowait), 0
    try:
        while sequence < last:
            async with asyncio.timeout(_FEED_SILENCE_SEC):
                message = await arrivals.get()
            keep(message)
            feed.consumed(message)
            sequence = message.sequence
    finally:
        await feed.stop()
