"""The namespaces that use the default one's secrets, state, tables and documents, as all did in format 1.

Only the migration writes the list, so a process reads it once.
"""

from collections.abc import Iterable

from msgspec import msgpack

from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store
from callboard.bus.store.versioned import FORMAT, without_version

_KEY = "shared-namespaces"


async def shared_namespaces(store: Store) -> frozenset[str]:
    if store.shared_namespaces is None:
        item = await store.read_last(Keyspace.STATE, _KEY)
        names = [] if item is None else msgpack.decode(without_version(item.data, "the list of namespaces"))
        store.shared_namespaces = frozenset(names)
    return store.shared_namespaces


async def write_shared_namespaces(store: Store, names: Iterable[str]) -> None:
    await store.append(Keyspace.STATE, _KEY, FORMAT + msgpack.encode(sorted(names)))
    store.shared_namespaces = None
