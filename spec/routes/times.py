"""Delays and deadlines as a document writes them. Each parser raises ValueError."""

import re
from calendar import monthrange
from collections.abc import Callable, Iterator, Sequence
from datetime import MAXYEAR, UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import partial
from itertools import product

from msgspec import Struct

Moment = Callable[[datetime], datetime]
"""Given the time now, in UTC."""

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
_DAYS, _MONTHS = {"d": 1, "w": 7}, {"mo": 1, "y": 12}
_PART = r"([0-9]{1,15})\s*(ms|mo|[smhdwy])\s*"
_OFFSET = re.compile(r"([-+])([01][0-9]|2[0-3])(?::?([0-5][0-9]))?")
_CLOCK = r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?"
_RELATIVE = re.compile(rf"\+(?P<span>.+?)\s+(?P<clock>{_CLOCK})")
_ABSOLUTE = re.compile(
    r"(?P<time>[0-9]{4}-[0-9]{2}-[0-9]{2}([Tt ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?([Zz]|[-+][0-9:]{5})?)?)"
    r"\s*(\[(?P<zone>[^\]]+)\])?"
)
_FIELD = r"\*|[0-9]{1,2}|(?:\*|[0-9]{1,2})/[0-9]{1,2}"
_PATTERN = re.compile(
    rf"(?:([a-z]+)\s+)?(?:(\*|[0-9]{{4}})-(\*|[0-9]{{1,2}})-(\*|[0-9]{{1,2}})\s+)?({_FIELD}):({_FIELD})(?::({_FIELD}))?"
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_YEARS_UNTIL_ANY_DATE = 41
"""Between two 29 Februaries on the same weekday, at most."""
_LONGEST_YEARS = 292
"""As many as 64 bits of nanoseconds hold. A longer wait is taken for a mistake."""
_NEVER = datetime(9000, 1, 1, tzinfo=UTC)


def parse_zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    if offset := _OFFSET.fullmatch(name):
        return timezone(timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)) * int(offset[1] + "1"))
    from zoneinfo import ZoneInfo

    try:
        if "/" in name or name.istitle():  # The database also has abbreviations, such as EST.
            return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        pass
    raise ValueError(f"the tz {name!r} is not an IANA name such as Europe/Paris, UTC, or an offset such as -03:00")


class Span(Struct, frozen=True):
    months: int = 0
    days: int = 0
    milliseconds: int = 0

    def after(self, zone: tzinfo, now: datetime) -> datetime:
        try:
            if self.months or self.days:
                local = now.astimezone(zone)
                year, month = divmod(local.year * 12 + local.month - 1 + self.months, 12)
                local = local.replace(year, month + 1, min(local.day, monthrange(year, month + 1)[1]))
                now = (local + timedelta(self.days)).astimezone(UTC)
            return min(now + timedelta(milliseconds=self.milliseconds), _NEVER)
        except (OverflowError, ValueError):
            return _NEVER


def parse_span(text: str) -> Span:
    if not re.fullmatch(rf"\s*(?:{_PART})+", text):
        raise ValueError(
            f"{text!r} is not a duration: write whole numbers with ms, s, m, h, d, w, mo or y, as in 1h30m"
        )
    parts = re.findall(_PART, text)
    return Span(*(sum(int(n) * units.get(unit, 0) for n, unit in parts) for units in (_MONTHS, _DAYS, _MILLISECONDS)))


def parse_until(written: str, zone: tzinfo) -> Moment:
    text = written.strip()
    try:
        if absolute := _ABSOLUTE.fullmatch(text):
            moment = datetime.fromisoformat(absolute["time"].upper())
            zone = parse_zone(absolute["zone"]) if absolute["zone"] else zone
            moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
            return lambda _: moment
        if relative := _RELATIVE.fullmatch(text):
            hour, minute, second = (int(field or 0) for field in relative.groups()[2:])
            return partial(_on_the_day, parse_span(relative["span"]), time(hour, minute, second), zone)
        if pattern := _PATTERN.fullmatch(text.lower()):
            return _Calendar(pattern, zone).next_after
    except ValueError as error:
        raise ValueError(f"{written!r} is not a time: {error}") from None
    raise ValueError(f"{written!r} is not a time such as 2031-03-04T05:06:07Z, '+3d 07:15' or 'tue 07:15'")


