"""Finds the earliest free right record whose amount and date lie near a left record's.

The right records are sorted along one measure, so that the candidates of a left record are one stretch of them, and
that order is cut into chunks. A chunk is a set of bits, one for each of its records in input order. "Free", "before
this place" and "up to this value of the other measure" are each such a set, so a chunk's earliest fit takes a few
operations on integers, however many records in it are taken or do not fit.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from heapq import merge
from itertools import accumulate, islice, repeat
from math import isqrt
from operator import or_
from typing import Any

from callboard.activities.steps.groups import NO_GROUP, Groups
from callboard.activities.steps.measures import Measure
from callboard.activities.steps.portions import mapped, portions, sorted_by

_SMALLEST_CHUNK = 64
_LARGEST_CHUNK = 2048
_SAMPLE = 500
_SHORT_STRETCH = 16
"""Up to this, going through a stretch costs less than the chunks would."""


def _share_within(measure: Measure) -> float:
    """About how many of all pairs it lets through."""
    values, every = sorted(measure.right[:: len(measure.right) // _SAMPLE + 1]), len(measure.lows) // _SAMPLE + 1
    intervals = list(zip(measure.lows[::every], measure.highs[::every], strict=True))
    return sum(bisect_right(values, high) - bisect_left(values, low) for low, high in intervals) / len(values)


def _in_order(measure: Measure, groups: Groups, sizes: Counter[int]) -> list[int]:
    """The right records that have a group, by that and then by the measure."""
    usable = [index for index, group in enumerate(groups.right) if group != NO_GROUP]
    records = sorted_by(measure.right, usable)
    return records if len(sizes) == 1 else sorted_by(groups.right, records)


def _ends(measure: Measure, records: list[int], groups: Groups, sizes: Counter[int]) -> tuple[list[int], list[int]]:
    """Where in that order the candidates of each left record begin and end."""
    values, numbers = repeat(mapped(measure.right.__getitem__, records)), sorted(sizes)
    edges = list(accumulate(map(sizes.__getitem__, numbers), initial=0))
    starts, ends = (
        mapped(dict(zip(numbers, places, strict=False)).get, groups.left, repeat(0)) for places in (edges, edges[1:])
    )
    lows: list[int] = []
    highs: list[int] = []
    for part in portions(len(starts), 2048):
        lows += map(bisect_left, values, measure.lows[part], starts[part], ends[part])
        highs += map(bisect_right, values, measure.highs[part], lows[part], ends[part])
    return lows, highs


class Stretches:
    """The order by the measure that lets the fewest pairs through, and each left record's stretch of it."""

    def __init__(self, groups: Groups, sizes: Counter[int], measures: list[Measure]) -> None:
        first, *self.other_measures = sorted(measures, key=_share_within)
        self.right_count = len(groups.right)
        self.records = _in_order(first, groups, sizes)
        self.lows, self.highs = _ends(first, self.records, groups, sizes)
        self.usual_length = (sum(self.highs) - sum(self.lows)) // len(self.lows)

    def paired_in_turn(self) -> list[int | None]:
        """For at most two measures."""
        if self.other_measures or self.usual_length > _SHORT_STRETCH:
            return RangePool(self).paired_in_turn()
        free, taken = list(self.records), self.right_count
        partners: list[int | None] = []
        for part in portions(len(self.lows), 1024):
            for low, high in zip(self.lows[part], self.highs[part], strict=True):
                if low < high and (partner := min(free[low:high])) != taken:
                    free[free.index(partner, low)] = taken
                    partners.append(partner)
                else:
                    partners.append(None)
        return partners


class RangePool:
    """It goes by the order's measure and by the first of the others."""

    def __init__(self, stretches: Stretches) -> None:
        records, self._lows, self._highs = stretches.records, stretches.lows, stretches.highs
        self._other = next(iter(stretches.other_measures), None)
        # Larger chunks make each operation slower, and smaller ones make a long stretch take more of them.
        fitting = (16 if self._other is None else 64) * isqrt(stretches.usual_length)
        self._size = size = min(max(fitting, isqrt(len(records)), _SMALLEST_CHUNK), _LARGEST_CHUNK)
        self._members: list[list[int]] = []
        self._before: list[list[int]] = []
        self._other_values: list[list[Any]] = []
        self._other_before: list[list[int]] = []
        self._free: list[int] = []
        self._chunk_of = [0] * stretches.right_count
        self._bit_of = [0] * stretches.right_count
        # The earliest record gets the highest bit, which is the cheapest to find.
        bits = [1 << place for place in range(size)]
        for chunk in portions(len(records), size):
            self._add_chunk(records[chunk], bits)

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

    def paired_in_turn(self) -> list[int | None]:
        partners = []
        for portion in portions(len(self._lows), 1024):
            for left in range(portion.start, portion.stop):
                partners.append(partner := self._first(left))
                if partner is not None:
                    self._free[self._chunk_of[partner]] ^= self._bit_of[partner]
        return partners

    def at_most(self, left: int) -> int:
        return self._highs[left] - self._lows[left]

    def _first(self, left: int) -> int | None:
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
        if (first := self._first(left)) is None:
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
            values, before = self._other_values[chunk], self._other_before[chunk]
            fits &= before[bisect_right(values, other.highs[left])] ^ before[bisect_left(values, other.lows[left])]
        return fits

    def _records(self, chunk: int, bits: int) -> Iterator[int]:
        while place := bits.bit_length():
            yield self._members[chunk][place]
            bits ^= 1 << (place - 1)
