"""Rows that are not records. Units and totals can be recognised, and are left out. Other such rows are refused."""

import re
from decimal import Decimal

from callboard.spec.errors import Refused
from callboard.spec.tables.csv_spellings import (
    CURRENCY,
    CURRENCY_CODES,
    DECIMAL,
    DIGIT,
    date_readings,
    is_plain_date,
    number_readings,
)
from callboard.spec.wording import brief

Columns = dict[str, list[str]]

_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum)( \w+)?:?|summe:?|gesamt:?|totale:?|totaal:?", re.IGNORECASE)
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_UNIT = re.compile(
    rf"{CURRENCY.pattern}|{CURRENCY_CODES}|[-%]|[kmc]?[gml]|t|lbs?|pcs|units?|h|hours|days|min|s|°[CF]|k?Wh?"
)
_WORD = re.compile(r"[^\W\d]{3}")
_SAMPLE_ROWS = 20


def _kind_of(cell: str) -> str | None:
    if DECIMAL.fullmatch(cell) or number_readings(cell):
        return "number"
    return "date" if is_plain_date(cell) or date_readings(cell) else None


def _ends_in_figures(cells: list[str]) -> bool:
    sample = cells[-_SAMPLE_ROWS:]
    return 2 * sum(_kind_of(cell) is not None for cell in sample) > len(sample)


def check_header(columns: Columns, file: str) -> None:
    """Raises Refused if a record stands in the header's place, or a header among the records."""
    for place, (name, cells) in enumerate(columns.items()):
        # Further right, whole numbers can be names, as years are.
        if (kind := _kind_of(name)) and not (place and name.isdecimal()) and (not cells or _kind_of(cells[0]) == kind):
            raise Refused(f"{file} has no header: {brief(name)} in its first row is a {kind}; add a row of names")
    figures = [cells for cells in columns.values() if _ends_in_figures(cells)]
    header = tuple(columns)
    for index, row in enumerate(zip(*columns.values(), strict=True) if len(columns) > 1 else ()):
        is_all_words = len(figures) > 1 and all(map(_WORD.match, row)) and not DIGIT.search("".join(row))
        if row == header or (is_all_words and len(set(row)) == len(row)):
            raise Refused(
                f"{file}, row {index + 1} below the header: {brief(', '.join(row))} is another header; "
                "a file holds one table, so delete what is not part of it"
            )


def check_footer(columns: Columns, file: str, rows_left_out: int) -> None:
    """Raises Refused if the last row is emptier than the records are, and begins with words where they do not."""
    rows = list(zip(*(cells[-_SAMPLE_ROWS:] for cells in columns.values()), strict=True))
    leftmost, filled = next(iter(columns.values())), [cell for cell in rows[-1] if cell]
    is_emptier = 2 * sum(sum(map(bool, row)) > len(filled) for row in rows) >= len(rows)
    is_remark = len(filled) == 1 and (len(filled[0].split()) > 2 or filled[0].startswith("#"))
    is_label = _WORD.match(leftmost[-1]) and _kind_of(leftmost[-1]) is None and _ends_in_figures(leftmost[:-1])
    if len(rows) > 1 and ((is_emptier and (is_remark or is_label)) or _is_labelled_total(filled)):
        raise Refused(
            f"{file}, row {rows_left_out + len(leftmost)} below the header: {brief(filled[0])} begins a footer, "
            "and no record; delete the rows below the table"
        )


def has_units(columns: Columns) -> bool:
    """Whether the first row has only remarks in brackets and units, and a figure is below each unit."""
    pairs = [cells[:2] for cells in columns.values() if cells[0]]
    if len(pairs[0]) < 2 or any(DIGIT.search(cell) for cell, _ in pairs):
        return False
    return any(_kind_of(below) for _, below in pairs) and all(
        _BRACKETED.fullmatch(cell) or (_UNIT.fullmatch(cell) and _kind_of(below)) for cell, below in pairs
    )


def _is_labelled_total(filled: list[str]) -> bool:
    """Whether a row's cells are figures, and one word such as Total."""
    labels = [cell for cell in filled if not DIGIT.search(cell)]
    return len(labels) == 1 < len(filled) and bool(_TOTAL.fullmatch(labels[0]))


def has_totals(columns: Columns) -> bool:
    """Whether the last row has a column's sum, and nothing but figures besides its label."""
    filled = [cells for cells in columns.values() if cells[-1]]
    leftmost = next(iter(columns.values()))
    if _is_labelled_total([cells[-1] for cells in filled]):
        return len(leftmost) > 1 and any(map(_ends_in_its_sum, filled))
    # A record may happen to be the sum of those above it, but it has what all of them have in the first column.
    return len(leftmost) > 2 and not leftmost[-1] and all(leftmost[:-1]) and all(map(_ends_in_its_sum, filled))


def _ends_in_its_sum(cells: list[str]) -> bool:
    numbers = (Decimal(cell) for cell in cells[:-1] if DECIMAL.fullmatch(cell))
    return bool(DECIMAL.fullmatch(cells[-1])) and sum(numbers) == Decimal(cells[-1])
