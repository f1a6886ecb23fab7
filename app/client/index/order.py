"""Puts the rows that were found in order of their starts. Runs that started together go by their ids.

Neither ever changes, so a run keeps its place while others come and go, and a list can go on from any row.
"""

import heapq
from array import array
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, Self

from callboard.client.index.columns import Mask, places_in
from callboard.client.index.page import Page
from callboard.spec.errors import Refused

Found = list[tuple[Page, Mask]]

_Stream = Iterator[tuple[int, str, int]]


class Cursor(NamedTuple):
    """A place in a list of runs."""

    started_at_us: int
    id: str

    def __str__(self) -> str:
        return urlsafe_b64encode(f"{self.started_at_us}:{self.id}".encode()).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            started_at_us, run_id = urlsafe_b64decode(f"{text}==").decode().split(":", 1)
            return cls(int(started_at_us), run_id)
        except ValueError:
            raise Refused(f"{text!r} is not a place in a list; take `after` from the page before") from None

    def rows_after(self, page: Page, rows: Mask, *, newest_first: bool) -> Mask:
        earlier = page.started.rows_before(self.started_at_us)
        together = page.started.rows_before(self.started_at_us + 1) & ~earlier
        if self.started_at_us:
            earlier |= ~page.started.present
        else:
            together = ~page.started.present
        later_ids = sum(1 << place for place in places_in(rows & together) if page.ids[place] > self.id)
        return (rows & (earlier if newest_first else ~earlier & ~together)) | later_ids


def in_order(found: Found, *, newest_first: bool) -> Iterator[tuple[Page, int]]:
    """Each row's page and place. A page is looked into only when its turn may have come."""
    sign = -1 if newest_first else 1
    closed = sorted(found, key=lambda pair: _first_key(pair[0], sign), reverse=True)
    heap: list[tuple[tuple[int, str, int], int, Page, _Stream]] = []
    while closed or heap:
        while closed and (not heap or _first_key(closed[-1][0], sign) <= heap[0][0][0]):
            page, rows = closed.pop()
            stream = _rows_in_order(page, rows, sign)
            if (first := next(stream, None)) is not None:
                heapq.heappush(heap, (first, len(closed), page, stream))
        if heap:
            (_, _, place), number, page, stream = heap[0]
            yield page, place
            if (following := next(stream, None)) is None:
                heapq.heappop(heap)
            else:
                heapq.heapreplace(heap, (following, number, page, stream))


def _first_key(page: Page, sign: int) -> int:
    return -page.started.latest_us if sign < 0 else page.started.earliest_us


def _rows_in_order(page: Page, rows: Mask, sign: int) -> _Stream:
    start_of = page.started.__getitem__
    places = array("H", sorted(places_in(rows), key=start_of, reverse=sign < 0))
    for started_at_us, together in groupby(places, key=start_of):
        for place in array("H", sorted(together, key=page.ids.__getitem__)):
            yield sign * started_at_us, page.ids[place], place
