"""Pairs events with the conditions that may hold for them, without evaluating each pair.

An index only rules out pairs for which the condition would give False. Its caller evaluates the others as usual, so
results and errors are those of evaluating all.

An event's key is the values of the fields that a condition compares, in order. It ends early at a field that cannot
be read, or whose value is not a scalar: from there on, only evaluation can tell. So a pair is ruled out unless the
event's key is one of those that the condition asks for, or the beginning of one.

Conditions and events are known by numbers, and come back in ascending order.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from heapq import merge
from typing import Any

from msgspec import Struct, field

from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Locals, Value, Variables

_SCALARS = frozenset({type(None), bool, int, float, str})
"""Among these, `==` never fails, and equal values hash alike."""
_MOST_COMBINATIONS = 1000

_Key = tuple[Any, ...]


class _NoVariables:
    layers: tuple[dict[str, Any], ...] = ()

    def computed(self, name: str, local: Locals) -> Any:
        return {}

    def own(self, name: str) -> None: ...


NO_VARIABLES = _NoVariables()


class Selection(Struct, frozen=True):
    """What a condition asks of an event, given the values of its variables."""

    sources: tuple[str, ...]
    fields: tuple[Value, ...]
    keys: tuple[_Key, ...]
    """With all their beginnings."""


EVERYTHING = Selection((), (), ((),))


def selection_of(
    condition: Value | None, variables: Variables = NO_VARIABLES, is_fixed: Callable[[str], bool] | None = None
) -> Selection:
    """`is_fixed` says which variables keep their values for as long as the selection is used. By default all do."""
    if condition is None:
        return EVERYTHING
    sources, fields = [], []
    longest: list[_Key] = [()]
    keys = longest.copy()
    for comparison in condition.comparisons:
        if is_fixed is not None and not all(map(is_fixed, comparison.value.names or ())):
            break
        try:
            value = comparison.value.evaluate(variables, {})
        except WorkflowError:
            break
        values = value if comparison.is_one_of else (value,)
        is_too_many = len(longest) > 1 and len(longest) * len(values) > max(len(longest), _MOST_COMBINATIONS)
        if is_too_many or not _SCALARS.issuperset(map(type, values)):
            break
        longest = [(*key, one) for key in longest for one in dict.fromkeys(values)]
        keys += longest
        sources.append(comparison.source)
        fields.append(comparison.field)
    return Selection(tuple(sources), tuple(fields), tuple(keys)) if fields else EVERYTHING


class _Table(Struct):
    """Numbers by key, for one sequence of fields."""

    fields: tuple[Value, ...]
    rows: dict[_Key, list[int]] = field(default_factory=dict)

    def key_of(self, event: dict[str, Any]) -> _Key:
        key: _Key = ()
        for part in self.fields:
            try:
                value = part.evaluate(NO_VARIABLES, {"event": event})
            except WorkflowError:
                break
            if type(value) not in _SCALARS:
                break
            key += (value,)
        return key

    def add(self, key: _Key, number: int) -> None:
        insort(self.rows.setdefault(key, []), number)

    def remove(self, key: _Key, number: int) -> None:
        row = self.rows[key]
        del row[bisect_left(row, number)]
        if not row:
            del self.rows[key]


def _in_order(rows: Iterable[list[int] | None]) -> Iterable[int]:
    found = [row for row in rows if row]
    return found[0] if len(found) == 1 else merge(*found)


class ConditionIndex:
    """Many conditions, to be asked about one event."""

    __slots__ = ("_selections", "_tables")

    def __init__(self) -> None:
        self._selections: dict[int, Selection] = {}
        self._tables: dict[tuple[str, ...], _Table] = {}

    @property
    def rules_out_any(self) -> bool:
        return any(self._tables)

    def add(self, number: int, selection: Selection) -> None:
        self._selections[number] = selection
        table = self._tables.get(selection.sources)
        if table is None:
            table = self._tables[selection.sources] = _Table(selection.fields)
        for key in selection.keys:
            table.add(key, number)

    def remove(self, number: int) -> None:
        selection = self._selections.pop(number)
        table = self._tables[selection.sources]
        for key in selection.keys:
            table.remove(key, number)
        if not table.rows:
            del self._tables[selection.sources]

    def candidates(self, event: dict[str, Any]) -> Iterable[int]:
        """Good until the index is changed."""
        return _in_order([table.rows.get(table.key_of(event)) for table in self._tables.values()])


class EventIndex:
    """Many events, to be asked about one selection at a time. All the selections have the same fields."""

    __slots__ = ("_keys", "_table")

    def __init__(self, fields: tuple[Value, ...]) -> None:
        self._keys: dict[int, _Key] = {}
        self._table = _Table(fields)

    def add(self, number: int, event: dict[str, Any]) -> None:
        key = self._keys[number] = self._table.key_of(event)
        self._table.add(key, number)

    def discard(self, number: int) -> None:
        if (key := self._keys.pop(number, None)) is not None:
            self._table.remove(key, number)

    def is_candidate(self, number: int, selection: Selection) -> bool:
        return self._keys[number] in selection.keys

    def candidates(self, selection: Selection) -> Iterable[int]:
        """Good until the index is changed."""
        return _in_order(map(self._table.rows.get, selection.keys))
