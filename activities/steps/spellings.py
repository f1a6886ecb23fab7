"""Amounts and dates as spreadsheets spell them, rewritten as the language reads them.

A cell that can be read in two ways is read as the other cells of its column must be, or else refused.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

from callboard.spec.steps.conditions import number_of
from callboard.spec.tables import moment_of

_Readings = dict[str, str]
"""What a cell says, under each convention that it fits."""

_CURRENCY = re.compile(r"[A-Z]{0,2}[$¢-¥\u20a0-\u20c0]|(?<![A-Za-z])[A-Z]{3}(?![A-Za-z])")
_EXPONENT = re.compile(r"[0-9]+([.,][0-9]+)?[eE][-+]?[0-9]{1,2}")
_SIGNED = re.compile(r"\((?P<bracketed>.+)\)|-(?P<after>.+)|(?P<before>.+)-|\+?(?P<positive>.+)")
_NUMBERS = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{group} '\u2019])(?:[0-9]{{2,3}}(?P=gap))*[0-9]{{3}})"
        rf"(?:[{mark}](?P<fraction>[0-9]+))?"
    )
    for mark, group in (".,", ",.")
}
_CLOCK = re.compile(r",? ([0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?(?: ?[AP]M)?)$", re.IGNORECASE)
_CLOCK_FORMS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
_BETWEEN_PARTS = re.compile(r"[-/., ]+")
_DATE_FORMS = {
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
    "either": ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
}


class BadCell(ValueError):
    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(problem)
        self.cell = cell


def has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def currency_of(cell: str) -> str | None:
    return found[0] if (found := _CURRENCY.search(cell)) and has_digit(cell) else None


def amounts(cells: Iterable[str]) -> dict[str, str]:
    """The cells that need another spelling, with it. Raises BadCell."""
    return _respelled(cells, number_of, _amount_readings, "an amount", "1234.50")


def dates(cells: Iterable[str]) -> dict[str, str]:
    """The cells that need another spelling, with it. Raises BadCell."""
    return _respelled(cells, moment_of, _date_readings, "a date", "2030-01-31")


def _respelled(
    cells: Iterable[str], read: Callable[[str], object], readings_of: Callable[[str], _Readings], kind: str, form: str
) -> dict[str, str]:
    distinct = dict.fromkeys(cells)
    # A cell with no digit, such as "n/a", says that there is no value. The language leaves its record unmatched.
    odd = {cell for cell in distinct if read(cell) is None and has_digit(cell)}
    if not odd:
        return {}
    readings = {cell: readings_of(unicodedata.normalize("NFKC", cell).strip()) for cell in distinct if has_digit(cell)}
    proven = {next(iter(found)) for found in readings.values() if len(found) == 1} - {"either"}
    respelled = {}
    for cell, found in readings.items():
        meanings = set(found.values())
        if len(meanings) > 1 and len(proven) == 1:
            meanings = {found[next(iter(proven))]}
        if len(meanings) > 1:
            raise BadCell(cell, f"could be {' or '.join(sorted(meanings))}; write the column like {form}")
        if meanings:
            respelled[cell] = meanings.pop()
        elif cell in odd:
            raise BadCell(cell, f"cannot be read as {kind}; write it like {form}")
    return {cell: meant for cell, meant in respelled.items() if cell in odd or read(cell) != read(meant)}


def _amount_readings(cell: str) -> _Readings:
    signed = _SIGNED.fullmatch(_CURRENCY.sub("", cell, count=1).replace("\u2212", "-").strip())
    if signed is None or signed.lastgroup is None or not has_digit(digits := signed[signed.lastgroup].strip()):
        return {}
    sign = "" if signed.lastgroup == "positive" else "-"
    if _EXPONENT.fullmatch(digits):
        return {"either": f"{sign}{Decimal(digits.replace(',', '.')):f}"}
    return {
        mark: f"{sign}{re.sub('[^0-9]', '', found['whole'])}.{found['fraction'] or ''}".removesuffix(".")
        for mark, number in _NUMBERS.items()
        if (found := number.fullmatch(digits))
    }


def _date_readings(cell: str) -> _Readings:
    """Empty for ISO 8601, which needs no other spelling."""
    if moment_of(cell) is not None:
        return {}
    clock = ""
    if found := _CLOCK.search(cell):
        if (time := _parsed(found[1].replace(" ", ""), _CLOCK_FORMS)) is None:
            return {}
        cell, clock = cell[: found.start()], f"T{time.time()}"
    parts = _BETWEEN_PARTS.sub(" ", cell).strip()
    days = {order: day for order, forms in _DATE_FORMS.items() if (day := _parsed(parts, forms))}
    if "." in cell:  # Where dates are written with dots, the month never comes first.
        days.pop("month first", None)
    return {order: f"{day.date()}{clock}" for order, day in days.items()}


@lru_cache(maxsize=16384)  # Days and times repeat, and each form that does not fit is slow to try.
def _parsed(text: str, forms: tuple[str, ...]) -> datetime | None:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form)  # noqa: DTZ007
    return None
