"""What a variable can hold.

Every value that a run stores passes through `keep`. What comes out shares nothing with what went in and survives
`codec` exactly, so a run cannot tell whether it was saved and reloaded.
"""

from collections.abc import Iterable, Iterator, Mapping, MappingView
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from io import IOBase
from itertools import chain, islice
from math import inf
from typing import Any, TypeVar

from callboard.spec.errors import WorkflowError
from callboard.spec.limits import EXPRESSION_WORK, NESTING, VALUE_SIZE
from callboard.spec.values import plain
from callboard.spec.values.long_numbers import LongNumber
from callboard.spec.values.sets import SortedFrozenSet, SortedSet

_ATOMS = frozenset({type(None), bool, int, float, date, timedelta, range, Decimal, LongNumber, plain.Encoded})
_SCALARS: tuple[tuple[type, type], ...] = ((int, int), (float, float), (bytes, bytes), (bytearray, bytes))
_TEXTS = (str, bytes)
_CONTAINERS = (list, dict, tuple, set, frozenset)
_Timed = TypeVar("_Timed", datetime, time)
_SHORT_TEXT = 64
_FEW_ENTRIES = 32
_LOOK_AHEAD_ITEMS = 20_000
_LOOK_AHEAD_AT = max(0, VALUE_SIZE.value - 10 * _LOOK_AHEAD_ITEMS)


class _Meter:
    size = 0


KEPT = _Meter()
"""The sum of the sizes of all but the smallest values kept so far. Its rise over a step bounds what a run gained."""


def keep(value: Any) -> Any:
    """A storable deep copy. Raises WorkflowError for a value that cannot be stored or is over a limit."""
    cls = type(value)
    if cls in _ATOMS or (cls is str and len(value) <= _SHORT_TEXT):
        return value
    if cls is str and len(value) <= VALUE_SIZE.value:
        KEPT.size += len(value)
        return value
    if cls is dict and len(value) <= _FEW_ENTRIES and (size := _flat_size(value)) <= VALUE_SIZE.value:
        KEPT.size += size
        return value.copy()
    copier = _Copier(value)
    try:
        kept = copier.copy(value, 0)
    except MemoryError:  # It depends on the machine, so no workflow may catch it.
        raise
    except Exception as error:  # A generator runs its author's code only now.
        raise WorkflowError.of(error) from None
    KEPT.size += VALUE_SIZE.value - copier.room
    return kept


def _flat_size(mapping: dict[Any, Any]) -> Any:
    """As a copier counts it. Infinite unless it is a mapping of names to scalars, as most inputs and events are."""
    size = 0
    for key, item in mapping.items():
        cls = type(item)
        if type(key) is not str or not (cls in _ATOMS or cls is str):
            return inf
        size += 2 + len(key) + (len(item) if cls is str else 0)
    return size


def written_size(value: Any, effort: float = inf) -> int:
    """Its items and characters, with a shared part counted each time it occurs but visited only once.

    Past `effort` items, or the limit on nesting, the rest counts for nothing.
    """
    sizes: dict[int, int] = {}

    def size_of(container: Any, depth: int) -> int:
        nonlocal effort
        if id(container) in sizes:
            return sizes[id(container)]
        sizes[id(container)] = size = len(container)
        effort -= size
        if effort >= 0 and depth <= NESTING.value:
            for item in chain(container, container.values()) if isinstance(container, dict) else container:
                if isinstance(item, _TEXTS):
                    size += len(item)
                elif isinstance(item, _CONTAINERS):
                    size += size_of(item, depth + 1)
            sizes[id(container)] = size
        return size

    return size_of([value], 0) - 1


def _with_fixed_offset(moment: _Timed) -> _Timed:
    # By identity: a zone of offset 0 equals UTC whatever its name, and the name would not survive encoding.
    if (moment.tzinfo is None or moment.tzinfo is UTC) and not moment.fold:
        return moment
    offset = moment.utcoffset()
    return moment.replace(tzinfo=None if offset is None else timezone(offset), fold=0)


def _drained(iterator: Iterator[Any]) -> list[Any]:
    items = list(islice(iterator, EXPRESSION_WORK.value + 1))  # It may have no end.
    if len(items) > EXPRESSION_WORK.value:
        raise ValueError(EXPRESSION_WORK.exceeded_by("the iterator"))
    return items


class _Copier:
    __slots__ = ("look_ahead_at", "open_containers", "room", "whole")

    def __init__(self, whole: Any) -> None:
        self.whole = whole
        self.look_ahead_at = _LOOK_AHEAD_AT
        self.room = VALUE_SIZE.value
        self.open_containers: list[int] = []

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < self.look_ahead_at:
            # A few parts that hold each other many times over would take a minute to copy as far as the limit.
            if self.room < 0 or written_size(self.whole, _LOOK_AHEAD_ITEMS) > VALUE_SIZE.value:
                raise ValueError(VALUE_SIZE.exceeded_by("the value"))
            self.look_ahead_at = 0

    def copy(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls is str or cls is bytes:
            self.spend(len(value))
            return value
        if cls is list:
            may_be_records = len(value) >= plain.MANY and type(value[0]) is dict
            if may_be_records and depth + plain.DEEPEST < NESTING.value and (found := plain.copied(value, self.room)):
                self.spend(found[1])
                return found[0]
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
        if size >= plain.MANY and (size > self.room or _ATOMS.issuperset(map(type, copied))):
            self.spend(size)
            return copied
        for index, item in enumerate(copied):
            cls = type(item)
            if cls is str:
                size += len(item)
            elif cls is list and len(item) < plain.MANY:
                copied[index] = self.copy_items(item, depth + 1)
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
            return _with_fixed_offset(datetime.combine(date.min, value).timetz())
        if isinstance(value, date):
            return date.fromordinal(value.toordinal())
        if isinstance(value, timedelta):
            return timedelta(value.days, value.seconds, value.microseconds)
        if isinstance(value, Mapping):
            return self.copy(dict(value), depth)
        if isinstance(value, list | MappingView):
            return self.copy_items(value, depth)  # type: ignore[arg-type]
        if isinstance(value, Iterator) and not isinstance(value, IOBase):
            items = self.whole = _drained(value)
            return self.copy_items(items, depth)
        if isinstance(value, str):
            return self.copy(str.__str__(value), depth)
        for base, scalar in _SCALARS:
            if isinstance(value, base):
                return self.copy(scalar(value), depth)
        is_numpy_scalar = type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0
        if is_numpy_scalar and type(item := value.item()) is not type(value):  # Such as the sum of a column.
            return self.copy(item, depth)
        raise TypeError(f"a value of type {type(value).__name__!r} cannot be stored; only a task-local can hold it")
