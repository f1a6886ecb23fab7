"""Asks each source for a tick when something waits for one. `sequencer.py` says why timers do."""

from msgspec import Struct

from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.ready import Agenda, Signal
from callboard.actors.runtime.partition.sequencer import Sequencer
from callboard.actors.runtime.protocol.mail import ONLY_MAIL, OWN

_REPEAT_SEC = 1.0
"""A router that is restarted forgets who asked."""


class _Question(Struct):
    waiting_since: float
    asked_for_us: int = 0
    asked_at: float = 0.0


class Timekeeper:
    def __init__(self, environment: Environment, fold: Fold, sequencer: Sequencer) -> None:
        self._index = environment.index
        self._partitions = environment.partitions
        self._grace_sec = environment.settings.timer_grace_sec
        self._fold = fold
        self._sequencer = sequencer
        self._marks = sequencer.watermarks
        self._signals: list[Signal] = []
        self._open: dict[str, _Question] = {}
        """By source."""

    @property
    def is_waiting(self) -> bool:
        return bool(self._open)

    @property
    def _source_for_alarms(self) -> str:
        """A router that lags answers for mail alone at first. Later timers then ask for no more than that."""
        question = self._open.get(OWN)
        return ONLY_MAIL if question is not None and question.asked_for_us <= self._marks.of_mail else OWN

    def alarm_rang(self, now_us: int, monotonic_sec: float) -> None:
        due_us = self._fold.next_due_us()
        if due_us is not None and self._marks.of_mail < due_us <= now_us:
            self._ask(self._source_for_alarms, now_us, monotonic_sec)

    def tend(self, now_us: int, monotonic_sec: float) -> Agenda:
        sequencer, marks = self._sequencer, self._marks
        for source, question in list(self._open.items()):
            # If the clock has gone back, that tick will not count.
            is_unanswered = marks.ticked.get(source, 0) < question.asked_for_us <= now_us
            if not is_unanswered or (source != ONLY_MAIL and source not in marks.reach.sources):
                del self._open[source]
            elif monotonic_sec - question.asked_at >= _REPEAT_SEC:
                self._repeat(source, question, now_us, monotonic_sec)
        for source in sequencer.awaited_sources:
            if source not in self._open:
                self._ask(source, now_us, monotonic_sec)
        if latest_us := max(sequencer.catch_ups.values(), default=0):
            for source in marks.reach.sources:
                asked = self._open.get(source)
                if latest_us > (marks.ticked.get(source, 0) if asked is None else asked.asked_for_us):
                    self._ask(source, now_us, monotonic_sec)
        signals, self._signals = self._signals, []
        is_asking = self._source_for_alarms in self._open
        return Agenda(signals, None if is_asking or sequencer.is_paused else self._fold.next_due_us())

    def _repeat(self, source: str, question: _Question, now_us: int, monotonic_sec: float) -> None:
        is_overdue = monotonic_sec - question.waiting_since >= self._grace_sec
        if is_overdue:  # Timers go on without the triggers, that much late.
            self._signals.append(Signal(self._index, source, tick_us=now_us - round(self._grace_sec * 1e6)))
        self._ask(source, now_us if is_overdue else question.asked_for_us, monotonic_sec)

    def _ask(self, source: str, time_us: int, monotonic_sec: float) -> None:
        question = self._open.setdefault(source, _Question(monotonic_sec))
        question.asked_for_us, question.asked_at = time_us, monotonic_sec
        self._signals.append(Signal(self._marks.reach.reader_of(source, self._partitions), source, probe_us=time_us))
