"""The bound on what a feed has handed over and its reader has not consumed."""

from collections import deque

WINDOW_BYTES = 4 * 1024 * 1024
_BYTES_PER_ITEM = 128
"""About what an item's objects weigh, so that a flood of tiny items is bounded too."""


class Window:
    def __init__(self) -> None:
        self._held: deque[tuple[int, int]] = deque()
        self._held_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._held_bytes >= WINDOW_BYTES

    def hold(self, sequence: int, size: int) -> None:
        self._held.append((sequence, size))
        self._held_bytes += size + _BYTES_PER_ITEM

    def release_through(self, sequence: int) -> None:
        while self._held and self._held[0][0] <= sequence:
            self._held_bytes -= self._held.popleft()[1] + _BYTES_PER_ITEM
