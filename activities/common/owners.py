"""Whose secrets, state, tables and documents a call is about."""

from collections.abc import AsyncIterator, Callable

from callboard.activities.common.entries import word_for
from callboard.bus.broker import Item, Keyspace
from callboard.bus.store.shared_namespaces import shared_namespaces
from callboard.bus.store.store import Store
from callboard.spec.program.refs import DEFAULT_NAMESPACE, OWN_NAMESPACE

_GLOBAL = "global"


async def _word_of(store: Store, namespace: str) -> str:
    """Stands for the namespace in a key."""
    if namespace in (DEFAULT_NAMESPACE, OWN_NAMESPACE) or namespace in await shared_namespaces(store):
        return DEFAULT_NAMESPACE
    return word_for(namespace)


class Owners:
    def __init__(self, store: Store, namespace: Callable[[], str] = lambda: DEFAULT_NAMESPACE) -> None:
        self._store = store
        self.namespace = namespace
        """Gives that of the run, the request or the command which is asking."""

    async def word(self, *, shared: bool = False, namespace: str | None = None) -> str:
        """`shared` selects the global store, which all namespaces have in common."""
        return _GLOBAL if shared else await _word_of(self._store, namespace or self.namespace())


class OwnedKeys:
    """The part of a store that holds one namespace's tables and documents. The default one's keys have no prefix."""

    def __init__(self, store: Store, namespace: str) -> None:
        self._store = store
        self._namespace = namespace
        self._prefix: str | None = None

    async def append(self, keyspace: Keyspace, key: str, data: bytes, *, after: int | None = None) -> int:
        return await self._store.append(keyspace, await self._full(key), data, after=after)

    async def read_last(self, keyspace: Keyspace, key: str) -> Item | None:
        return await self._store.read_last(keyspace, await self._full(key))

    async def read_next(self, keyspace: Keyspace, key: str, after: int) -> Item | None:
        return await self._store.read_next(keyspace, await self._full(key), after)

    async def scan(self, keyspace: Keyspace, prefix: str, after: int = 0) -> AsyncIterator[tuple[str, Item]]:
        async for key, item in self._store.scan(keyspace, await self._full(prefix), after):
            yield key.removeprefix(self._prefix or ""), item

    async def trim(self, keyspace: Keyspace, key: str, before: int) -> None:
        await self._store.trim(keyspace, await self._full(key), before)

    async def trim_when_safe(self, keyspace: Keyspace, key: str, before: int) -> None:
        await self._store.trim_when_safe(keyspace, await self._full(key), before)

    async def is_apart(self) -> bool:
        """From the default namespace."""
        return bool(await self._full(""))

    async def _full(self, key: str) -> str:
        if self._prefix is None:
            word = await _word_of(self._store, self._namespace)
            self._prefix = "" if word == DEFAULT_NAMESPACE else f"namespaces.{word}."
        return self._prefix + key
