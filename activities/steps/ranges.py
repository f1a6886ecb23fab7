"""Finds the earliest free right record whose amount and date lie near a left record's.

The right records are sorted along one measure, so that the candidates of a left record are one stretch of them, and
that order is cut into chunks. A chunk is a set of bits, one for each of its records in input order. "Free", "before
this place" and "up to this value of the other measure" are each such a set, so a chunk's earliest fit takes a few
operations on integers, however many records in it are taken or do not fit.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import accumulate, islice, repeat
from math import isqrt
from operator import add, or_, sub
from typing import Any

from msgspec import Struct

_SMALLEST_CHUNK = 64
_LARGEST_CHUNK = 2048
_SAMPLE = 200


class Measure(Struct):
    """A number for each record, and how far apart two may be."""

    left: list[Any]
    right: list[Any]
    reach: Any


class _Order:
    """Right records by group and then by one measure."""

    def __init__(self, measure: Measure, usable: list[int], groups: Sequence[int]) -> None:
        self.measure = measure
        self.records = sorted(usable, key=measure.right.__getitem__)
        self.records.sort(key=groups.__getitem__)
        self._values = list(map(measure.right.__getitem__, self.records))

    def stretches(self, bounds: tuple[list[int], list[int]], every: int = 1) -> tuple[list[int], list[int]]:
        """Where the candidates of each left record begin and end, given where its group does."""
        left, reach = self.measure.left[::every], repeat(self.measure.reach)
        starts, ends = bounds[0][::every], bounds[1][::every]
        lows = list(map(bisect_left, repeat(self._values), map(sub, left, reach), starts, ends))
        return lows, list(map(bisect_right, repeat(self._values), map(add, left, reach), lows, ends))

    def usual_length(self, bounds: tuple[list[int], list[int]]) -> int:
        lows, highs = self.stretches(bounds, len(self.measure.left) // _SAMPLE + 1)
        return (sum(highs) - sum(lows)) // len(lows)


class RangePool:
    def __init__(self, left_groups: list[int], right_groups: list[int], count: int, measures: list[Measure]) -> None:
        """Groups are numbered from 0 to below `count`. A record whose group is -1 can pair with none."""
        usable = [index for index, group in enumerate(right_groups) if group >= 0]
        sizes = [0] * count
        for index in usable:
            sizes[right_groups[index]] += 1
        edges = list(accumulate(sizes, initial=0))
        starts, ends = [*edges[:-1], 0], [*edges[1:], 0]
        bounds = list(map(starts.__getitem__, left_groups)), list(map(ends.__getitem__, left_groups))
        orders = [_Order(measure, usable, right_groups) for measure in measures]
        length, _, order = min((order.usual_length(bounds), rank, order) for rank, order in enumerate(orders))
        self._lows, self._highs = order.stretches(bounds)
        self._other = next((measure for measure in measures if measure is not order.measure), None)
        # Larger chunks make each operation slower, and smaller ones make a long stretch take more of them.
        self._size = size = min(max(16 * isqrt(length), isqrt(len(usable)), _SMALLEST_CHUNK), _LARGEST_CHUNK)
        self._members: list[list[int]] = []
        self._before: list[list[int]] = []
        self._other_values: list[list[Any]] = []
        self._other_before: list[list[int]] = []
        self._free: list[int] = []
        self._chunk_of = [0] * len(right_groups)
        self._bit_of = [0] * len(right_groups)
        # The earliest record gets the highest bit, which is the cheapest to find.
        bits = [1 << place for place in range(size)]
        for start in range(0, len(usable), size):
            self._add_chunk(order.records[start : start + size], bits)

    def _add_chunk(self, records: list[int], bits: list[int]) -> None:
        chunk, members = len(self._members), sorted(records, reverse=True)
        for index, bit in zip(members, bits, strict=False):
            self._chunk_of[index], self._bit_of[index] = chunk, bit
        self._members.append([len(self._chunk_of), *members])
        self._before.append(list(accumulate(map(self._bit_of.__getitem__, records), or_, initial=0)))
        self._free.append(self._before[-1][-1])
        if self._other is not None:
            having: dict[Any, int] = {}
            for index in records:
                value = self._other.right[index]
                having[value] = having.get(value, 0) | self._bit_of[index]
            self._other_values.append(values := sorted(having))
            self._other_before.append(list(accumulate(map(having.__getitem__, values), or_, initial=0)))

    def first(self, left: int) -> int | None:
        best = none = len(self._chunk_of)
        low, high, size, free = self._lows[left], self._highs[left], self._size, self._free
        if low == high:
            return None
        for chunk in range(low // size, (high - 1) // size + 1):
            members = self._members[chunk]
            if members[free[chunk].bit_length()] < best:
                found = members[self._fits(left, chunk, low, high).bit_length()]
                if found < best:
                    best = found
        return None if best == none else best

    def candidates(self, left: int) -> Iterator[int]:
        if (first := self.first(left)) is None:
            return
        yield first  # It is often the only one that is asked for.
        low, high = self._lows[left], self._highs[left]
        chunks = range(low // self._size, (high - 1) // self._size + 1)
        in_order = merge(*(self._records(chunk, self._fits(left, chunk, low, high)) for chunk in chunks))
        yield from islice(in_order, 1, None)

    def take(self, right: int) -> None:
        self._free[self._chunk_of[right]] ^= self._bit_of[right]

    def _fits(self, left: int, chunk: int, low: int, high: int) -> int:
        fits, start, before = self._free[chunk], chunk * self._size, self._before[chunk]
        if high - start < self._size:
            fits &= before[high - start]
        if low > start:
            fits ^= fits & before[low - start]
        if fits and (other := self._other) is not None:
            value, values, before = other.left[left], self._other_values[chunk], self._other_before[chunk]
            fits &= before[bisect_right(values, value + other.reach)] ^ before[bisect_left(values, value - other.reach)]
        return fits

    def _records(self, chunk: int, bits: int) -> Iterator[int]:
        while place := bits.bit_length():
            yield self._members[chunk][place]
            bits ^= 1 << (place - 1)
