"""What reading runs needs of a store. A backup offers the same."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

from callboard.bus.broker import Item, Keyspace

Confirm = Callable[[], Awaitable[None]]
"""Raises Deposed. A reader calls it before it takes a missing item for damage, as a successor may have trimmed that."""


async def not_an_owner() -> None:
    """As the `Confirm` of a reader that cannot be deposed."""


class Readable(Protocol):
    """`Store` says what these do."""

    @property
    def has_old_replicas(self) -> bool: ...

    async def read_next(self, keyspace: Keyspace, key: str, after: int) -> Item | None: ...

    def scan(
        self, keyspace: Keyspace, prefix: str, after: int = 0, *, keeps_damaged: bool = False
    ) -> AsyncIterator[tuple[str, Item]]: ...

    def scan_keyspace(self, keyspace: Keyspace, after: int, end: int) -> AsyncIterator[tuple[str, Item]]: ...

    async def last_sequence(self, keyspace: Keyspace) -> int: ...

    def report_damage(self, keyspace: Keyspace, key: str, problem: object) -> None: ...
