"""Which runs are wanted, and which rows of a page those are."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from typing import Any, TypedDict, get_args

from msgspec import Struct, structs

from callboard.actors.runtime.protocol.records import LIVE_STATES, RunState
from callboard.client.calls import checked_labels
from callboard.client.index.columns import Mask, mask_of
from callboard.client.index.page import Kind, Page
from callboard.spec.errors import Refused
from callboard.spec.values.durations import parse_duration
from callboard.spec.values.moments import as_microseconds

ENDED_STATES: tuple[RunState, ...] = tuple(state for state in get_args(RunState) if state not in LIVE_STATES)

_LONGEST_SEC = 1e10
_WILDCARDS = re.compile(r"[*?\[]")
_TEXTS = ("workflow", "in_state", "id_contains", "id", "version", "namespace")
_MOMENTS = ("started_after", "started_before")
_DURATIONS = ("waiting_over", "in_state_over")


class Filters(TypedDict, total=False):
    """The fields of a RunFilter, as keyword arguments."""

    workflow: str | None
    state: RunState | None
    in_state: str | None
    waiting_over: float | None
    id_contains: str | None
    labels: Mapping[str, Any]
    id: str | None
    version: str | None
    namespace: str | None
    started_after: datetime | None
    started_before: datetime | None
    in_state_over: float | None
    failing: bool


class RunFilter(Struct, frozen=True, kw_only=True):
    """A run has to pass all that is given."""

    workflow: str | None = None
    state: RunState | None = None
    in_state: str | None = None
    """A state machine's."""
    waiting_over: float | None = None
    """In seconds."""
    id_contains: str | None = None
    """In capitals or small letters."""
    labels: Mapping[str, Any] = {}
    id: str | None = None
    """A glob for the whole id."""
    version: str | None = None
    namespace: str | None = None
    started_after: datetime | None = None
    """Or at that very time."""
    started_before: datetime | None = None
    in_state_over: float | None = None
    """Seconds since its state machine came to its state from another."""
    failing: bool = False
    """Only runs with a call that has failed twice in a row, and is still being tried."""
    is_live: bool = False
    """Only runs that have not ended."""
    asks: tuple[str, ...] = ()
    """Only runs that wait for one of these from a person."""

    def __post_init__(self) -> None:
        if self.state is not None and self.state not in get_args(RunState):
            raise Refused(f"{self.state!r} is not a run's state; expected one of {', '.join(get_args(RunState))}")
        self._check(_TEXTS, "text", lambda given: isinstance(given, str))
        self._check(_MOMENTS, "a datetime", lambda given: isinstance(given, datetime))
        self._check(
            _DURATIONS,
            "a number of seconds, 0 or more",
            lambda given: isinstance(given, int | float) and given >= 0,
        )
        # A label that was dropped here would widen the filter.
        if len(labels := checked_labels(self.labels)) != len(self.labels):
            raise Refused("a label in a filter cannot be None")
        structs.force_setattr(self, "labels", labels)

    def _check(self, names: Iterable[str], expected: str, fits: Callable[[object], bool]) -> None:
        for name in names:
            if (given := getattr(self, name)) is not None and not fits(given):
                raise Refused(f"the filter {name} must be {expected}, not {given!r}")

    @property
    def takes_ended(self) -> bool:
        if self.state is not None or self.is_live:
            return self.state in ENDED_STATES and not self.is_live
        waits = (self.in_state, self.waiting_over, self.in_state_over)
        return waits == (None, None, None) and not self.asks and not self.failing

    def admits(self, kind: Kind) -> bool:
        return (
            self.state in (None, kind.state)
            and self.workflow in (None, kind.workflow)
            and self.in_state in (None, kind.machine_state)
            and self.version in (None, kind.version)
            and self.namespace in (None, kind.namespace)
            and (kind.is_failing or not self.failing)
            and (not self.asks or any(asked in self.asks for asked in kind.asks))
        )

    def in_words(self) -> str:
        """Empty if it lets every run pass."""
        given = {name: value for name, value in structs.asdict(self).items() if name != "labels"}
        words = [f"label {name}={text}" for name, text in self.labels.items()]
        for name, value in given.items():
            if value is not None and value is not False and value not in ((), ""):
                shown = (
                    value.isoformat()
                    if isinstance(value, datetime)
                    else f"{value:g} s"
                    if name in _DURATIONS
                    else value
                )
                words.append(name if value is True else f"{name.replace('_', ' ')} {shown}")
        return ", ".join(words)


