"""Copying a store to a file, and filling an empty one from it. Neither needs a node, so neither has a board."""

from contextlib import AbstractAsyncContextManager
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from callboard.activities.secrets.store import SecretStore
from callboard.actors.runtime.backup.backup import Backup
from callboard.actors.runtime.backup.backup_file import reading, writing
from callboard.actors.runtime.backup.restore import Restore
from callboard.actors.runtime.backup.saved_runs import SavedRuns
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.partition_records import StoreFormat
from callboard.actors.runtime.protocol.settings import Settings
from callboard.actors.runtime.storage.store_format import STORE_KEY, read_store_format
from callboard.bus.address import ServerAddress
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store
from callboard.host.connecting import store_on
from callboard.host.node_settings import checked_partitions, settings_of
from callboard.spec.values.moments import as_datetime


class Copied(Struct, frozen=True):
    taken_at: datetime
    partitions: int
    runs: int
    needs_key: bool = False
    """Of a restore: the store has secrets, and only the old store's key opens them."""


async def back_up(file: Path, opening: AbstractAsyncContextManager[Store]) -> Copied:
    """The store is opened only once the file is known to be writable."""
    with writing(file) as copy:
        async with opening as store:
            manifest = await Backup(store, copy).take(settings_of().lease_sec or 0)
        return Copied(as_datetime(manifest.taken_at_us), manifest.partitions, await SavedRuns(copy).count())


async def restore_from(
    file: Path, server: AbstractAsyncContextManager[ServerAddress], replicas: int, partitions: int | None, paused: bool
) -> Copied:
    """The server is reached, or started, only once the file is known to be whole."""
    checked_partitions(partitions)
    with reading(file) as (copy, manifest):
        count = partitions or manifest.partitions
        async with server as address, store_on(address, replicas, Settings(partitions=count)) as store:
            runs = await Restore(store, copy, manifest, count).run(is_paused=paused)
            secrets = SecretStore(store)
            needs_key = bool(await secrets.names() or await secrets.names(shared=True))
            if not needs_key:
                await secrets.forget_all()  # So that the nodes may use any key.
        return Copied(as_datetime(manifest.taken_at_us), count, runs, needs_key)


async def unpause(store: Store) -> bool:
    """Gives whether it was paused."""
    found = await read_store_format(store)
    await store.append(Keyspace.META, STORE_KEY, dump(StoreFormat(found.partitions)))
    return found.is_paused
