"""The methods of `datetime` that read the machine's clock or time zone, redone on the workflow clock and UTC."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

from callboard.spec.expressions.surroundings import now
from callboard.spec.values.moments import EPOCH

_DIRECTIVE = re.compile("%.")


def _aware(moment: datetime) -> datetime:
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment


def _now(tz: tzinfo | None = None) -> datetime:
    return now().replace(tzinfo=None) if tz is None else now().astimezone(tz)


def _from_timestamp(timestamp: float, tz: tzinfo | None = None) -> datetime:
    return datetime.fromtimestamp(timestamp, tz or UTC).replace(tzinfo=tz)


def _as_time_zone(moment: datetime, tz: tzinfo | None = None) -> datetime:
    return _aware(moment).astimezone(tz or UTC)


def _epoch_seconds(moment: date | time) -> int:
    if isinstance(moment, time):
        moment = datetime.combine(date(1900, 1, 1), moment)  # The day that strftime gives a bare time.
    elif not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return (_aware(moment) - EPOCH) // timedelta(seconds=1)


def strftime(moment: date | time, format: str) -> str:  # noqa: A002 (Python's own name for the keyword)
    """The C library works out `%s` in the machine's time zone, whatever the value's own is."""
    if isinstance(format, str) and "%s" in format:
        seconds = str(_epoch_seconds(moment))
        return moment.strftime(_DIRECTIVE.sub(lambda found: seconds if found[0] == "%s" else found[0], format))
    return moment.strftime(format)


CLASS_METHODS: dict[tuple[type, str], Callable[..., Any]] = {
    (datetime, "now"): _now,
    (datetime, "utcnow"): lambda: _now(),
    (datetime, "today"): lambda: _now(),
    (datetime, "fromtimestamp"): _from_timestamp,
    (date, "today"): lambda: now().date(),
    (date, "fromtimestamp"): lambda timestamp: _from_timestamp(timestamp).date(),
}

METHODS: dict[tuple[type, str], Callable[..., Any]] = {
    (datetime, "astimezone"): _as_time_zone,
    (datetime, "timestamp"): lambda moment: _aware(moment).timestamp(),
    **{(cls, "strftime"): strftime for cls in (datetime, date, time)},
}