class PageFilter:
    """A filter at one moment. `is_wanted` narrows it further."""

    def __init__(self, wanted: RunFilter, now_us: int, is_wanted: Callable[[Kind], bool]) -> None:
        self._wanted = wanted
        self._is_wanted = is_wanted
        self._verdicts: dict[Kind, bool] = {}
        self._after_us, self._before_us = map(_microseconds, (wanted.started_after, wanted.started_before))
        self._waiting_before_us, self._entered_before_us = (
            None if seconds is None else now_us - round(min(seconds, _LONGEST_SEC) * 1e6) + 1
            for seconds in (wanted.waiting_over, wanted.in_state_over)
        )
        self._needle = (wanted.id_contains or "").casefold()
        self._glob = None if wanted.id in (None, "*") else re.compile(fnmatch.translate(wanted.id or ""))
        self._glob_opening = _WILDCARDS.split(wanted.id or "", maxsplit=1)[0]

    def rows_in(self, page: Page) -> Mask:
        """The cheap tests come first."""
        rows = 0
        for kind, of_kind in page.rows_by_kind.items():
            if (verdict := self._verdicts.get(kind)) is None:
                verdict = self._verdicts[kind] = self._wanted.admits(kind) and self._is_wanted(kind)
            if verdict:
                rows |= of_kind
        rows &= page.current
        for name, text in self._wanted.labels.items():
            rows = rows and rows & page.labels.rows_with(name, text)
        if rows and self._after_us is not None:
            rows &= page.started.present & ~page.started.rows_before(self._after_us)
        for times, before_us in (
            (page.started, self._before_us),
            (page.waiting, self._waiting_before_us),
            (page.entered, self._entered_before_us),
        ):
            if rows and before_us is not None:
                rows &= times.rows_before(before_us)
        return rows and self._with_wanted_ids(page, rows)

    def _with_wanted_ids(self, page: Page, rows: Mask) -> Mask:
        needle, glob, ids = self._needle, self._glob, page.ids
        if (needle and needle not in ids.joined.casefold()) or self._glob_opening not in ids.joined:
            return 0
        if needle:
            rows &= mask_of([needle in run_id.casefold() for run_id in ids.all()])
        return rows if glob is None else rows & mask_of(map(bool, map(glob.match, ids.all())))


def _microseconds(moment: datetime | None) -> int | None:
    """One without a zone is in local time, as everywhere in Python."""
    if moment is None:
        return None
    try:
        return as_microseconds(moment if moment.tzinfo else moment.astimezone())
    except (ValueError, OverflowError, OSError):
        raise Refused(f"the time {moment} is out of range") from None


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    """Each is `NAME=TEXT`."""
    labels: dict[str, str] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise Refused(f"a label is written NAME=TEXT, not {pair!r}")
        if labels.setdefault(name, text) != text:
            raise Refused(f"the label {name!r} is given twice, and a run has only one text for it")
    return checked_labels(labels)


def parse_filter(written: Mapping[str, Any], zone: tzinfo | None) -> RunFilter:
    """As the command line and a query give it: `label` is a list, and times and durations are texts."""
    given = {name: value for name, value in written.items() if name != "label"}
    read_moment = partial(_parse_moment, zone=zone)
    for names, read in ((_MOMENTS, read_moment), (_DURATIONS, parse_duration)):
        for name in names:
            try:
                given[name] = None if given.get(name) is None else read(given[name])
            except ValueError as error:
                raise Refused(f"the filter {name}: {error}") from None
    return RunFilter(**given, labels=parse_labels(written.get("label", ())))


def _parse_moment(text: str, zone: tzinfo | None) -> datetime:
    """A date or a time, by default in that zone, or a duration that says how long ago. Raises ValueError."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=zone)
    if text[-1:].isalpha():  # Without a unit, 2031 and 08:00:00 would be taken for ages.
        with suppress(ValueError):
            return datetime.now(UTC) - timedelta(seconds=min(parse_duration(text), _LONGEST_SEC))
    raise ValueError(f"{text!r} is neither a time, such as 2031-05-06T08:00, nor an age, such as 2h")
