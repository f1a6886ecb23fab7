"""A table's columns as a clean file would have them.

A spreadsheet saves numbers, dates and booleans as it shows them, which depends on its locale and on each cell's format.
A column is converted to the standard format if all of it is of one such kind. Where a cell can be read in two ways, the
rest of its column decides, or else the other columns do. If nothing does, or if a few cells are not of the kind, the
column is *ambiguous*. That is an error if the workflow reads the column, and otherwise the column stays as written.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence

from msgspec import Struct

from callboard.spec.errors import Refused
from callboard.spec.tables.csv_extra_rows import Columns, check_footer, check_header, has_totals, has_units
from callboard.spec.tables.csv_spellings import (
    ANY,
    CURRENCY,
    DECIMAL,
    DIGIT,
    POINT,
    Readings,
    date_readings,
    is_plain_date,
    number_readings,
)
from callboard.spec.wording import brief

_SAMPLE_CELLS = 100
_WHOLE_WITH_POINT = re.compile(r"([0-9]+\.0)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
# Telephone numbers, network addresses and part numbers can look like these.
_MAY_BE_A_CODE = re.compile(r"\+?[0-9]+(?: [0-9]+)+|[0-9]+(?:\.[0-9]+){2,}|[0-9]+[eE][0-9]+")
_NUMBER_AFTER_WORDS = re.compile(rf"\D+ {DECIMAL.pattern}")
_DAY_NUMBER = re.compile(r"[2-6][0-9]{4}(?:[.,][0-9]+)?")
"""A spreadsheet's serial number for a day from 1954 to 2091, which it saves if the cell has lost its date format."""
_NAMES_A_DATE = re.compile(r"(?<!to )\bdate\b")


class ColumnUse(Struct, frozen=True):
    """What a workflow does with a table, by the names that it gives the columns."""

    read: Sequence[str] = ()
    keys: Sequence[str] = ()
    """A matcher pairs by these, so they must be there."""
    needed: Sequence[str] = ()
    """A loop reads these of each row, so they must be there too."""
    measured: Sequence[str] = ()
    """`amount` and `date`, where a matcher takes them for a number and a day."""
    priced_against: Sequence[str] = ()
    """The documents whose amounts a matcher compares with this one's."""

    @property
    def names(self) -> set[str]:
        return {*self.read, *self.keys, *self.needed, *self.measured}


NO_USE = ColumnUse()


class _Kind(Struct, frozen=True):
    called: str
    example: str
    is_plain: Callable[[str], object]
    readings: Callable[[str], Readings]


def _is_plain_number(cell: str) -> bool:
    return bool(DECIMAL.fullmatch(cell)) and not _MAY_BE_THOUSANDS.fullmatch(cell)


_NUMBERS = _Kind("an amount", "1234.50", _is_plain_number, number_readings)
_DATES = _Kind("a date", "2030-01-31", is_plain_date, date_readings)
_MEASURES = {"amount": _NUMBERS, "date": _DATES}


class _Ambiguous(Exception):
    def __init__(self, cell: str, problem: str) -> None:
        self.cell, self.problem = cell, problem


class _TypedColumn:
    """A column, taken to be of one kind."""

    def __init__(self, kind: _Kind, cells: list[str]) -> None:
        self.kind = kind
        self.readings: dict[str, Readings] = {}
        """Of the cells that are not plain."""
        self.odd: list[str] = []
        """The cells that are not of the kind."""
        self.proven: set[str] = set()
        """The conventions that some cell fits alone."""
        for cell in cells:
            if not kind.is_plain(cell):
                if found := kind.readings(_usual(cell)):
                    self.readings[cell] = found
                else:
                    self.odd.append(cell)
                if len(found) == 1 and ANY not in found:
                    self.proven.update(found)
            elif kind is _NUMBERS and POINT in cell:
                self.proven.add(POINT)

    def respelled(self, elsewhere: set[str]) -> dict[str, str]:
        """`elsewhere` is what the whole table proves. Raises _Ambiguous."""
        if self.odd:
            raise _Ambiguous(self.odd[0], f"cannot be read as {self.kind.called}; write it like {self.kind.example}")
        plain, currency = {}, None
        for cell, found in self.readings.items():
            if len(set(found.values())) > 1:
                proven = (self.proven or elsewhere) & found.keys()
                if len(proven) != 1:
                    ways = " or ".join(sorted(found.values()))
                    raise _Ambiguous(cell, f"could be {ways}; write the column like {self.kind.example}")
                plain[cell] = found[proven.pop()]
            else:
                plain[cell] = next(iter(found.values()))
            # The sign is dropped, and dollars must not then be taken for euros.
            if (sign := CURRENCY.search(cell)) and sign[0].strip() != (currency := currency or sign[0].strip()):
                raise _Ambiguous(
                    cell, f"is not in {currency} as those above are; give the currency a column of its own"
                )
        return plain


