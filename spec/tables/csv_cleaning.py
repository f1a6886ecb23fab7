"""A table's columns as a clean file would have them.

A spreadsheet saves numbers, dates and truth values as it shows them, which depends on its locale and on each cell's
format. A column is given the plain spelling only if all of it is of one such kind, and any other is text. Where a cell
can be read in two ways, the rest of its column decides, or else the other columns do. If nothing does, the column is in
doubt: it stays as written, and is refused to a workflow that reads it.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal

from msgspec import Struct

from callboard.spec.errors import Refused
from callboard.spec.tables.csv_spellings import (
    ANY,
    CURRENCY,
    CURRENCY_CODES,
    POINT,
    Readings,
    date_readings,
    number_readings,
)
from callboard.spec.tables.definitions import moment_of
from callboard.spec.wording import brief

Columns = dict[str, list[str]]

_DIGIT = re.compile(r"\d(?<!#DIV/0)")
"""A spreadsheet's error is no more a value than "n/a" is."""
_WHOLE_WITH_POINT = re.compile(r"([0-9]+\.0)?")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
# Telephone numbers, network addresses and part numbers can look like these.
_MAY_BE_A_CODE = re.compile(r"\+?[0-9]+(?: [0-9]+)+|[0-9]+(?:\.[0-9]+){2,}|[0-9]+[eE][0-9]+")
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum)( \w+)?:?|summe:?|gesamt:?|totale:?|totaal:?", re.IGNORECASE)
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_UNIT = re.compile(
    rf"{CURRENCY.pattern}|{CURRENCY_CODES}|[-%]|[kmc]?[gml]|t|lbs?|pcs|units?|h|hours|days|min|s|°[CF]|k?Wh?"
)


class ColumnUse(Struct, frozen=True):
    """What a workflow does with a table, by the names that it gives the columns."""

    read: Sequence[str] = ()
    keys: Sequence[str] = ()
    """A matcher pairs by these, so they must be there."""
    measured: Sequence[str] = ()
    """`amount` and `date`, where a matcher takes them for a number and a day."""
    priced_against: Sequence[str] = ()
    """The documents whose amounts a matcher compares with this one's."""

    @property
    def names(self) -> set[str]:
        return {*self.read, *self.keys, *self.measured}


NO_USE = ColumnUse()


class _Kind(Struct, frozen=True):
    called: str
    example: str
    is_plain: Callable[[str], object]
    readings: Callable[[str], Readings]


def _is_plain_number(cell: str) -> bool:
    return bool(_DECIMAL.fullmatch(cell)) and not _MAY_BE_THOUSANDS.fullmatch(cell)


def _is_plain_date(cell: str) -> bool:
    return " " not in cell and moment_of(cell) is not None


_NUMBERS = _Kind("an amount", "1234.50", _is_plain_number, number_readings)
_DATES = _Kind("a date", "2030-01-31", _is_plain_date, date_readings)
_MEASURES = {"amount": _NUMBERS, "date": _DATES}


class _Doubt(Exception):
    def __init__(self, cell: str, problem: str) -> None:
        self.cell, self.problem = cell, problem


class _Figures:
    """A column of one kind. Raises _Doubt at the first cell that is not of it."""

    def __init__(self, kind: _Kind, cells: list[str]) -> None:
        self.kind = kind
        self.readings: dict[str, Readings] = {}
        """Of the cells that are not plain."""
        self.proven: set[str] = set()
        """The conventions that some cell fits alone."""
        for cell in cells:
            if not kind.is_plain(cell):
                self.readings[cell] = found = kind.readings(unicodedata.normalize("NFKC", cell))
                if not found:
                    raise _Doubt(cell, f"cannot be read as {kind.called}; write it like {kind.example}")
                if len(found) == 1 and ANY not in found:
                    self.proven.update(found)
            elif kind is _NUMBERS and POINT in cell:
                self.proven.add(POINT)

    def respelled(self, elsewhere: set[str]) -> dict[str, str]:
        """`elsewhere` is what the whole table proves. Raises _Doubt."""
        plain, currency = {}, None
        for cell, found in self.readings.items():
            if len(set(found.values())) > 1:
                proven = (self.proven or elsewhere) & found.keys()
                if not proven and _DECIMAL.fullmatch(cell):
                    continue
                if len(proven) != 1:
                    ways = " or ".join(sorted(found.values()))
                    raise _Doubt(cell, f"could be {ways}; write the column like {self.kind.example}")
                plain[cell] = found[proven.pop()]
            else:
                plain[cell] = next(iter(found.values()))
            # The sign is dropped, and dollars must not then be taken for euros.
            if (sign := CURRENCY.search(cell)) and sign[0].strip() != (currency := currency or sign[0].strip()):
                raise _Doubt(cell, f"is not in {currency} as those above are; give the currency a column of its own")
        return plain


