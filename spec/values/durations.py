"""Lengths of time as people write them: `90`, `1h30m`, `01:30:00`."""

import math
import re
from datetime import timedelta
from decimal import Decimal
from itertools import dropwhile

from callboard.spec.wording import brief

# Whole milliseconds, so that `9ms` is exactly 0.009.
_MILLISECONDS = {
    unit: length
    for length, units in (
        (1, "ms"),
        (1000, "s sec second seconds"),
        (60_000, "m min minute minutes"),
        (3_600_000, "h hr hour hours"),
        (86_400_000, "d day days"),
        (604_800_000, "w"),
    )
    for unit in units.split()
}
_NUMBER = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_PART = rf"({_NUMBER})\s*([a-z]+)\s*"
_CLOCK = r"([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)"
_FORMS = "write a number of seconds, or text such as '500ms', '1h30m' or '01:30:00'"


def parse_duration(value: object) -> float:
    """The duration in seconds: finite and not negative. Raises ValueError for anything else."""
    seconds = _seconds(value)
    if not math.isfinite(seconds):
        raise _not_a_duration(value, "it must be finite")
    if seconds < 0:
        raise _not_a_duration(value, "it must not be negative")
    return seconds


def span(seconds: float) -> str:
    """In its two largest units, as in `3d 4h`."""
    minutes, seconds = divmod(round(abs(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = list(dropwhile(lambda part: not part[0], ((days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s"))))
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count) or "0s"


def _seconds(value: object) -> float:
    if isinstance(value, str):
        return _read(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise _not_a_duration(value, _FORMS)
    try:
        return float(value)
    except OverflowError:
        raise ValueError("the number is too large for a duration") from None


def _read(written: str) -> float:
    text = written.strip().lower()
    if text.startswith("-"):
        raise _not_a_duration(written, "it must not be negative")
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if clock := re.fullmatch(_CLOCK, text):
        hours, minutes, seconds = map(float, clock.groups())
        return hours * 3600 + minutes * 60 + seconds
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise _not_a_duration(written, _FORMS)
    milliseconds = 0.0
    for number, unit in re.findall(_PART, text):
        if unit not in _MILLISECONDS:
            raise _not_a_duration(written, f"the unit {brief(unit)} is not one of {', '.join(_MILLISECONDS)}")
        milliseconds += float(number) * _MILLISECONDS[unit]
    return milliseconds / 1000


def _not_a_duration(value: object, reason: str) -> ValueError:
    return ValueError(f"{brief(value)} is not a duration: {reason}")
