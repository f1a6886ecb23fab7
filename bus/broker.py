"""What Callboard needs of a broker: ordered, durable lists of bytes, and a way to tell a client something.

A broker makes one try at each call. `Store` builds retries and large values on top, once for all brokers.
"""

from collections.abc import Callable
from enum import Enum
from typing import Protocol

from msgspec import Struct


class Shelf(Enum):
    """A stream or bucket. Sequence numbers are shared by all of a shelf's keys, so one key's have gaps."""

    MAIL = "mail"
    JOURNAL = "journal"
    LOG = "log"
    """Each run's messages."""
    LEDGER = "ledger"
    """Definitions, distant timers and dead letters."""
    RUNS = "runs"
    """A key-value bucket of snapshots."""
    META = "meta"
    """A key-value bucket: the store's format, and each partition's checkpoint."""

    @property
    def keeps_last_only(self) -> bool:
        return self in (Shelf.RUNS, Shelf.META)


class Item(Struct, frozen=True, gc=False):
    sequence: int
    data: bytes
    stored_at_us: int = 0
    """By the broker's clock, since the Unix epoch. Only `follow` gives it."""


class Conflict(Exception):
    """A conditional append found another last item than the one expected."""


class NoAnswer(Exception):
    """The call may or may not have taken effect, and may yet. Trying again can help."""


class Subscription(Protocol):
    async def stop(self) -> None: ...


class Feed(Subscription, Protocol):
    def consumed(self, item: Item) -> None:
        """Make room for more. A feed hands over only a bounded number of bytes that have not been consumed."""


class Broker(Protocol):
    """Keys and addresses are dot-separated words of letters, digits, `_` and `-`; never a user's own text."""

    @property
    def max_item_bytes(self) -> int: ...

    async def append(self, shelf: Shelf, key: str, data: bytes, after: int | None) -> int:
        """Store durably and give the sequence. `after` must be the key's last sequence, or 0 if it has none."""

    async def read_next(self, shelf: Shelf, key: str, after: int) -> Item | None:
        """The key's first item past that sequence. None only if the broker said that there is none."""

    async def read_last(self, shelf: Shelf, key: str) -> Item | None: ...

    async def trim(self, shelf: Shelf, key: str, before: int) -> None:
        """Remove the key's items below that sequence."""

    async def follow(self, shelf: Shelf, key: str, after: int, receive: Callable[[Item], None]) -> Feed:
        """Hand over each of the key's items past that sequence, once and in order, also across reconnects."""

    async def put_object(self, name: str, data: bytes) -> None: ...

    async def get_object(self, name: str) -> bytes | None: ...

    async def delete_object(self, name: str) -> None: ...

    async def notify(self, address: str, data: bytes) -> None:
        """Tell whoever listens at the address. Nothing is stored, and it may be lost."""

    async def listen(self, address: str, receive: Callable[[bytes], None]) -> Subscription: ...

    async def close(self) -> None: ...