def cleaned(written: Columns, file: str, use: ColumnUse, note: Callable[[str], None]) -> Columns:
    """There is at least one row, and no cell has spaces around it. Raises Refused."""
    spellings, used = _spellings(list(written), file, use), use.names
    first = int(_has_units(written))

    def in_doubt(name: str, doubt: _Doubt) -> None:
        row = written[name].index(doubt.cell) + 1
        said = f"{file}, row {row} below the header: the {name} {brief(doubt.cell)} {doubt.problem}"
        if used.intersection(spellings[name]):
            raise Refused(said)
        note(said)

    found: dict[str, _Figures] = {}
    for name, cells in written.items():
        measure = next((_MEASURES[field] for field in use.measured if field in spellings[name]), None)
        try:
            if figures := _figures(cells[first:], measure):
                found[name] = figures
        except _Doubt as doubt:
            in_doubt(name, doubt)
    proven = {convention for figures in found.values() for convention in figures.proven}
    columns = {}
    for name, cells in written.items():
        try:
            plain = found[name].respelled(proven) if name in found else _plain_texts(cells[first:])
        except _Doubt as doubt:
            in_doubt(name, doubt)
            plain = {}
        if any(key in spellings[name] for key in use.keys) and all(map(_WHOLE_WITH_POINT.fullmatch, cells[first:])):
            plain = {cell: cell.removesuffix(".0") for cell in cells}  # As data frames write ids when one is missing.
        columns[name] = [plain.get(cell, cell) for cell in cells[first:]]
    if first:
        note(f"{file}, row 1 below the header: it holds units, and is left out")
    if _has_totals(columns):
        columns = {name: cells[:-1] for name, cells in columns.items()}
        note(f"{file}, row {len(next(iter(written.values())))} below the header: it holds totals, and is left out")
    return {spelling: cells for name, cells in columns.items() for spelling in spellings[name]}


def is_amount(name: str) -> bool:
    return _folded(name) == "amount"


def _spellings(names: list[str], file: str, use: ColumnUse) -> dict[str, list[str]]:
    """For each column, the names that the workflow reads it by, or else its own."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(_folded(name), []).append(name)
    spellings: dict[str, list[str]] = {name: [] for name in names}
    for wanted in sorted(use.names):
        meant = [wanted] if wanted in spellings else alike.get(_folded(wanted), [])
        if len(meant) > 1:
            raise Refused(f"{file}: {wanted!r} could be the column {meant[0]!r} or {meant[1]!r}; rename one of them")
        if meant:
            spellings[meant[0]].append(wanted)
        elif wanted in use.keys:
            listed = ", ".join(names[:30])
            raise Refused(f"{file} has no column {wanted!r}, which the matcher compares; its columns are {listed}")
    return {name: found or [name] for name, found in spellings.items()}


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).casefold()


def _figures(cells: list[str], measure: _Kind | None) -> _Figures | None:
    """None for a column of text. A cell with no digit, such as "n/a", only says that there is no value."""
    distinct = {cell: None for cell in cells if cell}
    with_digits = [cell for cell in distinct if _DIGIT.search(cell)]
    if measure is not None:
        return _Figures(measure, with_digits)
    if 2 * len(with_digits) < len(distinct) or not with_digits:
        return None
    for kind in (_NUMBERS, _DATES):
        try:
            figures = _Figures(kind, with_digits)
        except _Doubt:
            continue
        is_codes = kind is _NUMBERS and figures.readings and all(map(_MAY_BE_A_CODE.fullmatch, figures.readings))
        return None if is_codes else figures
    return None


def _plain_texts(cells: list[str]) -> dict[str, str]:
    """The cells that need another spelling, with it: without the differences that a spreadsheet does not show."""
    if all(cell.lower() in ("true", "false", "") for cell in cells):
        return {cell: cell.lower() for cell in cells}
    return {cell: unicodedata.normalize("NFC", cell).replace("\xa0", " ") for cell in cells if not cell.isascii()}


def _is_figure(cell: str) -> bool:
    return bool(number_readings(cell) or date_readings(cell) or _is_plain_date(cell))


def _has_units(columns: Columns) -> bool:
    """Whether the first row has only remarks in brackets and units, and a figure is below each unit."""
    pairs = [cells[:2] for cells in columns.values() if cells[0]]
    if len(pairs[0]) < 2 or any(_DIGIT.search(cell) for cell, _ in pairs):
        return False
    return any(_is_figure(below) for _, below in pairs) and all(
        _BRACKETED.fullmatch(cell) or (_UNIT.fullmatch(cell) and _is_figure(below)) for cell, below in pairs
    )


def _has_totals(columns: Columns) -> bool:
    """Whether the last row has a column's sum, and nothing but figures besides its label."""
    filled = [cells for cells in columns.values() if cells[-1]]
    labels = [cells[-1] for cells in filled if not _DIGIT.search(cells[-1])]
    leftmost = next(iter(columns.values()))
    sums = (_ends_in_its_sum(cells) for cells in filled if cells[-1] not in labels)
    if labels:
        return len(leftmost) > 1 and len(labels) == 1 and bool(_TOTAL.fullmatch(labels[0])) and any(sums)
    # A record may happen to be the sum of those above it, but it has what all of them have in the first column.
    return len(leftmost) > 2 and not leftmost[-1] and all(leftmost[:-1]) and all(sums)


def _ends_in_its_sum(cells: list[str]) -> bool:
    numbers = (Decimal(cell) for cell in cells[:-1] if _DECIMAL.fullmatch(cell))
    return bool(_DECIMAL.fullmatch(cells[-1])) and sum(numbers) == Decimal(cells[-1])
