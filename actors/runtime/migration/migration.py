"""Brings a store from format 1 to the current one. It may be killed at any point, and run again.

1. The store's own record is written in the new format, marked as being migrated. No earlier release starts after that.
2. Each partition is taken over, which stops a node that was only frozen.
3. The runs are copied, beside the old ones. Saving a partition's state switches it from those to the copies.
4. The old items are removed, and then the mark.

The mark is also a lease, so that of several nodes that start at once, one does the work.
"""

import asyncio
import logging
import os
from collections.abc import Iterable
from contextlib import suppress

from msgspec import structs

from callboard.actors.runtime.cluster.membership import HEARTBEATS_PER_LEASE, last_heartbeats
from callboard.actors.runtime.migration.dead_letters import migrate_dead_letters
from callboard.actors.runtime.migration.limit_queues import wake_queues
from callboard.actors.runtime.migration.namespaces import keep_namespaces_shared
from callboard.actors.runtime.migration.runs import DIRECTORY, OldRuns
from callboard.actors.runtime.protocol.formats import FORMAT, dump, encoded, format_of
from callboard.actors.runtime.protocol.partition_records import DeadLetter, Migration, StorageState, StoreFormat
from callboard.actors.runtime.storage.copying import RunCopier
from callboard.actors.runtime.storage.journal import Deposed, Journal, Recovery
from callboard.actors.runtime.storage.store_format import STORE_KEY, Unmigrated, read_store_format
from callboard.bus.broker import Conflict, Keyspace
from callboard.bus.store.store import Store
from callboard.spec.errors import Refused

_log = logging.getLogger("callboard")

_REWRITTEN = (Keyspace.RUNS, Keyspace.LOG)
_SEQUENCES_PER_TRIM = 20_000
_HEARTBEATS_PER_REPORT = 10


async def migrated(store: Store, partitions_if_new: int, lease_sec: float, now_us: int) -> StoreFormat:
    """As `read_store_format`, for whoever may change the store."""
    last_seen = None
    while True:
        try:
            return await read_store_format(store, partitions_if_new)
        except Unmigrated as unmigrated:
            found, revision = unmigrated.found, unmigrated.revision
        if found.migration is not None and revision != last_seen:
            _log.warning("waiting to see whether another node is still upgrading the store")
            last_seen = revision
            await asyncio.sleep(lease_sec)
            continue
        if found.migration is None:
            await _refuse_beside_old_members(store, lease_sec)
        with suppress(Conflict, Deposed):
            await _Migrator(store, found, now_us).run(revision, lease_sec / HEARTBEATS_PER_LEASE)


async def migrate_the_rest(store: Store, partitions: int, unfiled: Iterable[DeadLetter]) -> None:
    """All but the runs. A restore of an old backup needs this too."""
    await migrate_dead_letters(store, unfiled)
    await wake_queues(store, partitions)
    await keep_namespaces_shared(store)


async def _refuse_beside_old_members(store: Store, lease_sec: float) -> None:
    if not (earlier := {heartbeat.member: heartbeat.number for heartbeat in await last_heartbeats(store)}):
        return
    await asyncio.sleep(lease_sec)
    alive = [each for each in await last_heartbeats(store) if each.number > earlier.get(each.member, -1)]
    marker = await store.read_last(Keyspace.META, STORE_KEY)
    if alive and marker is not None and format_of(marker.data) < FORMAT:  # Or else they are new, and have done it.
        who = ", ".join(f"a {each.role} on {each.host} (process {each.pid})" for each in alive)
        raise Refused(f"the store has to be upgraded to format {FORMAT}; first stop all of the earlier release: {who}")


class _Migrator:
    def __init__(self, store: Store, found: StoreFormat, now_us: int) -> None:
        self._store = store
        self._found = found
        self._now_us = now_us
        self._name = f"migration.{os.urandom(6).hex()}"
        self._copier: RunCopier | None = None

    async def run(self, revision: int, heartbeat_sec: float) -> None:
        store, found = self._store, self._found
        if found.migration is None:
            old_through = {keyspace.value: await store.last_sequence(keyspace) for keyspace in _REWRITTEN}
        else:
            old_through = found.migration.old_through
        mark = dump(structs.replace(found, migration=Migration(self._name, old_through)))
        revision = await store.append(Keyspace.META, STORE_KEY, mark, after=revision)
        _log.warning("upgrading the store to format %d", FORMAT)
        work, heartbeats = asyncio.create_task(self._migrate(old_through)), 0
        try:
            while not (await asyncio.wait([work], timeout=heartbeat_sec))[0]:
                revision = await store.append(Keyspace.META, STORE_KEY, mark, after=revision)
                if not (heartbeats := heartbeats + 1) % _HEARTBEATS_PER_REPORT and self._copier is not None:
                    _log.warning("upgrading the store: %s runs are copied", f"{self._copier.count:,}")
            work.result()
        finally:
            work.cancel()
        await store.append(Keyspace.META, STORE_KEY, dump(structs.replace(found, migration=None)), after=revision)

    async def _migrate(self, old_through: dict[str, int]) -> None:
        store, partitions = self._store, self._found.partitions
        await store.provision_partitions(partitions)
        recoveries = {index: await Journal.take_over(store, index, self._name) for index in range(partitions)}
        # From these, since only a takeover proves that a journal was read to its end.
        unfiled = [letter for _, fold in recoveries.values() for letter in fold.dead_letters]
        await migrate_the_rest(store, partitions, unfiled)
        await self._copy_runs({index: each for index, each in recoveries.items() if each.journal.state_format < FORMAT})
        for index in range(partitions):
            await store.trim(Keyspace.LEDGER, f"{DIRECTORY}.{index}", await store.last_sequence(Keyspace.LEDGER) + 1)
        for keyspace in _REWRITTEN:
            end = old_through[keyspace.value] + 1
            while (first := await store.first_sequence(keyspace)) is not None and first < end:
                await store.trim_all(keyspace, min(first + _SEQUENCES_PER_TRIM, end))

    async def _copy_runs(self, recoveries: dict[int, Recovery]) -> None:
        store, partitions = self._store, self._found.partitions
        # With no owner, since the next has nothing to ask of this one.
        states = {
            index: structs.replace(fold.state, carried=fold.tails, owner="", takeovers=0)
            for index, (_, fold) in recoveries.items()
        }
        copier = self._copier = RunCopier(store, partitions, {index: state.position for index, state in states.items()})
        if states:
            # Another node that takes the migration over takes every partition, so any one of them tells.
            confirm = next(iter(recoveries.values())).journal.confirm_checkpoints
            await copier.copy(OldRuns(store, partitions, states, confirm).read())
        for index, state in states.items():
            journal, storage = recoveries[index].journal, StorageState.of(state)
            storage.journal_sequence = journal.sequence
            await copier.finish(index, storage, self._now_us)
            await journal.save_state(dump(storage.within(encoded(state))))
