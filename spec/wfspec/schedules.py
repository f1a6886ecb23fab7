"""Checks the schedules that `header.metadata` declares, beyond their shape."""

from collections.abc import Callable
from typing import TypeVar

from callboard.spec.program.schedules import LONGEST_SEC, check_cron, check_cron_count, zone_named
from callboard.spec.source.source_file import Path
from callboard.spec.wfspec import header_models
from callboard.spec.wfspec.reader import Reader

_T = TypeVar("_T")


def check_schedule(reader: Reader, written: header_models.Schedule) -> None:
    if written.cron:
        _check(reader, (*written.at, "cron"), check_cron_count, written.cron)
    for index, expression in enumerate(written.cron or ()):
        _check(reader, (*written.at, "cron", index), check_cron, expression)
    if written.timezone is not None:
        _check(reader, (*written.at, "timezone"), zone_named, written.timezone)
        if written.every_sec is not None:
            reader.warn((*written.at, "timezone"), "'timezone' has no effect on 'every_sec'", "use 'cron'")
    for key in ("every_sec", "jitter_sec", "catchup_window_sec"):
        if (getattr(written, key) or 0) > LONGEST_SEC:
            reader.report((*written.at, key), f"{key!r} must be at most {LONGEST_SEC:,}")


def _check(reader: Reader, path: Path, check: Callable[[_T], object], value: _T) -> None:
    try:
        check(value)
    except ValueError as error:
        reader.report(path, str(error))