def cleaned(written: Columns, file: str, use: ColumnUse, note: Callable[[str], None]) -> Columns:
    """No cell has spaces around it. Raises Refused."""
    check_header(written, file)
    spellings, used = _spellings(list(written), file, use), use.names
    if not any(written.values()):
        return {}
    first = int(has_units(written))
    found: dict[str, _TypedColumn] = {}
    for name, cells in written.items():
        measure = next((_MEASURES[field] for field in use.measured if field in spellings[name]), None)
        if column := _typed(name, cells[first:], measure):
            found[name] = column
    proven = {convention for column in found.values() for convention in column.proven}
    columns = {}
    for name, cells in written.items():
        try:
            plain = found[name].respelled(proven) if name in found else _plain_texts(cells[first:])
        except _Ambiguous as ambiguity:
            row = cells.index(ambiguity.cell) + 1
            said = f"{file}, row {row} below the header: the {name} {brief(ambiguity.cell)} {ambiguity.problem}"
            if used.intersection(spellings[name]):
                raise Refused(said) from None
            note(said)
            plain = {}
        if any(key in spellings[name] for key in use.keys) and all(map(_WHOLE_WITH_POINT.fullmatch, cells[first:])):
            plain = {cell: cell.removesuffix(".0") for cell in cells}  # As data frames write ids when one is missing.
        columns[name] = [plain.get(cell, cell) for cell in cells[first:]]
    if first:
        note(f"{file}, row 1 below the header: it holds units, and is left out")
    if has_totals(columns):
        columns = {name: cells[:-1] for name, cells in columns.items()}
        note(f"{file}, row {len(next(iter(written.values())))} below the header: it holds totals, and is left out")
    check_footer(columns, file, first)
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
        elif wanted in use.keys or wanted in use.needed:
            user = "the matcher compares" if wanted in use.keys else "the loop reads"
            if not names:
                raise Refused(f"{file} is empty, and so has no column {wanted!r}, which {user}")
            raise Refused(
                f"{file} has no column {wanted!r}, which {user}; its columns are {', '.join(names[:30])}. "
                "If those are not names, add a header or delete the rows above it"
            )
    return {name: found or [name] for name, found in spellings.items()}


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", _usual(name)).casefold()


def _typed(name: str, cells: list[str], measure: _Kind | None) -> _TypedColumn | None:
    """None for a column of text. A cell with no digit, such as "n/a", only says that there is no value."""
    distinct = {cell: None for cell in cells if cell}
    with_digits = [cell for cell in distinct if DIGIT.search(cell)]
    if measure is not None:
        return _TypedColumn(measure, with_digits)
    if 2 * len(with_digits) < len(distinct) or not with_digits:
        return None
    if _NAMES_A_DATE.search(_folded(name)) and all(map(_DAY_NUMBER.fullmatch, with_digits)):
        return _TypedColumn(_DATES, with_digits)
    sample = with_digits[:: len(with_digits) // _SAMPLE_CELLS + 1]
    for kind in (_NUMBERS, _DATES):
        if 2 * len(_TypedColumn(kind, sample).odd) < len(sample):
            column = _TypedColumn(kind, with_digits)
            if column.readings:
                return None if kind is _NUMBERS and all(map(_MAY_BE_A_CODE.fullmatch, column.readings)) else column
            return column if not column.odd or _odd_cells_are_slips(column, with_digits) else None
    return None


def _odd_cells_are_slips(column: _TypedColumn, cells: list[str]) -> bool:
    """Of a column whose other cells are plain. Whole numbers may be house numbers, among which `Flat 3` is fine."""
    if column.kind is _DATES:
        return all(map(_DAY_NUMBER.fullmatch, column.odd))
    are_quantities = POINT in column.proven or any(cell.startswith("-") for cell in cells)
    return are_quantities and all(map(_NUMBER_AFTER_WORDS.fullmatch, column.odd))


def _usual(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell)


def _plain_texts(cells: list[str]) -> dict[str, str]:
    """The cells that need another spelling, with it: without the differences that a spreadsheet does not show."""
    if all(cell.lower() in ("true", "false", "") for cell in cells):
        return {cell: cell.lower() for cell in cells}
    return {cell: unicodedata.normalize("NFC", cell).replace("\xa0", " ") for cell in cells if not cell.isascii()}
