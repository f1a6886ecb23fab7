"""The namespaces that use the default one's secrets, state, tables and documents, as all did in format 1.

Only the migration writes the list, so a process reads it once.
"""

from collections.abc import Iterable

from msgspec import msgpack

from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store
from callboard.spec.errors import Refused

_KEY = "shared-namespaces"
_FORMAT = b"\x01"


async def shared_namespaces(store: Store) -> frozenset[str]:
    if store.shared_namespaces is None:
        item = await store.read_last(Keyspace.STATE, _KEY)
        if item is not None and item.data[:1] != _FORMAT:
            raise Refused(f"the list of namespaces has format {item.data[0]}, which needs a newer release of Callboard")
        store.shared_namespaces = frozenset() if item is None else msgpack.decode(item.data[1:], type=frozenset[str])
    return store.shared_namespaces


async def write_shared_namespaces(store: Store, names: Iterable[str]) -> None:
    await store.append(Keyspace.STATE, _KEY, _FORMAT + msgpack.encode(sorted(names)))
    store.shared_namespaces = None
