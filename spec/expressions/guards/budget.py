"""The work that one evaluation may do.

The run's watchdog cannot interrupt a loop inside C, so whatever makes much out of little is paid for before it starts.
Work is counted in items, never in time: a replay must be refused exactly where the first run was.
"""

import threading
from collections.abc import Iterable, Iterator, Sized
from contextvars import ContextVar
from itertools import chain, compress, repeat
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

from callboard.spec.limits import EXPRESSION_WORK, VALUE_SIZE

_CHARACTERS_PER_ITEM = 16
_FIRST_PORTION = 16
_LARGEST_PORTION = 4096


class _Budget(threading.local):
    left = EXPRESSION_WORK.value


BUDGET = _Budget()
"""Refilled at the start of each evaluation that can spend from it."""

LAZY_MODULES: set[str] = set()
"""Those whose code goes on with an expression's work after it has returned. Each adds its own name."""

IS_REPLAY = ContextVar("is_replay", default=False)
"""What is replayed has been within the limits once, so it needs no trial."""


def charge(items: int) -> None:
    BUDGET.left = left = BUDGET.left - items
    if left < 0:
        raise ValueError(EXPRESSION_WORK.exceeded_by("the expression's work"))


def check_size(size: int) -> None:
    if size > VALUE_SIZE.value:
        raise ValueError(VALUE_SIZE.exceeded_by("the value"))


def charge_text(size: int, existing: int = 0) -> None:
    """Pay for a text or bytes of `size`, of which only what is beyond `existing` is new."""
    if size > existing:
        check_size(size)
        charge((size - existing) // _CHARACTERS_PER_ITEM)


def length(items: Sized) -> int:
    """`len`, but also for a range too long for it."""
    if isinstance(items, range):
        return (items[-1] - items[0]) // items.step + 1 if items else 0
    return len(items)


def paid_in_full(items: Iterable[Any]) -> Iterable[Any]:
    """For a loop that is sure to take every item."""
    if isinstance(items, Sized):
        charge(length(items))
        return items
    return paid_as_taken(items)


def paid_as_taken(items: Iterable[Any]) -> Iterable[Any]:
    """For a loop that may stop early, or whose length is unknown. Paying by portions keeps Python code out of it."""
    if isinstance(items, list | dict | tuple | str) and len(items) <= _FIRST_PORTION:
        charge(len(items))
        return items
    return compress(items, chain.from_iterable(_portions()))


def interruptible(function: Any) -> Any:
    """For what `map`, `filter` or a `key=` calls: signals are looked for only while Python code runs."""
    if isinstance(function, BuiltinFunctionType | MethodDescriptorType | type):
        return lambda *arguments: function(*arguments)
    return function


def _portions() -> Iterator[Iterator[bool]]:
    size = 1
    while True:
        charge(size)
        yield repeat(True, size)
        size = min(size * 4, _LARGEST_PORTION)
