"""Sets that iterate in sorted order.

Python's own order depends on PYTHONHASHSEED and on a set's past, so a run that looped over one would go another
way when rebuilt. These stand in for `set` and `frozenset` wherever a workflow can see one.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any

_BUILDERS = (
    *("copy", "union", "intersection", "difference", "symmetric_difference"),
    *("__or__", "__and__", "__sub__", "__xor__", "__ror__", "__rand__", "__rsub__", "__rxor__"),
)


def rank(member: Any) -> tuple[str, Any]:
    """A total order that agrees with Python's wherever that has one."""
    if isinstance(member, int | float | Decimal):
        return ("", member) if member == member else ("nan", 0)
    if isinstance(member, str | bytes):
        return type(member).__name__, member
    if isinstance(member, tuple | list | frozenset):
        return type(member).__name__, [rank(part) for part in member]
    if isinstance(member, datetime | time):  # One with an offset cannot be compared with one without.
        return type(member).__name__, (member.utcoffset() is not None, member)
    if isinstance(member, timedelta):
        return "timedelta", member
    return type(member).__name__, str(member)


def _in_order(members: Iterable[Any]) -> Iterator[Any]:
    listed = list(members)
    return iter(sorted(listed, key=None if set(map(type, listed)) in ({str}, {int}) else rank))


class SortedSet(set[Any]):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return _in_order(set.__iter__(self))

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"

    def pop(self) -> Any:
        if not self:
            raise KeyError("pop from an empty set")
        first = min(set.__iter__(self), key=rank)
        self.remove(first)
        return first


class SortedFrozenSet(frozenset[Any]):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return _in_order(frozenset.__iter__(self))

    def __repr__(self) -> str:
        return f"frozenset({{{', '.join(map(repr, self))}}})" if self else "frozenset()"


def _staying_sorted(cls: type, builder: Callable[..., Any]) -> Callable[..., Any]:
    def build(*operands: Any) -> Any:
        built = builder(*operands)
        return built if built is NotImplemented else cls(built)

    return build


for _cls, _base in ((SortedSet, set), (SortedFrozenSet, frozenset)):
    _cls.__name__ = _cls.__qualname__ = _base.__name__  # Error messages should name the type that the author wrote.
    for _name in _BUILDERS:
        setattr(_cls, _name, _staying_sorted(_cls, getattr(_base, _name)))
