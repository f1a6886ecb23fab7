"""Reads a transcript for code that runs again from its beginning.

The code *claims* a recorded command by asking for the same thing, and is then given what arrived for it, in the order
and at the ticks at which that arrived. What it does not find here, it does afresh.
"""

from collections import deque
from collections.abc import Iterable

from msgspec import Struct

from callboard.actors.behaviours.code.actions import CommandKey, Patch, Void
from callboard.actors.behaviours.code.transcript import (
    CANCELLED,
    Arrived,
    CutOff,
    Issued,
    Named,
    Record,
    Stopped,
    Taken,
)
from callboard.actors.behaviours.messages import Failure

_DONE_ONCE_ISSUED = ("queue", "reply", "emit")


class Recorded(Struct):
    command: int
    key: CommandKey
    arrival: Arrived | None = None
    child_id: str = ""
    cut_off: CutOff | None = None
    is_void: bool = False
    is_optional: bool = False
    """It followed a failure that is being undone, so the code may now go another way."""
    ended_the_run: bool = False
    """Of a receive, whose event did not fit."""
    is_claimed: bool = False
    is_overdue: bool = False
    """Its arrival's turn came before it was claimed."""

    @property
    def is_binding(self) -> bool:
        """It has had its effect, so code that does not ask for it again does not fit the run's history."""
        has_happened = self.key.kind in _DONE_ONCE_ISSUED or self.arrival is not None
        return has_happened and not (self.is_void or self.is_optional)


class CatchUp:
    def __init__(self, records: Iterable[Record], began_us: int) -> None:
        self.now_us = began_us
        self.last_letter = 0
        self.patches: dict[str, bool] = {}
        self._recorded: list[Recorded] = []
        self._arrivals: list[tuple[Arrived, int]] = []
        """Each with the number of commands that had been issued by then."""
        for record in records:
            self._read(record)
        self.arrivals = deque(arrival for arrival, _ in self._arrivals if self._counts(arrival))
        self._arrivals.clear()
        self._unclaimed: dict[CommandKey, deque[Recorded]] = {}
        for recorded in self._recorded:
            if not recorded.is_void:
                self._unclaimed.setdefault(recorded.key, deque()).append(recorded)
        self.binding = {recorded.command: recorded for recorded in self._recorded if recorded.is_binding}
        """Those that have yet to be claimed."""

    def claim(self, key: CommandKey) -> Recorded | None:
        if not (same := self._unclaimed.get(key)):
            return None
        recorded = same.popleft()
        recorded.is_claimed = True
        self.binding.pop(recorded.command, None)
        return recorded

    def next_arrival(self, tick: int | None) -> Arrived | None:
        """One that is due by that tick. Without a tick the code can go no further, and the first is due in any case."""
        while self.arrivals:
            arrival = self.arrivals[0]
            is_wanted = arrival.command < 0 or self._recorded[arrival.command].is_claimed
            if tick is not None and (arrival.tick > tick or not is_wanted):
                break
            self.arrivals.popleft()
            self.now_us, self.last_letter = arrival.now_us, arrival.last_letter
            if is_wanted:
                return arrival
            self.keep(arrival)
        return None

    def keep(self, arrival: Arrived) -> None:
        """For code that may yet claim its command."""
        if 0 <= arrival.command < len(self._recorded):
            recorded = self._recorded[arrival.command]
            recorded.arrival, recorded.is_overdue = arrival, True

    def ended_the_run(self, command: int) -> bool:
        return command < len(self._recorded) and self._recorded[command].ended_the_run

    def _read(self, record: Record) -> None:
        recorded = self._recorded
        match record:
            case Issued():
                recorded.append(Recorded(len(recorded), record.key))
            case Arrived():
                self._arrivals.append((record, len(recorded)))
                if record.command >= 0:
                    recorded[record.command].arrival = record
            case Named():
                recorded[record.command].child_id = record.child_id
            case CutOff():
                recorded[record.command].cut_off = record
            case Void():
                recorded[record.command].is_void = True
            case Patch():
                self.patches[record.name] = record.applies
            case Stopped():
                self._undo(record)

    def _counts(self, arrival: Arrived) -> bool:
        if arrival.command < 0:
            return True
        recorded = self._recorded[arrival.command]
        return recorded.arrival is arrival and not recorded.is_void

    def _undo(self, stopped: Stopped) -> None:
        """Forget the failures that ended the run, so that their commands are made again."""
        if stopped.withdraws_cancel:
            self._arrivals = [each for each in self._arrivals if each[0].command != CANCELLED]
            return
        causes = set(stopped.causes or self._last_failures())
        issued = (count for arrival, count in self._arrivals if arrival.command in causes and self._counts(arrival))
        for recorded in self._recorded[next(issued, len(self._recorded)) :]:
            recorded.is_optional = True
        for command in causes.union(stopped.unseen):
            recorded = self._recorded[command]
            if recorded.arrival is not None and type(recorded.arrival.result) is Taken:
                recorded.ended_the_run = True
            elif recorded.arrival is not None and type(recorded.arrival.result) is not bytes:
                recorded.arrival = None
                recorded.is_void = recorded.key.kind != "child" or recorded.cut_off is None

    def _last_failures(self) -> list[int]:
        """Those since the last success. Code that catches them and then gives up fails with an error of its own."""
        failures = []
        for arrival, _ in reversed(self._arrivals):
            if arrival.result is not None and self._counts(arrival):
                if type(arrival.result) is not Failure:
                    break
                failures.append(arrival.command)
        return failures
