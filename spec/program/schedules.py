"""What a schedule's `spec` may say, and the times that it means. Those are whole seconds since the Unix epoch."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo
from heapq import merge
from itertools import count, groupby, takewhile
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from callboard.spec.values.durations import parse_duration
from callboard.spec.wording import brief, closest, suggesting

Overlap = Literal["skip", "buffer_one", "buffer_all", "cancel_other", "terminate_other", "allow_all"]

LONGEST_SEC = 10**10
_MOST_EXPRESSIONS = 100
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LONGEST_EXPRESSION = 1000
_DAY_SEC = 86400
_LAST_SEC = 7000 * 365 * _DAY_SEC
MACHINES_OWN_ZONES = ("localtime", "posixrules")

_Span = Annotated[float, Meta(ge=0, le=LONGEST_SEC)]


class Timing(Struct, frozen=True):
    cron: tuple[str, ...] = ()
    every_sec: int | None = None
    timezone: str = "UTC"
    since_sec: int = 0
    """What an interval is counted from."""
    at: str | None = None
    """If given, an interval begins when the local clock next shows this, and whole days keep to it."""

    def ticks_after(self, after_sec: int) -> Iterator[int]:
        """Raises ValueError if this machine does not know the time zone."""
        if self.every_sec is None:
            zone = zone_named(self.timezone)
            each = (_on_the_clock(_matches(written, _local(after_sec, zone)), zone) for written in self.cron)
            ticks: Iterator[int] = merge(*each)
        elif self.at is None:
            ticks = _multiples(self.since_sec + self.every_sec, self.every_sec, after_sec)
        else:
            ticks = self._at_a_time_of_day(time.fromisoformat(self.at), self.every_sec, after_sec)
        return takewhile(lambda tick: tick < _LAST_SEC, (tick for tick, _ in groupby(ticks) if tick > after_sec))

    def _at_a_time_of_day(self, at: time, every_sec: int, after_sec: int) -> Iterator[int]:
        zone = zone_named(self.timezone)
        today = datetime.combine(_local(self.since_sec, zone), at)
        daily = (today + timedelta(days) for days in count())
        first = next(local for local in daily if _tick_of(local, zone) > self.since_sec)
        first_sec = _tick_of(first, zone)
        if every_sec % _DAY_SEC:
            return _multiples(first_sec, every_sec, after_sec)
        # Counted on the local clock, on which all days are equally long.
        spans = _multiples(0, every_sec, after_sec - first_sec - 2 * _DAY_SEC)
        spans = takewhile(lambda span: first_sec + span < _LAST_SEC, spans)
        return _on_the_clock((first + timedelta(seconds=span) for span in spans), zone)


def _multiples(first: int, step: int, after: int) -> Iterator[int]:
    return count(first + step * max(0, (after - first) // step + 1), step)


def _local(time_sec: int, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(time_sec, zone).replace(tzinfo=None, fold=0)


def _in_fields(expression: str) -> str:
    return _NICKNAMES.get(expression.strip().lower(), expression)


def _matches(expression: str, after: datetime) -> Iterator[datetime]:
    from cronsim import CronSim

    # Given a zone, cronsim follows Debian's cron, whose rules depend on whether the expression has a `*`.
    return CronSim(_in_fields(expression), after)


def _on_the_clock(local_times: Iterator[datetime], zone: tzinfo) -> Iterator[int]:
    return (_tick_of(local, zone) for local in local_times)


def _tick_of(local: datetime, zone: tzinfo) -> int:
    """When the clock first shows that time or a later one: so the end of a gap that skips it, and not its repeat."""
    by_old_offset, by_new_offset = (int(local.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
    if by_old_offset <= by_new_offset:
        return by_old_offset
    around_the_change = range(by_new_offset, by_old_offset + 1)
    return around_the_change[bisect_left(around_the_change, local, key=lambda tick: _local(tick, zone))]


def zone_named(name: str) -> tzinfo:
    """Raises ValueError."""
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo, available_timezones

    try:
        if name not in MACHINES_OWN_ZONES:
            return ZoneInfo(name)
    except (KeyError, ValueError, OSError, ImportError, TypeError):
        pass
    known = {zone.lower(): zone for zone in available_timezones() if zone not in MACHINES_OWN_ZONES}
    close = closest(name[:100].lower(), known, 0.6)
    hint = suggesting(close and known[close]) or "write an IANA name, such as Asia/Tokyo"
    raise ValueError(f"{brief(name)} is not a time zone; {hint}")


def check_cron(expression: str) -> None:
    """Raises ValueError."""
    from cronsim import CronSimError

    if len(expression) > _LONGEST_EXPRESSION:
        raise ValueError(f"a cron expression is over the limit of {_LONGEST_EXPRESSION:,} characters")
    if _in_fields(expression).lstrip().startswith("@"):
        raise ValueError(f"the cron expression {expression!r} is none of {', '.join(_NICKNAMES)}")
    if (fields := len(_in_fields(expression).split())) != 5:
        raise ValueError(
            f"the cron expression {expression!r} must have five fields, not {fields}: "
            "minute, hour, day of the month, month and day of the week"
        )
    try:
        next(_matches(expression, _local(0, UTC)))
    except CronSimError as error:
        raise ValueError(f"the cron expression {expression!r} has a {str(error).lower()}") from None
    except StopIteration:
        raise ValueError(f"the cron expression {expression!r} matches no date") from None


def check_cron_count(expressions: Sequence[str]) -> None:
    if not 1 <= len(expressions) <= _MOST_EXPRESSIONS:
        raise ValueError(f"'cron' must hold from 1 to {_MOST_EXPRESSIONS} expressions, not {len(expressions)}")


class Spec(Struct, frozen=True, kw_only=True):
    cron: list[str] | None = None
    every_sec: Annotated[int, Meta(ge=1, le=LONGEST_SEC)] | None = None
    timezone: str = "UTC"
    jitter_sec: _Span | None = None
    overlap: Overlap = "skip"
    catchup_window_sec: _Span = 300
    paused: bool = False
    note: str | None = None

    @property
    def timing(self) -> Timing:
        return Timing(tuple(self.cron or ()), self.every_sec, self.timezone)


def read_spec(given: Mapping[str, Any]) -> Spec:
    """A null field is an absent one. Raises ValueError."""
    for key in given:
        if key not in Spec.__struct_fields__:
            raise ValueError(f"unknown field {brief(key)} in the spec; it takes {', '.join(Spec.__struct_fields__)}")
    stated = {key: value for key, value in given.items() if value is not None}
    if ("cron" in stated) == ("every_sec" in stated):
        raise ValueError("a schedule needs exactly one of 'cron' and 'every_sec'")
    if stated.get("overlap", "skip") not in get_args(Overlap):
        raise ValueError(f"'overlap' must be one of {', '.join(get_args(Overlap))}, not {brief(stated['overlap'])}")
    if isinstance(stated.get("cron"), str):
        stated["cron"] = [stated["cron"]]
    if isinstance(every := stated.get("every_sec"), float) and every.is_integer():
        stated["every_sec"] = int(every)
    try:
        spec = msgspec.convert(stated, Spec)
    except msgspec.ValidationError as error:
        raise ValueError(f"the spec does not fit: {error}") from None
    if spec.cron is not None:
        check_cron_count(spec.cron)
        for expression in spec.cron:
            check_cron(expression)
    zone_named(spec.timezone)
    return spec


def own_timing(written: Mapping[str, str], since_sec: int) -> Timing:
    """Of `Program.schedule`, which its compiler has checked."""
    every_sec = round(min(parse_duration(written["every"]), _LAST_SEC))
    if every_sec < _DAY_SEC or not written.get("at"):
        return Timing(every_sec=every_sec, since_sec=since_sec)
    return Timing((), every_sec, written.get("timezone") or "UTC", since_sec, written["at"].zfill(5))
