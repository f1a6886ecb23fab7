"""What Callboard needs of a broker: ordered, durable lists of bytes, and a way to tell a client something.

A broker makes one try at each call. `Store` builds retries and large values on top, once for all brokers.
"""

import re
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

if TYPE_CHECKING:
    from callboard.bus.outside import Outside
    from callboard.bus.space import Space

MAX_KEY_LENGTH = 1024
FEW_ITEMS = 16
"""A page of no more than this is read without any set-up."""
_WORDS = re.compile(r"[\w-]+(?:\.[\w-]+)*", re.ASCII)


class Keyspace(Enum):
    """A stream or bucket. Unless it `is_split`, all its keys share the sequence numbers, so one key's have gaps."""

    MAIL = "mail"
    JOURNAL = "journal"
    LOG = "log"
    """The runs' messages, many runs to a page."""
    LEDGER = "ledger"
    """Definitions and distant timers."""
    RUNS = "runs"
    """A key-value bucket of snapshots, many to a key."""
    META = "meta"
    """A key-value bucket: the store's format, and each partition's checkpoint."""
    MEMBERS = "roll"
    """The heartbeats of nodes and workers. The value is part of a stream's name, so it cannot change."""
    STATE = "state"
    """A key-value bucket of what outlives runs: users' state, secrets, cached results and dead letters."""
    RECORDS = "records"
    """The changes to users' tables."""

    @property
    def keeps_last_only(self) -> bool:
        return self in (Keyspace.RUNS, Keyspace.META, Keyspace.STATE)

    @property
    def is_split(self) -> bool:
        """Its keys are the partitions' numbers, and each has a stream of its own.

        A server syncs a stream's writes one at a time. And a message that is trimmed from anywhere but a stream's
        front costs another fsync, during which the stream takes no writes.
        """
        return self in (Keyspace.MAIL, Keyspace.JOURNAL)


class Item(Struct, frozen=True, gc=False):
    sequence: int
    data: bytes
    stored_at_us: int = 0
    """By the broker's clock, since the Unix epoch. Only `follow` gives it."""


class Conflict(Exception):
    """A conditional append found another last item than the one expected."""


class NoAnswer(Exception):
    """The call may or may not have taken effect, and may yet. Trying again can help."""

    subject: str | None = None
    """Of a write or a trim: the subject that it was to change."""


class NoRoom(NoAnswer):
    """The server, the account or the stream is full."""


class Damaged(Exception):
    """A stored item fails its checksum, has lost its large value, or was not written in a format known here."""

    def __init__(self, sequence: int, reason: str, raw: bytes = b"") -> None:
        super().__init__(f"item {sequence} {reason}")
        self.sequence = sequence
        self.raw = raw
        """Its bytes as they are, for a reader whose parts have checksums of their own."""


@lru_cache(maxsize=256)  # Each commit names the same few.
def checked_key(key: str) -> str:
    """NATS would take a wildcard for a pattern and reach other keys, and hangs up on a very long subject."""
    if len(key) > MAX_KEY_LENGTH or not _WORDS.fullmatch(key):
        raise ValueError(f"{key[:80]!r} is not a key: use dot-separated words, {MAX_KEY_LENGTH} characters at most")
    return key


class Subscription(Protocol):
    async def stop(self) -> None: ...


class Feed(Subscription, Protocol):
    def consumed(self, item: Item, /) -> None:
        """Make room for more. A feed hands over only a bounded number of bytes that have not been consumed."""


class Broker(Protocol):
    """Keys and addresses are dot-separated words of letters, digits, `_` and `-`; never a user's own text."""

    @property
    def max_item_bytes(self) -> int: ...

    @property
    def trim_delay_sec(self) -> float:
        """0 unless it has replicas. See `store/late_trims.py`."""

    @property
    def outside(self) -> "Outside | None":
        """None if there is no server for other programs to reach."""

    @property
    def space(self) -> "Space | None":
        """None if it has no room to run out of."""

    async def provision_partitions(self, count: int) -> None:
        """Make whatever is missing of the split keyspaces."""

    async def append(self, keyspace: Keyspace, key: str, data: bytes, after: int | None) -> int:
        """Store durably and give the sequence. `after` must be the key's last sequence, or 0 if it has none."""

    async def read_next(self, keyspace: Keyspace, key: str, after: int) -> Item | None:
        """The key's first item past that sequence. None only if the broker said that there is none."""

    async def read_last(self, keyspace: Keyspace, key: str) -> Item | None: ...

    async def last_sequence(self, keyspace: Keyspace) -> int:
        """The highest that the keyspace has given out, to any key."""

    async def count(self, keyspace: Keyspace) -> int:
        """How many items it holds."""

    async def clear(self, keyspace: Keyspace) -> None: ...

    async def read_page(
        self, keyspace: Keyspace, key: str, below: bool, after: int, end: int, most: int
    ) -> list[tuple[str, Item]]:
        """The next items past `after` and up to `end`, with their keys: of that key, or else of all keys below it.

        Every key is below the empty one.
        There may be fewer than `most`, but none only if the broker said that there are none.
        """

    async def keys_below(self, keyspace: Keyspace, prefix: str) -> list[str]: ...

    async def trim(self, keyspace: Keyspace, key: str, before: int) -> None:
        """Remove the key's items below that sequence."""

    async def trim_all(self, keyspace: Keyspace, before: int) -> None:
        """Remove every key's items below that sequence. Not for a split keyspace."""

    async def follow(self, keyspace: Keyspace, key: str, after: int, receive: Callable[[Item], None]) -> Feed:
        """Hand over each of the key's items past that sequence, once and in order, also across reconnects."""

    async def put_object(self, name: str, data: bytes) -> None: ...

    async def get_object(self, name: str) -> bytes | None: ...

    async def delete_object(self, name: str) -> None: ...

    async def list_objects(self) -> list[str]:
        """Names, also of objects that were only partly written. It may miss some, so it proves no absence."""

    async def notify(self, address: str, data: bytes) -> None:
        """Tell whoever listens at the address. Nothing is stored, and it may be lost."""

    async def listen(self, address: str, receive: Callable[[bytes], None]) -> Subscription: ...

    async def close(self) -> None: ...