def length_problem(written: object, milliseconds: float) -> str | None:
    if milliseconds <= _LONGEST_YEARS * 365.25 * 24 * _MILLISECONDS["h"]:
        return None
    return f"{written!r} is over {_LONGEST_YEARS} years, so it would never end"


def step_problem(written: str) -> str | None:
    """Of an `until`."""
    pattern = _PATTERN.fullmatch(written.strip().lower())
    for field, last in zip(pattern.groups()[4:], (23, 59, 59), strict=True) if pattern else ():
        if field and int(field.partition("/")[2] or 0) > last:
            return f"the step of {field} is past the end of its field, {last}, so only its start would match"
    return None


def _on_the_day(span: Span, clock: time, zone: tzinfo, now: datetime) -> datetime:
    return datetime.combine(span.after(zone, now).astimezone(zone), clock, zone)


def _values(field: str | None, first: int, last: int) -> Sequence[int]:
    start, _, step = (field or "*").partition("/")
    lowest = first if start == "*" else int(start)
    if not first <= lowest <= last or (step and not int(step)):
        raise ValueError(f"{field} is not from {first} to {last}, with a step of 1 or more")
    return range(lowest, last + 1, int(step or 1)) if step or start == "*" else (lowest,)


class _Calendar:
    def __init__(self, pattern: re.Match[str], zone: tzinfo) -> None:
        weekday, year, month, day, hour, minute, second = pattern.groups()
        self.zone = zone
        self.weekdays = [number for number, name in enumerate(_WEEKDAYS) if weekday in (None, name, name[:3])]
        if not self.weekdays:
            raise ValueError(f"{weekday!r} is no weekday")
        self.year = None if year in (None, "*") else _values(year, 1970, _NEVER.year)[0]
        self.months, self.days = _values(month, 1, 12), _values(day, 1, 31)
        self.hours, self.minutes = _values(hour, 0, 23), _values(minute, 0, 59)
        self.seconds = _values(second or "0", 0, 59)
        if next(self.dates(date(1970, 1, 1)), None) is None:
            raise ValueError("there is no such day")

    def dates(self, first: date) -> Iterator[date]:
        years = range(first.year, min(first.year + _YEARS_UNTIL_ANY_DATE, MAXYEAR))
        for year, month, day in product([self.year] if self.year else years, self.months, self.days):
            if (year, month) >= (first.year, first.month) and day <= monthrange(year, month)[1]:
                found = date(year, month, day)
                if found >= first and found.weekday() in self.weekdays:
                    yield found

    def next_after(self, now: datetime) -> datetime:
        # When the clocks go back, a named hour comes once, and a recurring one goes on through the repeat.
        folds = (0, 1) if len(self.hours) > 1 else (0,)
        for day in self.dates(now.astimezone(self.zone).date()):
            firsts = [self.first_in(day, hour, fold, now) for hour in self.hours for fold in folds]
            if found := min(filter(None, firsts), default=None):
                return found
        return now

    def first_in(self, day: date, hour: int, fold: int, now: datetime) -> datetime | None:
        def at(minute: int, second: int) -> datetime:
            return datetime.combine(day, time(hour, minute, second, fold=fold), self.zone).astimezone(UTC)

        minute = next((minute for minute in self.minutes if at(minute, self.seconds[-1]) > now), None)
        if minute is None:
            return None
        found = next(moment for second in self.seconds if (moment := at(minute, second)) > now)
        return None if fold and found.astimezone(self.zone).fold == 0 else found
