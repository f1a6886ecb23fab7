"""The coroutines of one execution, and which of them goes next: always the oldest that can.

A branch is looked at only when something that it waits for has changed, so a step costs the same however many wait.
"""

from collections import OrderedDict
from collections.abc import Coroutine
from heapq import heappop, heappush
from typing import Any

from callboard.actors.behaviours.code.futures import Branch, Future, Receive
from callboard.actors.behaviours.mailbox import EventKind, Mailbox, kinds_of


class Fiber:
    __slots__ = ("awaited", "branch", "coroutine", "interruption", "is_queued", "number", "watched")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], branch: Branch[Any] | None = None, number: int = 0) -> None:
        self.coroutine = coroutine
        self.branch = branch
        self.number = number
        self.awaited: Future[Any] | None = None
        self.interruption: BaseException | None = None
        self.is_queued = False
        self.watched: list[Future[Any]] | None = None

    def can_go_on(self) -> bool:
        """Ask only if it then will: a receive takes its event here."""
        return self.interruption is not None or self.awaited is None or self.awaited._poll()


class Branches:
    def __init__(self, mailbox: Mailbox) -> None:
        self.live: dict[int, Fiber] = {}
        self._count = 0
        self._mailbox = mailbox
        self._queued: list[int] = []
        self._watching: dict[Future[Any], dict[Fiber, None]] = {}
        self._listening: dict[EventKind, OrderedDict[Fiber, None]] = {}
        self._last_offered = mailbox.last_number

    def add(self, coroutine: Coroutine[Any, Any, Any], branch: Branch[Any]) -> Fiber:
        self._count += 1
        fiber = self.live[self._count] = Fiber(coroutine, branch, self._count)
        self.wake(fiber)
        return fiber

    def wake(self, fiber: Fiber) -> None:
        if not fiber.is_queued:
            fiber.is_queued = True
            heappush(self._queued, fiber.number)

    def settled(self, future: Future[Any]) -> None:
        for fiber in self._watching.get(future, ()):
            self.wake(fiber)

    def listens_for(self, kind: EventKind) -> bool:
        return kind in self._listening

    def next(self) -> Fiber | None:
        """One that is to be resumed at once."""
        while self._queued:
            if (fiber := self.live.get(heappop(self._queued))) is None:
                continue
            fiber.is_queued = False
            if fiber.can_go_on():
                return self._unwatch(fiber)
            if fiber.watched is None:
                self._watch(fiber)
        while self._last_offered < self._mailbox.last_number:
            if (letter := self._mailbox.get(self._last_offered + 1)) is not None:
                for kind in reversed(kinds_of(letter.event)):
                    for fiber in self._listening.get(kind, ()):
                        if fiber.can_go_on():
                            return self._unwatch(fiber)
            self._last_offered += 1
        return self.next() if self._queued else None

    def _watch(self, fiber: Fiber) -> None:
        assert fiber.awaited is not None
        fiber.watched = list(dict.fromkeys(fiber.awaited._pending()))
        for future in fiber.watched:
            self._watching.setdefault(future, {})[fiber] = None
            if isinstance(future, Receive):
                self._listening.setdefault(future.kind, OrderedDict())[fiber] = None

    def _unwatch(self, fiber: Fiber) -> Fiber:
        for future in fiber.watched or ():
            _remove(self._watching, future, fiber)
            if isinstance(future, Receive):
                _remove(self._listening, future.kind, fiber)
        fiber.watched = None
        return fiber


def _remove(groups: dict[Any, Any], key: object, fiber: Fiber) -> None:
    if (group := groups.get(key)) is not None:
        group.pop(fiber, None)
        if not group:
            del groups[key]
