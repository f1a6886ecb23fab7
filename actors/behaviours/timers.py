"""A run's timers. Its partition knows only when the first is due."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush

from callboard.actors.behaviours.messages import Fact

# Near the year 9000: far enough to mean never, and near enough for a datetime to hold.
_END_OF_TIME_US = 7000 * 365 * 86400 * 10**6


def due_us(now_us: int, delay_sec: float) -> int:
    return now_us + round(max(0, min(delay_sec * 1e6, _END_OF_TIME_US - now_us)))


class Timer(Fact, frozen=True):
    """Stored by whoever set it, who sets it again after a restore."""

    due_us: int
    number: int
    """Timers that are due together fire in the order in which they were set."""


class Timers:
    __slots__ = ("_callbacks", "_heap")

    def __init__(self) -> None:
        self._callbacks: dict[int, Callable[[], None]] = {}
        self._heap: list[tuple[int, int]] = []

    def set(self, timer: Timer | None, callback: Callable[[], None]) -> None:
        if timer is not None:
            self._callbacks[timer.number] = callback
            heappush(self._heap, (timer.due_us, timer.number))

    def cancel(self, timer: Timer | None) -> None:
        if timer is None:
            return
        self._callbacks.pop(timer.number, None)
        if len(self._heap) > 2 * len(self._callbacks) + 16:
            self._heap = [entry for entry in self._heap if entry[1] in self._callbacks]
            heapify(self._heap)

    def next_due_us(self) -> int | None:
        heap = self._heap
        while heap and heap[0][1] not in self._callbacks:
            heappop(heap)
        return heap[0][0] if heap else None

    def fire_next(self) -> None:
        """Only just after `next_due_us` has given a time."""
        self._callbacks.pop(heappop(self._heap)[1])()
