"""A table's rows in memory, and what each operation would change in them. There is no I/O here."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from msgspec import Struct

from callboard.activities.steps.keys import key_of
from callboard.spec.errors import Refused
from callboard.spec.tables.definitions import Column, TableDefinition

Row = dict[str, Any]

_MOST_INDEXES = 16
_FEW_EDITS = 1000


class Edit(Struct, array_like=True, gc=False):
    row_id: int
    """Rows are never removed, so this is the row's place, counted from 1."""
    before: Row | None
    """What the columns that were given held. None for a new row."""
    after: Row
    """The whole row."""


class Rows:
    """A row is replaced and never changed, so whoever holds one can keep it."""

    def __init__(self, definition: TableDefinition, rows: list[Row]) -> None:
        self.definition = definition
        self.rows = rows
        self._columns = {column.name: column for column in definition.fields}
        self._indexes: dict[tuple[str, ...], dict[Hashable, list[int]]] = {}

    def shown(self, row: Row) -> Row:
        return {name: row.get(name) for name in self._columns}

    def select(self, where: Row) -> Sequence[int]:
        """The ids of the rows that equal it, oldest first. It is good until the next edit."""
        if not where:
            return range(1, len(self.rows) + 1)
        for name, value in where.items():
            self._column(name).check_type(value)
        names = tuple(sorted(where))
        return self._index(names).get(_key(where, names), ())

    def inserts(self, given: Sequence[Row]) -> list[Edit]:
        required = {column.name: None for column in self.definition.fields if column.required}
        for number, row in enumerate(given, 1):
            try:
                self._check(row)
                self._check(dict.fromkeys(required.keys() - row.keys()))
            except Refused as refusal:
                raise Refused(f"row {number}: {refusal}" if len(given) > 1 else str(refusal)) from None
        return [Edit(row_id, None, row) for row_id, row in enumerate(given, len(self.rows) + 1)]

    def updates(self, row_ids: Iterable[int], fields: Row) -> list[Edit]:
        self._check(fields)
        found = ((row_id, self.rows[row_id - 1]) for row_id in row_ids)
        return [Edit(row_id, {name: row.get(name) for name in fields}, row | fields) for row_id, row in found]

    def check_fits(self, definition: TableDefinition) -> None:
        """Raises Refused unless every row is right under that definition and would lose nothing by it."""
        changed = [column for column in definition.fields if column != self._columns.get(column.name)]
        removed = sorted(self._columns.keys() - {column.name for column in definition.fields})
        for row_id, row in enumerate(self.rows, 1):
            try:
                for column in changed:
                    column.check(row.get(column.name))
                for name in removed:
                    if row.get(name) is not None:
                        raise Refused(f"it has a value in the column {name!r}, which would be lost")
            except Refused as refusal:
                raise Refused(f"row {row_id} does not fit the new definition: {refusal}") from None

    def apply(self, edits: Sequence[Edit]) -> None:
        self._spare_indexes(edits)
        for edit in edits:
            self._put(edit.row_id, edit.after)

    def undo(self, edits: Sequence[Edit]) -> None:
        self._spare_indexes(edits)
        for edit in reversed(edits):
            self._put(edit.row_id, None if edit.before is None else edit.after | edit.before)

    def _spare_indexes(self, edits: Sequence[Edit]) -> None:
        if len(edits) > max(_FEW_EDITS, len(self.rows) // 10):  # Building them again is cheaper.
            self._indexes.clear()

    def _put(self, row_id: int, row: Row | None) -> None:
        old = self.rows[row_id - 1] if row_id <= len(self.rows) else None
        self.rows[row_id - 1 : row_id] = () if row is None else (row,)
        for names, index in self._indexes.items():
            old_key, key = None if old is None else _key(old, names), None if row is None else _key(row, names)
            if old_key == key:
                continue
            if old_key is not None:
                del index[old_key][bisect_left(index[old_key], row_id)]
                if not index[old_key]:
                    del index[old_key]
            if key is not None:
                insort(index.setdefault(key, []), row_id)

    def _index(self, names: tuple[str, ...]) -> dict[Hashable, list[int]]:
        index = self._indexes.pop(names, None)
        if index is None:
            index = {}
            for row_id, row in enumerate(self.rows, 1):
                index.setdefault(_key(row, names), []).append(row_id)
            if len(self._indexes) == _MOST_INDEXES:
                del self._indexes[next(iter(self._indexes))]
        self._indexes[names] = index
        return index

    def _check(self, fields: Row) -> None:
        for name in sorted(fields):
            self._column(name).check(fields[name])

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            raise Refused(f"there is no column {name!r}; the columns are {', '.join(self._columns)}")
        return self._columns[name]


def _key(row: Row, names: tuple[str, ...]) -> Hashable:
    return tuple([key_of(row.get(name)) for name in names])
