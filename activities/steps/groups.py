"""Records that are equal in some keys, and pairing within such groups by going through them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import neg
from typing import Any

from msgspec import Struct

from callboard.activities.steps.measures import Measure
from callboard.activities.steps.portions import mapped, portions

NO_GROUP = -1


class Key(Struct):
    """A hashable value for each record. One with None can pair with no other."""

    left: list[Any]
    right: list[Any]


class Groups(Struct):
    """A number for each record, which is that of the last right record with the same keys, or NO_GROUP."""

    left: list[int]
    right: list[int]

    @classmethod
    def of(cls, keys: list[Key], left_count: int, right_count: int) -> "Groups":
        if not keys:
            return cls([right_count - 1] * left_count, [right_count - 1] * right_count)
        groups = _numbered(keys[0])
        for key in keys[1:]:
            other = _numbered(key)
            groups = _numbered(
                Key(_joined(groups.left, other.left, right_count), _joined(groups.right, other.right, right_count))
            )
        return groups

    def sizes(self) -> Counter[int]:
        """Of the right records."""
        sizes: Counter[int] = Counter()
        for portion in portions(len(self.right)):
            sizes.update(self.right[portion])
        del sizes[NO_GROUP]
        return sizes


def _numbered(key: Key) -> Groups:
    numbers: dict[Any, int] = {}
    for portion in portions(len(key.right)):
        numbers.update(zip(key.right[portion], range(portion.start, portion.stop), strict=True))
    are_unique = len(numbers) == len(key.right) and None not in numbers
    numbers.pop(None, None)
    right = list(range(len(key.right))) if are_unique else mapped(numbers.get, key.right, repeat(NO_GROUP))
    return Groups(mapped(numbers.get, key.left, repeat(NO_GROUP)), right)


def _joined(first: list[int], second: list[int], count: int) -> list[int | None]:
    """Numbers, because as many tuples would set off the garbage collector."""
    return [None if a < 0 or b < 0 else a * count + b for a, b in zip(first, second, strict=True)]


def paired_in_turn(groups: Groups, measures: Sequence[Measure]) -> list[int | None]:
    """With measures this tries a group's free records one by one, so it is for small groups."""
    count = len(groups.right)
    # Each group is a chain of its free records. Its first link is at `count` plus its number.
    following: list[Any] = [None] * (2 * count)
    for portion in portions(count):
        for index in range(count - 1 - portion.start, count - 1 - portion.stop, -1):
            if (group := groups.right[index]) != NO_GROUP:
                following[index], following[count + group] = following[count + group], index
    bounds = [(measure.lows, measure.right, measure.highs) for measure in measures]
    partners: list[int | None] = []
    for portion in portions(len(groups.left), 2048):
        for index, group in enumerate(groups.left[portion], portion.start):
            link = count + group
            partner = None if group == NO_GROUP else following[link]
            while partner is not None:
                for lows, values, highs in bounds:
                    if not lows[index] <= values[partner] <= highs[index]:
                        link, partner = partner, following[partner]
                        break
                else:
                    following[link] = following[partner]
                    break
            partners.append(partner)
    return partners


class GroupPool:
    """The free right records of each group."""

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        # The earliest is last, so that taking one moves no more of the list than was searched for it.
        self._free: dict[int, list[int]] = {}
        for index in reversed(range(len(groups.right))):
            self._free.setdefault(groups.right[index], []).append(index)
        self._free.pop(NO_GROUP, None)

    def at_most(self, left: int) -> int:
        return len(self._free.get(self._groups.left[left], ()))

    def candidates(self, left: int) -> Iterator[int]:
        return reversed(self._free.get(self._groups.left[left], []))

    def take(self, right: int) -> None:
        free = self._free[self._groups.right[right]]
        del free[bisect_left(free, -right, key=neg)]
