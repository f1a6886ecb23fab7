"""The key/value store that outlives runs. Namespaces and keys are any text, so the bucket has them as hashes."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, structs

from callboard.activities.common.entries import Entries, Found, in_portions, word_for
from callboard.activities.common.owners import Owners
from callboard.bus.broker import Conflict
from callboard.bus.store.store import Store
from callboard.spec.errors import PermanentError, Refused
from callboard.spec.values import codec
from callboard.spec.values.moments import as_datetime
from callboard.spec.values.wildcards import fits
from callboard.spec.wording import brief

Order = Literal["key", "last_update_time", "topic"]


class InvalidInputDataError(PermanentError, Refused):
    """A namespace is empty, or has a colon."""


class ReservedNamespaceError(PermanentError, Refused):
    """The namespace is `secret`."""


class _Entry(Struct, array_like=True):
    names: bytes
    """The namespace, key and topic, encoded as values are, since those may hold what is not Unicode."""
    updated_at_us: int
    value: bytes


class Listed(Struct, frozen=True):
    key: str
    topic: str | None
    last_update_time: datetime


def matches(pattern: str | None, text: str | None) -> bool:
    """Without a pattern everything matches. A missing text matches no pattern."""
    return pattern is None or (text is not None and fits(pattern, text))


def _listed(entry: _Entry) -> Listed:
    _, key, topic = codec.decode(entry.names)
    return Listed(key, topic, as_datetime(entry.updated_at_us))


def _word_for(namespace: str) -> str:
    if not namespace or ":" in namespace:
        raise InvalidInputDataError(f"a namespace must not be empty or hold ':', as {brief(namespace)} does")
    if namespace == "secret":
        raise ReservedNamespaceError("the namespace 'secret' is reserved; secrets have builtin.secret.*")
    return word_for(namespace)


class StateStore:
    """`shared` selects the global store, which has no entry in common with a workflow namespace's own."""

    def __init__(self, store: Store, now_us: Callable[[], int], owners: Owners | None = None) -> None:
        self._owners = owners or Owners(store)
        self._entries = Entries(store, _Entry)
        self._now_us = now_us

    async def set(
        self, namespace: str, key: str, value: Any, topic: str | None = None, *, shared: bool = False
    ) -> None:
        entry = _Entry(codec.encode([namespace, key, topic]), self._now_us(), codec.to_payload(value))
        await self._entries.put(await self._key(namespace, key, shared), entry)

    async def get(self, namespace: str, key: str, *, shared: bool = False) -> Any:
        """None for a missing key."""
        return (await self.get_with_time(namespace, key, shared=shared))[0]

    async def get_with_time(self, namespace: str, key: str, *, shared: bool = False) -> tuple[Any, datetime | None]:
        found = await self._entries.get(await self._key(namespace, key, shared))
        if found is None:
            return None, None
        return codec.decode(found.record.value), _listed(found.record).last_update_time

    async def delete(self, namespace: str, key: str, *, shared: bool = False) -> bool:
        """Whether there was an entry."""
        return await self._entries.discard(await self._key(namespace, key, shared))

    async def set_topic(self, namespace: str, key: str, topic: str | None, *, shared: bool = False) -> None:
        names = codec.encode([namespace, key, topic])
        while (
            found := await self._entries.get(await self._key(namespace, key, shared))
        ) and found.record.names != names:
            with suppress(Conflict):
                await self._entries.put(found.key, structs.replace(found.record, names=names), after=found.sequence)
                return

    async def entries(
        self,
        namespace: str,
        key_pattern: str | None = None,
        topic_pattern: str | None = None,
        order_by: Order = "key",
        *,
        descending: bool = False,
        shared: bool = False,
    ) -> list[Listed]:
        """Untagged entries come after tagged ones, and entries of one instant in the order of their writing."""
        rows = [
            (listed, found.sequence)
            async for found, listed in self._matching(namespace, topic_pattern, shared)
            if matches(key_pattern, listed.key)
        ]
        orders: dict[Order, Callable[[tuple[Listed, int]], Any]] = {
            "key": lambda row: row[0].key,
            "topic": lambda row: (row[0].topic is None, row[0].topic, row[0].key),
            "last_update_time": lambda row: (row[0].last_update_time, row[1]),
        }
        return [listed for listed, _ in sorted(rows, key=orders[order_by], reverse=descending)]

    async def namespaces(self, pattern: str | None = None, *, shared: bool = False) -> list[str]:
        """Those that hold an entry, sorted."""
        keys: dict[str, list[str]] = {}
        for key in await self._entries.keys(f"state.{await self._owners.word(shared=shared)}"):
            keys.setdefault(key.rpartition(".")[0], []).append(key)
        names = await in_portions(map(self._namespace_of, keys.values()))
        return sorted(name for name in names if name is not None and matches(pattern, name))

    async def delete_all(self, namespace: str, topic_pattern: str | None = None, *, shared: bool = False) -> int:
        """Gives how many entries went. One that has just been given another topic is judged by that."""

        async def remove(key: str, sequence: int) -> bool:
            while not await self._entries.remove(key, sequence):
                found = await self._entries.get(key)
                if found is None or not matches(topic_pattern, _listed(found.record).topic):
                    return False
                sequence = found.sequence
            return True

        matching = [(found.key, found.sequence) async for found, _ in self._matching(namespace, topic_pattern, shared)]
        return sum(await in_portions(remove(*entry) for entry in matching))

    async def _prefix(self, namespace: str, shared: bool) -> str:
        return f"state.{await self._owners.word(shared=shared)}.{_word_for(namespace)}"

    async def _key(self, namespace: str, key: str, shared: bool) -> str:
        return f"{await self._prefix(namespace, shared)}.{word_for(key)}"

    async def _namespace_of(self, keys: list[str]) -> str | None:
        for key in keys:
            if found := await self._entries.get(key):
                return str(codec.decode(found.record.names)[0])
        return None

    async def _matching(
        self, namespace: str, topic_pattern: str | None, shared: bool
    ) -> AsyncIterator[tuple[Found[_Entry], Listed]]:
        async for found in self._entries.below(await self._prefix(namespace, shared)):
            if matches(topic_pattern, (listed := _listed(found.record)).topic):
                yield found, listed
