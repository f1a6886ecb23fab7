"""What a mailbox keeps so that neither many waits nor many kept events are gone through one by one.

All of it is derived: it is built when first needed, and is never stored.
"""

from bisect import bisect_left, insort
from typing import Protocol

from callboard.spec.expressions.indexes import EVERYTHING, ConditionIndex, EventIndex, Selection


class Selective(Protocol):
    """A listener that passes, to no other effect, over each event that its selection rules out."""

    def selection(self, *, is_for_now: bool = False) -> Selection:
        """Holds for as long as it listens or, with `is_for_now`, until anything else in the run has a turn."""

    def skipped(self, count: int) -> None:
        """That many times, it or another like it in the run was not shown an event."""


class ListenerIndex:
    """Those who listen for one kind of event, each by the `since` of its interest."""

    __slots__ = ("conditions", "selective")

    def __init__(self) -> None:
        self.conditions = ConditionIndex()
        self.selective: list[int] = []

    def add(self, since: int, selective: Selective | None) -> None:
        self.conditions.add(since, EVERYTHING if selective is None else selective.selection())
        if selective is not None:
            insort(self.selective, since)

    def remove(self, since: int, selective: Selective | None) -> None:
        self.conditions.remove(since)
        if selective is not None:
            del self.selective[bisect_left(self.selective, since)]


class LetterIndex(EventIndex):
    """The kept letters of one kind, as far as a search has had to look."""

    __slots__ = ("through",)

    def __init__(self, selection: Selection) -> None:
        super().__init__(selection.fields)
        self.through = 0
