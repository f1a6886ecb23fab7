"""Asks for a tick when one of a partition's timers is due. `sequencer.py` says why timers wait for one."""

from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.ready import Agenda, Signal
from callboard.actors.runtime.partition.sequencer import Sequencer
from callboard.actors.runtime.protocol.mail import ROUTER

_REPEAT_SEC = 1.0
"""A router that is restarted forgets who asked."""


class Timekeeper:
    def __init__(self, environment: Environment, fold: Fold, sequencer: Sequencer) -> None:
        self._index = environment.index
        self._grace_sec = environment.settings.timer_grace_sec
        self._fold = fold
        self._sequencer = sequencer
        self._signals: list[Signal] = []
        self._asked_for_us = 0
        self._asked_at = 0.0
        self._waiting_since: float | None = None

    @property
    def is_waiting(self) -> bool:
        return self._waiting_since is not None

    def alarm_rang(self, now_us: int, monotonic_sec: float) -> None:
        due_us = self._fold.next_due_us()
        if due_us is not None and self._sequencer.complete_until_us < due_us <= now_us:
            self._ask(now_us, monotonic_sec)

    def tend(self, now_us: int, monotonic_sec: float) -> Agenda:
        sequencer, catch_ups = self._sequencer, self._sequencer.catch_ups
        if self._asked_for_us > now_us:  # The clock has gone back, and that tick will not count.
            self._asked_for_us, self._waiting_since = 0, None
        if sequencer.complete_until_us >= self._asked_for_us and not catch_ups:
            self._waiting_since = None
        if self._waiting_since is not None and monotonic_sec - self._asked_at >= _REPEAT_SEC:
            is_overdue = monotonic_sec - self._waiting_since >= self._grace_sec
            if is_overdue:  # Timers go on without the triggers, that much late.
                self._signals.append(Signal(self._index, tick_us=now_us - round(self._grace_sec * 1e6)))
            self._ask(now_us if is_overdue else self._asked_for_us, monotonic_sec)
        if catch_ups and (self._waiting_since is None or max(catch_ups.values()) > self._asked_for_us):
            self._ask(now_us, monotonic_sec)
        signals, self._signals = self._signals, []
        return Agenda(signals, None if self.is_waiting or sequencer.is_paused else self._fold.next_due_us())

    def _ask(self, time_us: int, monotonic_sec: float) -> None:
        self._asked_for_us, self._asked_at = time_us, monotonic_sec
        self._waiting_since = self._waiting_since or monotonic_sec
        self._signals.append(Signal(ROUTER, probe_us=time_us))
