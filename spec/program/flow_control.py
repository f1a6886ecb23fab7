"""Limits on calls, and the batching of events, as they are declared."""

import math
import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from callboard.spec.program.tree import Value
from callboard.spec.values.durations import parse_duration
from callboard.spec.wording import brief

DEFAULT_BATCH_EVENTS = 1000

LimitKind = Literal["concurrency", "rate"]
LIMIT_KINDS: tuple[LimitKind, ...] = ("concurrency", "rate")

_RATE = re.compile(r"\s*([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*/\s*([0-9.]{0,12})\s*([a-z]+)\s*")
_UNITS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d"}


class Batching(Struct, frozen=True, kw_only=True):
    key: Value | None
    quiet_sec: float | None
    max_wait_sec: float | None
    max_events: int


class CallLimit(Struct, frozen=True, array_like=True, gc=False):
    """It has one of the two numbers."""

    running: int | None = None
    per_sec: float | None = None
    key: str | None = None
    """Of an activity's own limit: a template that reads `input`."""

    @property
    def kind(self) -> LimitKind:
        return "rate" if self.running is None else "concurrency"


def call_limit(kind: LimitKind, written: object) -> CallLimit:
    """Without its key. Raises ValueError."""
    if kind == "rate":
        return CallLimit(per_sec=_per_sec(written))
    if type(written) is not int or not 0 < written < 2**31:
        raise ValueError(f"a concurrency must be a whole number above 0, not {brief(written)}")
    return CallLimit(running=written)


def limit_and_key(written: object) -> tuple[object, object]:
    """A limit is given alone, or as `{limit, key}`. Raises ValueError."""
    if not isinstance(written, Mapping):
        return written, None
    if "limit" not in written or written.keys() - {"limit", "key"}:
        raise ValueError(f"a limit with a key has the fields 'limit' and 'key', not {brief(list(written))}")
    return written["limit"], written.get("key")


def _per_sec(written: object) -> float:
    per_sec = 0.0
    if isinstance(written, int | float) and not isinstance(written, bool) and written < 1e12:
        per_sec = float(written)
    elif isinstance(written, str) and (found := _RATE.fullmatch(written)):
        try:
            per_sec = float(found[1]) / parse_duration(f"{found[2] or 1}{_UNITS.get(found[3], found[3])}")
        except (ValueError, ZeroDivisionError):
            per_sec = 0
    if not 0 < per_sec < math.inf:
        raise ValueError(f"a rate must be above 0, and written as in '10/s', '100/m' or '5/10s', not {brief(written)}")
    return per_sec
