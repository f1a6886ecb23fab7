"""Messages that are in a run's log, and that it has yet to be given. `partition/feeder.py` says when it gets them."""

from collections import Counter, deque
from collections.abc import Iterable

from msgspec import Struct

from callboard.actors.behaviours.mailbox import EventKind, kinds_of, size_of
from callboard.actors.behaviours.messages import Deliver
from callboard.actors.runtime.protocol.records import Deferred


class Lag(Struct, gc=False):
    """A run that is behind the clock has made calls, or has yielded. It is in no log: without it nothing waits."""

    behind_us: int | None
    """None for calls that an earlier owner of its partition began."""
    since_us: int
    until_us: int
    """By the clock. From then on the run's events no longer wait."""
    calls: int
    expects_events: bool


class Backlog:
    """In the order of their times, except that those of one source or client keep the order in which they came."""

    __slots__ = ("items", "kinds", "results", "size", "wake_at_us")

    def __init__(self, items: Iterable[Deferred] = ()) -> None:
        self.items = deque(items)
        self.kinds = Counter[EventKind]()
        self.results = 0
        """How many of the items are not events."""
        self.size = 0
        self.wake_at_us: int | None = 1
        """When the feeder wants to look at it again: at once, until it has said otherwise."""
        for item in self.items:
            self._count(item, 1)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def has_events(self) -> bool:
        return len(self.items) > self.results

    def add(self, new: Deferred) -> None:
        place, senders = 0 if new.is_left_over else len(self.items), set(new.senders)
        for item in reversed(self.items) if place else ():
            if item.is_left_over or item.caused_at_us <= new.caused_at_us or not senders.isdisjoint(item.senders):
                break
            place -= 1
        self.items.insert(place, new)
        self._count(new, 1)

    def remove_first(self) -> None:
        self._count(self.items.popleft(), -1)

    def _count(self, item: Deferred, change: int) -> None:
        if not isinstance(item.message, Deliver):
            self.results += change
            return
        self.size += change * size_of(item.message.event)
        for kind in kinds_of(item.message.event):
            self.kinds[kind] += change
            if not self.kinds[kind]:
                del self.kinds[kind]
