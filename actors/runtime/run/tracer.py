"""Notes the tasks of a step for the run's history, so that reading a history needs no workflow and no replay."""

import reprlib
from typing import Any

from callboard.actors.behaviours.messages import Outcome, printable
from callboard.actors.behaviours.world import Observer
from callboard.actors.runtime.protocol.records import Mark
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Activity, Checkpoint, Raise, Set, Task

MARKS_PER_STEP = 100
"""A step that computes for long is shown by its beginning."""

_INSTANT = frozenset({Set, Raise, Checkpoint})
_DETAIL_LENGTH = 500
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = _DETAIL_LENGTH
_brief.maxlist = _brief.maxdict = 12


class Tracer(Observer):
    __slots__ = ("follows_tasks", "marks", "news", "watcher")

    def __init__(self, watcher: Observer) -> None:
        self.follows_tasks = True
        self.marks: list[Mark] = []
        self.news: list[tuple[str, dict[str, Any]]] = []
        self.watcher = watcher

    def task_started(self, task: Task) -> None:
        if type(task) in _INSTANT:
            pass
        elif len(self.marks) >= MARKS_PER_STEP:
            self._omit()
        else:
            detail = task.activity_type if type(task) is Activity else None
            self.marks.append(("began", task.name or task.kind, task.position.line, detail))
        if self.watcher.follows_tasks:
            self.watcher.task_started(task)

    def task_ended(self, task: Task, error: WorkflowError | None) -> None:
        if len(self.marks) >= MARKS_PER_STEP:
            self._omit()
        elif error is None:
            self.marks.append(("done", task.name or task.kind, task.position.line, None))
        else:
            self.marks.append(
                ("failed", task.label, task.position.line, _detail(f"{error.error_type}: {error.error_message}"))
            )
        if self.watcher.follows_tasks:
            self.watcher.task_ended(task, error)

    def state_entered(self, state: str) -> None:
        if len(self.marks) >= MARKS_PER_STEP:
            self._omit()
        else:
            self.marks.append(("entered", state, 0, None))
        self.watcher.state_entered(state)

    def upgraded(self, version: str | None) -> None:
        self.marks.append(("upgraded", version or "", 0, None))

    def value_logged(self, name: str, value: Any) -> None:
        if len(self.marks) < MARKS_PER_STEP:
            try:
                text = value if isinstance(value, str) else _brief.repr(value)
            except Exception:  # Such as a number with too many digits to print.
                text = f"<{type(value).__name__}>"
            self.marks.append(("logged", name, 0, _detail(text)))
        self.watcher.value_logged(name, value)

    def ended(self, outcome: Outcome) -> None:
        self.marks.append(("ended", outcome.state, 0, outcome.reason and _detail(outcome.reason)))

    def warned(self, text: str) -> None:
        self.watcher.warned(text)

    def happened(self, name: str, details: dict[str, Any]) -> None:
        self.news.append((name, details))

    def _omit(self) -> None:
        if self.marks[-1][0] != "more":
            self.marks.append(("more", "", 0, None))
            self.follows_tasks = self.watcher.follows_tasks


def _detail(text: str) -> str:
    return printable(text[:_DETAIL_LENGTH])
