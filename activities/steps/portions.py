"""Work on long lists in a thread, cut into portions so that the event loop is never kept waiting.

One call of `map` or `sorted` holds the interpreter's lock to its end. Even a loop in Python gives the lock up only
5 ms after it is asked to, and the event loop has to ask again after each of its system calls.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

_PORTION = 8192
"""About a millisecond of the cheapest work."""


def portions(count: int, size: int = _PORTION) -> Iterator[slice]:
    for start in range(0, count, size):
        if start:
            time.sleep(0)
        yield slice(start, min(start + size, count))


def mapped(function: Callable[..., Any], first: Sequence[Any], *others: Iterable[Any]) -> list[Any]:
    """`list(map(...))`. The others are at least as long as the first."""
    results: list[Any] = []
    rest = list(map(iter, others))
    for portion in portions(len(first)):
        results += map(function, first[portion], *rest)
    return results


def types_in(values: Sequence[Any]) -> set[type]:
    return {cls for portion in portions(len(values)) for cls in set(map(type, values[portion]))}


def sorted_by(values: Sequence[Any], indices: Sequence[int]) -> list[int]:
    """The indices, by their values and then as they were."""
    order: list[int] = []
    for portion in portions(len(indices)):
        order += sorted(indices[portion], key=values.__getitem__)
    order.sort(key=values.__getitem__)  # It finds the sorted runs, and only merges them.
    return order
