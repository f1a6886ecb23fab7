"""The workflow clock: the real one, or one that jumps over waits."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from heapq import heappop, heappush
from itertools import count
from typing import Any, Protocol

from msgspec import Struct

_LONGEST_SLEEP_SEC = 10.0
"""The event loop's timers do not follow a wall clock that is set, or that ran on while the machine slept."""
_FLOW_STEP_SEC = 0.01
_STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def steady_sec() -> float:
    """A clock that nobody sets. Unlike `time.monotonic`, it runs on while the machine sleeps."""
    return time.clock_gettime(_STEADY_CLOCK)


class Alarm(Protocol):
    def cancel(self) -> None: ...


class Clock:
    skips = False

    def now_us(self) -> int:
        return time.time_ns() // 1000

    def alarm(self, at_us: int, callback: Callable[[], None], *, first: bool = False) -> Alarm:
        """Call back when that time has come. `first` goes before others that are set for the same time."""
        return _RealAlarm(self, at_us, callback)

    def hurry(self, answer: asyncio.Future[Any]) -> None:
        """Somebody waits for this."""


class _RealAlarm:
    def __init__(self, clock: Clock, at_us: int, callback: Callable[[], None]) -> None:
        self._clock, self._at_us, self._callback = clock, at_us, callback
        self._sleep()

    def cancel(self) -> None:
        self._handle.cancel()

    def _sleep(self) -> None:
        delay_sec = min((self._at_us - self._clock.now_us()) / 1e6, _LONGEST_SLEEP_SEC)
        self._handle = asyncio.get_running_loop().call_later(delay_sec, self._ring)

    def _ring(self) -> None:
        if self._clock.now_us() < self._at_us:
            self._sleep()
        else:
            self._callback()


class Workload(Protocol):
    """What a skipping clock needs to know of its node."""

    wakeup: asyncio.Event

    @property
    def is_working(self) -> bool:
        """An activity or a long computation is under way."""

    @property
    def is_quiet(self) -> bool:
        """Nothing is under way, and nothing will be until time passes or a client calls."""


class _SkippedAlarm(Struct, order=True):
    at_us: int
    rank: tuple[bool, int]
    callback: Callable[[], None] | None

    def cancel(self) -> None:
        self.callback = None


class SkippingClock(Clock):
    """Stands still, but for two things. It flows while work is under way, so that time limits hold. And when nothing
    else can move and somebody waits for an answer, it jumps to the next alarm."""

    skips = True

    def __init__(self) -> None:
        self._now_us = super().now_us()
        self._alarms: list[_SkippedAlarm] = []
        self._order = count()
        self._awaited: set[asyncio.Future[Any]] = set()
        self._wakeup = asyncio.Event()

    def now_us(self) -> int:
        return self._now_us

    @property
    def next_alarm_us(self) -> int | None:
        while self._alarms and self._alarms[0].callback is None:
            heappop(self._alarms)
        return self._alarms[0].at_us if self._alarms else None

    def alarm(self, at_us: int, callback: Callable[[], None], *, first: bool = False) -> Alarm:
        alarm = _SkippedAlarm(at_us, (not first, next(self._order)), callback)
        heappush(self._alarms, alarm)
        self._wakeup.set()
        return alarm

    def hurry(self, answer: asyncio.Future[Any]) -> None:
        self._awaited.add(answer)
        answer.add_done_callback(self._awaited.discard)
        self._wakeup.set()

    async def keep_time(self, node: Workload) -> None:
        self._wakeup = node.wakeup
        worked_sec = 0.0
        while True:
            node.wakeup.clear()
            if node.is_quiet:
                worked_sec = 0.0
                may_jump = any(not answer.done() for answer in self._awaited)
                if self._ring_next(None if may_jump else self._now_us):
                    await asyncio.sleep(0)
                    continue
            was_working, began = node.is_working, time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLOW_STEP_SEC if was_working else None):
                    await node.wakeup.wait()
            if was_working:
                worked_sec += time.monotonic() - began
                if worked_sec >= _FLOW_STEP_SEC:
                    self._flow(worked_sec)
                    worked_sec = 0.0

    def _flow(self, seconds: float) -> None:
        began_us = self._now_us
        until_us = began_us + round(seconds * 1e6)
        if not self._ring_next(until_us):
            self._now_us = until_us
        elif self._now_us == began_us:
            # A run that computes takes a timer only once its instant is past, and its alarm is set again until then.
            self._now_us += 1

    def _ring_next(self, until_us: int | None) -> bool:
        """One at a time, so that all it sets off is over before the next."""
        next_us = self.next_alarm_us
        if next_us is None or (until_us is not None and next_us > until_us):
            return False
        alarm = heappop(self._alarms)
        assert alarm.callback is not None
        self._now_us = max(self._now_us, alarm.at_us)
        alarm.callback()
        return True
