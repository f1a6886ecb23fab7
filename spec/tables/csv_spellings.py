"""What a cell says as a number or a date, under each convention by which spreadsheets spell those."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

from callboard.spec.tables.definitions import moment_of

Readings = dict[str, str]
"""By convention, the cell in its plain spelling. Empty if it fits none."""

POINT, DAY_FIRST, MONTH_FIRST, ANY = ".", "day first", "month first", "any"

DIGIT = re.compile(r"\d(?<!#DIV/0)")
"""A spreadsheet's error is no more a value than "n/a" is."""
DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)")
# Not any three capitals, which would make an amount of INV-204.
CURRENCY_CODES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|HKD|SGD|SEK|NOK|DKK|PLN|CZK|HUF|INR|BRL|MXN|ZAR|KRW|TRY|AED"
CURRENCY = re.compile(rf"[A-Z]{{0,2}}[$¢-¥\u20a0-\u20c0]|^(?:{CURRENCY_CODES}) | (?:{CURRENCY_CODES})$")
_CODES_OF_SIGNS = {
    "$": {"USD", "CAD", "AUD", "NZD", "HKD", "SGD", "MXN", "BRL"},
    "¥": {"JPY", "CNY"},
    **{sign: {code} for sign, code in zip("€£₹₩₺", ("EUR", "GBP", "INR", "KRW", "TRY"), strict=True)},
}
_EXPONENT = re.compile(r"[0-9]+([.,][0-9]+)?[eE][-+]?[0-9]{1,2}")
_CUT_SHORT_FROM = 10**11
"""A spreadsheet shows a longer number, such as an account's, with an exponent and without its last digits."""
_SIGNED = re.compile(r"\((?P<bracketed>.+)\)|-(?P<after>.+)|(?P<before>.+)-|\+?(?P<positive>.+)")
_NUMBERS = {
    mark: re.compile(
        rf"(?P<whole>0?|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{group} '\u2019])(?:[0-9]{{2,3}}(?P=gap))*[0-9]{{3}})"
        rf"(?:[{mark}](?P<fraction>[0-9]+))?"
    )
    for mark, group in (".,", ",.")
}
_CLOCK = re.compile(r",? ([0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?(?: ?[AP]M)?)$", re.IGNORECASE)
_CLOCK_FORMS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
_BETWEEN_PARTS = re.compile(r"[-/., ]+")
# Versions, sizes and codes have three parts too, so a year of two digits needs slashes or the form 31.01.30.
_DATE_SHAPE = re.compile(
    r"[0-9]{1,2}([-/.])[0-9]{1,2}\1[0-9]{4}|[0-9]{4}([-/.])[0-9]{1,2}\2[0-9]{1,2}"
    r"|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}|[0-9]{2}\.[0-9]{2}\.[0-9]{2}"
    r"|(?:[0-9]{1,2}[-. ]+[A-Za-z]{3,9}|[A-Za-z]{3,9}[. ]+[0-9]{1,2})[-., ]+[0-9]{2,4}"
)
_DATE_FORMS = {
    DAY_FIRST: ("%d %m %Y", "%d %m %y"),
    MONTH_FIRST: ("%m %d %Y", "%m %d %y"),
    ANY: ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
}


def number_readings(cell: str) -> Readings:
    signed = _SIGNED.fullmatch(CURRENCY.sub("", cell, count=1).replace("\u2212", "-").strip())
    if signed is None or signed.lastgroup is None or not (digits := signed[signed.lastgroup].strip()):
        return {}
    sign = "" if signed.lastgroup == "positive" else "-"
    if _EXPONENT.fullmatch(digits):
        number = Decimal(digits.replace(",", "."))
        is_cut_short = number >= _CUT_SHORT_FROM and int(number.as_tuple().exponent) > 0
        return {} if is_cut_short else {ANY: f"{sign}{number:f}"}
    return {
        mark: f"{sign}{re.sub('[^0-9]', '', found['whole']) or 0}.{found['fraction'] or ''}".removesuffix(".")
        for mark, number_form in _NUMBERS.items()
        if (found := number_form.fullmatch(digits))
    }


def is_plain_date(cell: str) -> bool:
    return " " not in cell and moment_of(cell) is not None


def date_readings(cell: str) -> Readings:
    if " " in cell and moment_of(joined := cell.replace(" ", "T", 1)) is not None:
        return {ANY: joined}
    clock = ""
    if found := _CLOCK.search(cell):
        if (time := _parsed(found[1].replace(" ", ""), _CLOCK_FORMS)) is None:
            return {}
        cell, clock = cell[: found.start()], f"T{time.time()}"
    if not _DATE_SHAPE.fullmatch(cell):
        return {}
    parts = _BETWEEN_PARTS.sub(" ", cell)
    days = {order: day for order, forms in _DATE_FORMS.items() if (day := _parsed(parts, forms))}
    if "." in cell and DAY_FIRST in days:  # Where dates are written with dots, the month never comes first.
        days = {ANY: days[DAY_FIRST]}
    return {order: f"{day.date()}{clock}" for order, day in days.items()}


@lru_cache(maxsize=16384)  # Days and times repeat, and each form that does not fit is slow to try.
def _parsed(text: str, forms: tuple[str, ...]) -> datetime | None:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form)  # noqa: DTZ007
    return None


def may_be_one_currency(one: str, other: str) -> bool:
    """Each is a sign or a code."""
    if one[-1] == other[-1] == "$" and "$" not in (one, other):
        return one == other
    codes, other_codes = (_CODES_OF_SIGNS.get(written[-1], {written}) for written in (one, other))
    return not codes.isdisjoint(other_codes)
