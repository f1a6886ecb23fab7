"""The room that a store has on its server, and what can be done when that runs out."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

_MIB = 1024 * 1024
_LARGEST_MARGIN = 256 * _MIB


class Capacity(Struct, frozen=True):
    """One known bound on the store's size."""

    name: str
    free_bytes: int
    total_bytes: int

    @property
    def margin_bytes(self) -> int:
        """What is kept for finishing, expiring, purging and backing up."""
        return min(self.total_bytes // 5, _LARGEST_MARGIN)

    def __str__(self) -> str:
        free, total = max(self.free_bytes, 0) / _MIB, self.total_bytes / _MIB
        return f"{free:,.1f} MiB of {total:,.1f} MiB is left of {self.name}"


class Usage(Struct, frozen=True):
    used_bytes: int
    capacities: list[Capacity]
    """The reserve counts as free in them."""
    is_shared: bool
    """Whether the streams draw on one room. If each has a limit of its own, a reserve in one helps no other."""


class Space(Protocol):
    """Each call makes one try, and raises NoAnswer."""

    @property
    def can_freeze(self) -> bool:
        """From 2.14 on, a stream that has met a write error takes no more writes until its server restarts."""

    async def usage(self) -> Usage:
        """Without the reserve."""

    async def fill_reserve(self, size: int) -> None:
        """Keep at least that many bytes of the server's room taken. Raises NoRoom, and then keeps none."""

    async def release_reserve(self) -> None: ...

    async def set_events_closed(self, is_closed: bool) -> None:
        """A closed events stream keeps what it has, and listens on other subjects than those of events."""

    async def refuse_events(self, cause: str | None, on_dropped: Callable[[], None]) -> None:
        """Answer publishers in place of a closed stream; with None, stop. `on_dropped` is for one that did not ask."""

    async def responsive_stream(self, subject: str) -> str | None:
        """The name of the stream on that subject, if it has a leader that answers reads."""


class OwnServer(Protocol):
    """A server that this process runs."""

    def disk(self) -> Capacity: ...

    async def restart(self) -> None: ...
