"""What a variable can hold.

Every value that a run stores passes through `keep`. What comes out shares nothing with what went in and survives
`codec` exactly, so a run cannot tell whether it was saved and reloaded.
"""

from collections.abc import Iterable, Iterator, Mapping, MappingView
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from io import IOBase
from typing import Any, TypeVar

from callboard.spec.errors import WorkflowError
from callboard.spec.limits import NESTING, VALUE_SIZE
from callboard.spec.sets import SortedFrozenSet, SortedSet

_ATOMS = frozenset({type(None), bool, int, float, date, timedelta, range, Decimal})
_Timed = TypeVar("_Timed", datetime, time)


def keep(value: Any) -> Any:
    """A storable deep copy. Raises WorkflowError for a value that cannot be stored or is over a limit."""
    cls = type(value)
    if cls in _ATOMS or (cls is str and len(value) <= VALUE_SIZE.value):
        return value
    try:
        return _Copier().copy(value, 0)
    except Exception as error:  # A generator runs its author's code only now.
        raise WorkflowError.of(error) from None


def _with_fixed_offset(moment: _Timed) -> _Timed:
    if moment.tzinfo in (None, UTC) and not moment.fold:
        return moment
    offset = moment.utcoffset()
    return moment.replace(tzinfo=None if offset is None else timezone(offset), fold=0)


class _Copier:
    __slots__ = ("open_containers", "room")

    def __init__(self) -> None:
        self.room = VALUE_SIZE.value
        self.open_containers: list[int] = []

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise ValueError(VALUE_SIZE.exceeded_by("the value"))

    def copy(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls is str or cls is bytes:
            self.spend(len(value))
            return value
        if cls is list:
            return self.copy_items(value, depth)
        if cls is dict:
            values = self.copy_items(value.values(), depth, value)
            return dict(zip(self.copy_items(value, depth), values, strict=True))
        return value if cls in _ATOMS else self.convert(value, depth)

    def copy_items(self, items: Iterable[Any], depth: int, container: object = None) -> list[Any]:
        if depth >= NESTING.value - 10:
            self.check_depth(items if container is None else container, depth)
        copied = list(items)
        size = len(copied)
        for index, item in enumerate(copied):
            cls = type(item)
            if cls is str:
                size += len(item)
            elif cls not in _ATOMS:
                copied[index] = self.copy(item, depth + 1)
        self.spend(size)
        return copied

    def check_depth(self, container: object, depth: int) -> None:
        """Only the deepest levels are tracked: a cycle is sure to show there, and shallow values pay nothing."""
        del self.open_containers[max(0, depth - max(0, NESTING.value - 10)) :]
        if id(container) in self.open_containers:
            raise TypeError("a value that contains itself cannot be stored")
        if depth >= NESTING.value:
            raise ValueError(NESTING.exceeded_by("the value's nesting"))
        self.open_containers.append(id(container))

    def convert(self, value: Any, depth: int) -> Any:
        """The rarer types, and subclasses, which become the type they derive from."""
        for cls, build in ((tuple, tuple), (set, SortedSet), (frozenset, SortedFrozenSet)):
            if isinstance(value, cls):
                return build(self.copy_items(value, depth))
        if isinstance(value, datetime):
            return _with_fixed_offset(datetime.combine(value.date(), value.timetz()))
        if isinstance(value, time):
            return _with_fixed_offset(value)
        if isinstance(value, Mapping):
            return self.copy(dict(value), depth)
        if isinstance(value, list | Iterator | MappingView) and not isinstance(value, IOBase):
            return self.copy_items(value, depth)  # type: ignore[arg-type]
        if isinstance(value, str):
            return self.copy(str.__str__(value), depth)
        for cls, scalar in ((int, int), (float, float), (bytes, bytes), (bytearray, bytes)):
            if isinstance(value, cls):
                return self.copy(scalar(value), depth)
        raise TypeError(f"a value of type {type(value).__name__!r} cannot be stored; only a task-local can hold it")
