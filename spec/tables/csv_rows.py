"""CSV as spreadsheets save it: the separator and the header are found, and the rows are those of a clean file."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import StringIO
from itertools import islice

from msgspec import Struct

from callboard.spec.errors import Refused
from callboard.spec.limits import VALUE_SIZE
from callboard.spec.tables.csv_cleaning import NO_USE, ColumnUse, cleaned, is_amount
from callboard.spec.tables.csv_spellings import CURRENCY
from callboard.spec.wording import brief

_SEPARATORS = "\t;,|"
"""Where two fit equally well the earlier is taken: a comma is the likelier to be part of the text."""
_STATED_SEPARATOR = re.compile(r'"?sep=([^\r\n"])"?(?=[\r\n])', re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(r"[-+\d\s.,/:]*\d[-+\d\s.,/:]*")
_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 256 * 1024


class _Layout(Struct, frozen=True):
    separator: str
    rows_above_header: int = 0
    is_spaced: bool = False
    fit: tuple[float, int] = (0, 0)
    """The share of the rows that are as wide as the header, and that width. Zeros for a single column."""


def read_csv(
    text: str, file: str, use: ColumnUse = NO_USE, note: Callable[[str], None] = lambda _: None
) -> list[dict[str, str]]:
    """An object for each record, keyed by the header. Raises Refused, naming the line or the row.

    `note` is told of each row that is left out, and of each column that stays as written because it is ambiguous.
    """
    table = _table(text, file)
    names, rows, size = next(table), [], 0
    names_size = sum(len(name) + 2 for name in names)
    for row in table:
        size += names_size + sum(map(len, row))
        if size > VALUE_SIZE.value:
            raise Refused(VALUE_SIZE.exceeded_by(f"{file}, with the column names in every row,"))
        rows.append(row if len(row) >= len(names) else row + [""] * (len(names) - len(row)))
    written = {name: [row[place].strip() for row in rows] for place, name in enumerate(names) if name}
    columns = cleaned(written, file, use, note)
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def currency_of_amounts(text: str, file: str) -> str | None:
    """The first sign or code in its `amount` column, which `read_csv` leaves out."""
    table = _table(text, file)
    place = next((place for place, name in enumerate(next(table)) if is_amount(name)), None)
    if place is None:
        return None
    signs = (CURRENCY.search(cell.strip()) for row in table for cell in row[place : place + 1])
    return next((sign[0].strip() for sign in signs if sign), None)


def check_csv(text: str, file: str) -> None:
    """Raises Refused for a malformed file as `read_csv` does, but keeps nothing, so it may be of any size."""
    deque(_table(text, file), maxlen=0)


def _table(text: str, file: str) -> Iterator[list[str]]:
    """The column names, and then the rows."""
    text, separators = text.removeprefix("\ufeff"), _SEPARATORS
    if text.startswith("```"):
        raise Refused(f"{file}:1: this line is Markdown, and not CSV; remove the fence around the table")
    if stated := _STATED_SEPARATOR.match(text):
        text, separators = text[stated.end() :], stated[1]
    layout = max((_layout(text[:_SAMPLE_CHARACTERS], each) for each in separators), key=lambda found: found.fit)
    if not any(layout.fit):
        layout = _Layout(stated[1] if stated else ",")
    reader = csv.reader(
        StringIO(text, newline=""), delimiter=layout.separator, skipinitialspace=layout.is_spaced, strict=True
    )
    line = 1

    def filled_rows() -> Iterator[list[str]]:
        nonlocal line
        for number, row in enumerate(reader):
            if number >= layout.rows_above_header and any(map(str.strip, row)):
                yield row
            line = reader.line_num + 1

    try:
        yield from _checked(filled_rows())
    except csv.Error as error:
        raise Refused(f"{file}:{line}: this row cannot be read: {error}; check its quotation marks") from None
    except ValueError as error:
        raise Refused(f"{file}:{line}: {error}") from None


def _checked(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    header = [cell.strip() for cell in next(rows, [])]
    names = header[: _extent(header)]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"the header names the column {repeated[0]!r} twice")
    yield names
    width, has_gaps = len(names), "" in names
    for row in rows:
        if len(row) > width and (extent := _extent(row)) > width:
            raise ValueError(
                f"this row has {extent} cells but the header has {width}, so {brief(row[extent - 1])} has no column; "
                "name it, put quotation marks around a cell that holds the separator, or delete rows above the header"
            )
        if has_gaps:
            for number, (name, cell) in enumerate(zip(names, row, strict=False), 1):
                if not name and cell.strip():
                    raise ValueError(f"{brief(cell)} is in column {number}, which has no name in the header")
        yield row


def _extent(row: list[str]) -> int:
    return next((place for place in range(len(row), 0, -1) if row[place - 1].strip()), 0)


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _layout(sample: str, separator: str) -> _Layout:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # It is reported when the file is read.
        rows.extend(islice(csv.reader(StringIO(sample, newline=""), delimiter=separator), _SAMPLE_ROWS))
    place = _header_place(rows)
    if place is None or len(header := rows[place]) < 2:
        return _Layout(separator)
    table = [row for row in rows[place:] if _filled(row)]
    share = sum(_extent(row) <= _extent(header) <= len(row) for row in table) / len(table)
    is_spaced = all(cell.startswith(" ") for cell in header[1:])
    return _Layout(separator, place, is_spaced, (share, _extent(header)))


def _header_place(rows: list[list[str]]) -> int | None:
    """The first filled row, unless it begins a title: rows that are narrower than a header which follows them."""
    places = [place for place, row in enumerate(rows) if _filled(row)]
    for count, place in enumerate(places[1:], 1):
        names, above = _filled(rows[place]), [_filled(rows[earlier]) for earlier in places[:count]]
        if len(names) <= max(map(len, above)):
            continue
        is_set_apart = place > places[count - 1] + 1
        # One word with nothing to set it apart is more likely the header of a single column.
        is_one_word = len(rows[places[0]]) == 1 and len(above[0][0].split()) == 1
        # And a title begins no further right than its table does.
        is_indented = _extent(rows[places[0]]) > rows[place].index(names[0]) + 1
        is_title = is_set_apart or (all(len(cells) == 1 for cells in above) and not (is_one_word or is_indented))
        if is_title and not all(map(_NUMBER_OR_DATE.fullmatch, names)) and not _is_outlier(rows, places, count):
            return place
    return places[0] if places else None


def _is_outlier(rows: list[list[str]], places: list[int], count: int) -> bool:
    """A row that is wider than most of those below it is a row with a stray separator, and no header."""
    below = [rows[place] for place in places[count + 1 :]]
    width = _extent(rows[places[count]])
    if not below:
        return len(rows[places[0]]) < width and places[count] == places[count - 1] + 1
    return 2 * sum(len(row) < width for row in below) > len(below)
