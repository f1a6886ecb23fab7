"""A page of history with each task's start, attempts and end on one line."""

from collections import Counter, defaultdict, deque
from collections.abc import Container, Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct

from callboard.client.history import HistoryItem

_TONES = {
    "dead_letter": "failed",
    "parked": "parked",
    "unconsumed": "parked",
    "cancel_requested": "cancelled",
    "termination_requested": "terminated",
}

TaskKey = tuple[str | None, int | None] | tuple[str | None, int | None, str]
"""A task's label and line, which is all that history has of it, and its document if that is not the run's own."""


class Moment(Struct, eq=False):
    key: str
    at: datetime
    kind: str
    """`task`, or a kind of history item."""
    tone: str
    """A run's state, `cut` for a task that was given up, `open` if its end is on another page, or else `plain`."""
    name: str | None
    line: int | None = None
    activity: str | None = None
    detail: str | None = None
    value: Any = None
    """An input or a result."""
    event: dict[str, Any] | None = None
    ended_at: datetime | None = None
    attempts: list[str] = []
    """What became of those that failed."""
    child: str | None = None
    document: str | None = None
    """As in a history item."""
    by: str | None = None
    depth: int = 0
    is_rough: bool = False
    """Its task ran several times at once, and history does not say which end belongs to which start."""


def key_of(item: HistoryItem | Moment) -> TaskKey:
    return (item.name, item.line) if item.document is None else (item.name, item.line, item.document)


def moments_of(
    items: list[HistoryItem], places: Mapping[TaskKey, str], named: Container[TaskKey] = (), *, is_running: bool
) -> list[Moment]:
    """`places` says which tasks lie within which, and `named` whose label is a name that their author gave them."""
    builder = _TimelineBuilder(places, named)
    sizes = Counter(item.step for item in items)
    for item in items:
        if item.kind != "timer_fired" or sizes[item.step] > 1:  # Alone, it only ended the pause before an attempt.
            builder.take(item)
    for moment in builder.unfinished():
        moment.tone = "running" if is_running else "open"
    return [moment for moment in builder.moments if not builder.is_mere_container(moment)]


class _TimelineBuilder:
    def __init__(self, places: Mapping[TaskKey, str], named: Container[TaskKey]) -> None:
        self.moments: list[Moment] = []
        self._places = places
        self._named = named
        self._open: dict[TaskKey, deque[Moment]] = defaultdict(deque)
        self._step = self._number = 0
        self._result: Moment | None = None
        self._error: str | None = None

    def unfinished(self) -> list[Moment]:
        return [moment for moments in self._open.values() for moment in moments]

    def is_mere_container(self, moment: Moment) -> bool:
        is_container = moment.kind == "task" and moment.name == "tasks"
        return is_container and moment.detail is None and key_of(moment) not in self._named

    def take(self, item: HistoryItem) -> None:
        if item.step != self._step:
            self._step, self._number, self._result, self._error = item.step, 0, None, None
        self._number += 1
        match item.kind:
            case "task_started":
                moment = self._add_task(item)
                moment.activity = item.detail
                self._open[key_of(item)].append(moment)
            case "task_completed" | "task_failed":
                self._end_task(item)
            case "warning":
                self._warn(item)
            case "ended":
                self._cut(list(self._open), item.at)
                self._add(item, item.name or "plain").detail = None if item.detail == self._error else item.detail
            case "result_received":
                self._result = self._add(item, "plain")
            case _:
                self._add(item, _TONES.get(item.kind, "plain"))

    def _add(self, item: HistoryItem, tone: str) -> Moment:
        value = item.result if item.input is None else item.input
        key = f"{item.step}-{self._number}"
        moment = Moment(key, item.at, item.kind, tone, item.name, item.line, None, item.detail, value, item.event)
        moment.child, moment.document, moment.by = item.child, item.document, item.by
        self.moments.append(moment)
        return moment

    def _add_task(self, item: HistoryItem) -> Moment:
        moment = self._add(item, "open")
        moment.kind, moment.detail = "task", None
        around = (moments[0] for key, moments in self._open.items() if self._is_within(key_of(item), key))
        moment.depth = sum(not self.is_mere_container(outer) for outer in around)
        return moment

    def _end_task(self, item: HistoryItem) -> None:
        key = key_of(item)
        if begun := self._open.get(key):
            moment = next((each for each in begun if each.child == item.child), begun[0]) if item.child else begun[0]
            begun.remove(moment)
            moment.ended_at = item.at
            if begun:
                moment.is_rough = begun[0].is_rough = True
            else:
                del self._open[key]
                self._cut([inner for inner in self._open if self._is_within(inner, key)], item.at)
        else:
            moment = self._add_task(item)
        moment.child = item.child or moment.child
        moment.tone = "failed" if item.kind == "task_failed" else "completed"
        if item.detail != self._error:  # An error fails each task on its way out, and is shown on the first.
            moment.detail, self._error = item.detail, item.detail or self._error
        if self._result is not None:
            self.moments.remove(self._result)
            moment.value, self._result = self._result.value, None

    def _warn(self, item: HistoryItem) -> None:
        """One about a failed attempt goes to its task, if only one task can be meant."""
        suspects = [moment for moment in self.unfinished() if item.attempt_of and moment.activity == item.attempt_of]
        if len(suspects) == 1:
            suspects[0].attempts.append(item.detail or "")
        else:
            self._add(item, "parked")

    def _cut(self, keys: list[TaskKey], at: datetime) -> None:
        for key in keys:
            for moment in self._open.pop(key):
                moment.tone, moment.ended_at = "cut", at

    def _is_within(self, inner: TaskKey, outer: TaskKey) -> bool:
        return outer in self._places and self._places.get(inner, "").startswith(f"{self._places[outer]}/")
