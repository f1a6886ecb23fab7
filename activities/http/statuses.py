"""What a status that is an error says about trying again."""

import time
from collections.abc import Mapping
from typing import Any

from callboard.spec.program.activities import RETRY_AFTER

_LONGEST_SEC = 1e12
"""A longer row of digits would be an infinite float, which cannot be stored."""


def status_detail(status: int, headers: Mapping[str, str]) -> dict[str, Any]:
    """For the error. `headers` must find their names in lower case."""
    asked_sec = _asked_sec(headers.get("retry-after", "").strip(), headers.get("date", ""))
    return {"status_code": status} | ({} if asked_sec is None else {RETRY_AFTER: asked_sec})


def _asked_sec(retry_after: str, server_date: str) -> float | None:
    """A date counts from the server's own, since the two clocks may differ."""
    if retry_after.replace(".", "", 1).isdecimal():
        return min(float(retry_after), _LONGEST_SEC)
    if (until := _timestamp(retry_after)) is None:
        return None
    return max(0.0, until - (_timestamp(server_date) or time.time()))


def _timestamp(text: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        return None if (parts := parsedate_tz(text)) is None else float(mktime_tz(parts))
    except (ValueError, OverflowError):
        return None
