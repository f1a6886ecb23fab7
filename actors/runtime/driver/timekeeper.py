"""Asks for a tick when one of a partition's timers is due. `partition/partition.py` says why timers wait for one."""

import time
from collections.abc import Callable

from callboard.actors.runtime.link.mail_sender import MailSender
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.protocol.clock import Alarm, Clock

_REPEAT_SEC = 1.0
"""A router that is restarted forgets who asked."""


class Timekeeper:
    def __init__(
        self,
        partition: Partition,
        clock: Clock,
        to_router: MailSender,
        to_self: MailSender,
        grace_sec: float,
        wake: Callable[[], None],
    ) -> None:
        self._partition = partition
        self._clock = clock
        self._to_router = to_router
        self._to_self = to_self
        self._grace_sec = grace_sec
        self._wake = wake
        self._alarm: Alarm | None = None
        self._alarm_us: int | None = None
        self._asked_for_us = 0
        self._asked_at = 0.0
        self._waiting_since: float | None = None

    @property
    def is_waiting(self) -> bool:
        return self._waiting_since is not None

    def tend(self, other_wake_us: int | None) -> None:
        """Call after each turn, and now and then."""
        partition = self._partition
        if self._asked_for_us > self._clock.now_us():  # The clock has gone back, and that tick will not count.
            self._asked_for_us, self._waiting_since = 0, None
        if partition.complete_until_us >= self._asked_for_us and not partition.catch_ups:
            self._waiting_since = None
        if self._waiting_since is not None and time.monotonic() - self._asked_at >= _REPEAT_SEC:
            self._ask_again(self._waiting_since)
        if partition.catch_ups and (
            self._waiting_since is None or max(partition.catch_ups.values()) > self._asked_for_us
        ):
            self._ask(self._clock.now_us())
        due_us = partition.fold.next_due_us() if self._waiting_since is None and not partition.is_paused else None
        wake_us = due_us if other_wake_us is None else other_wake_us if due_us is None else min(due_us, other_wake_us)
        if wake_us is not None and (self._alarm_us is None or wake_us < self._alarm_us):
            self.stop()
            self._alarm, self._alarm_us = self._clock.alarm(wake_us, self._ring), wake_us

    def stop(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()

    def _ring(self) -> None:
        self._alarm = self._alarm_us = None
        now_us, due_us = self._clock.now_us(), self._partition.fold.next_due_us()
        if due_us is not None and self._partition.complete_until_us < due_us <= now_us:
            self._ask(now_us)
        self._wake()

    def _ask(self, time_us: int) -> None:
        self._asked_for_us, self._asked_at = time_us, time.monotonic()
        self._waiting_since = self._waiting_since or self._asked_at
        self._to_router.signal(probe_us=time_us)

    def _ask_again(self, waiting_since: float) -> None:
        if time.monotonic() - waiting_since >= self._grace_sec:  # Timers go on without the triggers, that much late.
            self._to_self.signal(tick_us=self._clock.now_us() - round(self._grace_sec * 1e6))
            self._ask(self._clock.now_us())
        else:
            self._ask(self._asked_for_us)
