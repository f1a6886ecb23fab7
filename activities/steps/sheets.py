"""A CSV document's rows as the matcher takes them: the columns that it compares read as in a clean file.

Records from anywhere else are what a program wrote, and are compared as they are.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from callboard.activities.steps import spellings
from callboard.activities.steps.matcher import Records, column_of
from callboard.spec.errors import Refused
from callboard.spec.steps.conditions import number_of
from callboard.spec.steps.mending import Mending
from callboard.spec.wording import brief

_RESPELL = {"amount": spellings.amounts, "date": spellings.dates}
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum)( \w+)?:?|summe:?|gesamt:?|totale:?|totaal:?", re.IGNORECASE)
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")


class Side:
    """`file` is the name of the CSV document that the records are the rows of, if they are."""

    def __init__(self, records: Records, file: str | None) -> None:
        self.records, self.file = records, file if records else None
        self.mending = Mending()
        self._names = list(records[0]) if self.file else []
        if self.file:
            self.mending.dropped = list(rows_that_are_no_records(records))
            self.records = self.mending.applied_to(records)

    def column(self, field: str) -> list[Any] | None:
        """None if no record has the field."""
        if self.file is None:
            values = column_of(self.records, field)
            return values if values.count(None) < len(values) else None
        name = self._name_of(field)
        return None if name is None else [record[name] for record in self.records]

    def lacks(self, field: str) -> Refused:
        names = ", ".join(self._names[:30])
        return Refused(f"{self.file} has no column {field!r}, which the matcher compares; its columns are {names}")

    def refusal(self, field: str, cells: list[str], bad: spellings.BadCell) -> Refused:
        index = cells.index(bad.cell)
        number = index + 1 + sum(dropped <= index for dropped in self.mending.dropped)
        return Refused(f"{self.file}, row {number} below the header: the {field} {brief(bad.cell)} {bad}")

    def mend(self, field: str, cells: list[str], respelled: Mapping[str, str]) -> None:
        if respelled or field not in self._names:
            self.mending.columns[field] = [respelled.get(cell, cell) for cell in cells]

    def _name_of(self, field: str) -> str | None:
        if field in self._names:
            return field
        alike = [name for name in self._names if _folded(name) == _folded(field)]
        if len(alike) > 1:
            raise Refused(f"{self.file}: the matcher's {field!r} could be the column {alike[0]!r} or {alike[1]!r}")
        return alike[0] if alike else None


def rows_that_are_no_records(rows: Records) -> dict[int, str]:
    """By index, what each holds."""
    found = {0: "units"} if len(rows) > 1 and _is_units(rows[0], rows[1]) else {}
    if len(rows) > len(found) + 1 and _is_totals(rows[-1], rows[len(found) : -1]):
        found[len(rows) - 1] = "totals"
    return found


def mend(left: Side, right: Side, *, equal: Collection[str], near: Collection[str], in_rules: Collection[str]) -> None:
    """Fills in each side's `mending`, given the fields that are compared in each way. Raises Refused."""
    for field in dict.fromkeys((*equal, *near, *in_rules)):
        columns = left.column(field), right.column(field)
        is_measured = field in near or (field == "amount" and field in in_rules)
        for side, cells, other, others in (
            (left, columns[0], right, columns[1]),
            (right, columns[1], left, columns[0]),
        ):
            if side.file is None:
                continue
            if cells is None:
                if other.records and (field in equal or (field in near and others is not None)):
                    raise side.lacks(field)
                continue
            # What both sides spell alike is equal already, whatever it means.
            shared = set() if is_measured else {value for value in others or () if isinstance(value, str)}
            try:
                if field in _RESPELL and (is_measured or field in equal):
                    respelled = _values(cells, shared, _RESPELL[field])
                else:
                    respelled = _texts(set(cells) - (set() if other.file else shared)) if field in equal else {}
            except spellings.BadCell as bad:
                raise side.refusal(field, cells, bad) from None
            side.mend(field, cells, respelled)
        if field == "amount":
            _check_currencies(left, right)


def _values(cells: list[str], shared: set[str], respell: Callable[[list[str]], dict[str, str]]) -> dict[str, str]:
    try:
        is_spelled_alike = bool(respell([cell for cell in cells if cell in shared]))
    except spellings.BadCell:
        is_spelled_alike = True
    return {} if is_spelled_alike else respell(cells)


def _texts(cells: set[str]) -> dict[str, str]:
    """Without the differences that a spreadsheet does not show."""
    tidied = ((cell, unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip()) for cell in cells)
    return {cell: tidy for cell, tidy in tidied if tidy != cell}


def _check_currencies(*sides: Side) -> None:
    """An amount loses its currency when it is respelled, and dollars must not then pair with euros."""
    found = {
        currency: side.file
        for side in sides
        if "amount" in side.mending.columns
        for cell in side.column("amount") or ()
        if (currency := spellings.currency_of(cell))
    }
    if len(found) > 1:
        named = " and ".join(f"{currency} in {file}" for currency, file in list(found.items())[:2])
        raise Refused(f"the amounts are in more than one currency, {named}; give the currency a column of its own")


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).casefold()


def _is_units(row: dict[str, str], following: dict[str, str]) -> bool:
    """It has no digit, and has words only in brackets or above figures."""
    filled = {name: cell.strip() for name, cell in row.items() if cell.strip()}
    if any(map(spellings.has_digit, filled.values())) or not any(map(spellings.has_digit, following.values())):
        return False
    plain = [name for name, cell in filled.items() if not _BRACKETED.fullmatch(cell)]
    return all(_is_figure(following[name]) for name in plain)


def _is_figure(cell: str) -> bool:
    return spellings.has_digit(cell) and not any(map(str.isalpha, cell))


def _is_totals(row: dict[str, str], above: Records) -> bool:
    """Besides its label it has only figures, and one of them is the sum of its column."""
    filled = {name: cell for name, cell in row.items() if cell.strip()}
    labels = [name for name, cell in filled.items() if not spellings.has_digit(cell)]
    if len(labels) > 1 or not all(_TOTAL.fullmatch(filled[name].strip()) for name in labels):
        return False
    sums = (_is_sum(cell, [record[name] for record in above]) for name, cell in filled.items() if name not in labels)
    # With no label, a record that happens to be the sum of those before it is told apart by its other cells.
    return any(sums) if labels else len(above) > 1 and len(filled) < len(row) and all(sums)


def _is_sum(total: str, cells: list[str]) -> bool:
    with suppress(spellings.BadCell):
        respelled = spellings.amounts([*cells, total])
        numbers = (number_of(respelled.get(cell, cell)) or Decimal() for cell in cells)
        return sum(numbers) == number_of(respelled.get(total, total))
    return False
