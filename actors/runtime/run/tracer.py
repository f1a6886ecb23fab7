"""Notes the tasks of a step for the run's history, so that reading a history needs no workflow and no replay."""

import reprlib
from collections import Counter
from typing import Any

from msgspec import Struct

from callboard.actors.behaviours.messages import Outcome, ProgramRef, printable
from callboard.actors.behaviours.world import Observer
from callboard.actors.runtime.protocol.records import Mark
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import INSTANT_TASKS, Activity, Task

MARKS_PER_STEP = 100
"""A step that computes for long is shown by its beginning, and by the ends of the tasks that were under way then."""

_DETAIL_LENGTH = 500
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = _DETAIL_LENGTH
_brief.maxlist = _brief.maxdict = 12


class _Late:
    """Of a step that has used up its marks. Both count by a task's label and line."""

    def __init__(self) -> None:
        self.omitted_starts = Counter[tuple[str, int]]()
        self.ends = Counter[tuple[str, int]]()
        self.marked_last_task = False

    def marks_end_of(self, task: Task) -> bool:
        key = task.label, task.position.line
        if type(task) in INSTANT_TASKS:
            return False
        if self.omitted_starts[key]:
            self.omitted_starts[key] -= 1
            return False
        self.ends[key] += 1
        return self.ends[key] <= MARKS_PER_STEP


class Tracer(Struct, Observer, gc=False):
    watcher: Observer
    marks: list[Mark] = []
    news: list[tuple[str, dict[str, Any]]] = []
    follows_tasks: bool = True
    omits_tasks: bool = False
    _late: _Late | None = None
    _rules: set[Mark] | None = None

    def task_started(self, task: Task) -> None:
        if type(task) in INSTANT_TASKS:
            pass
        elif len(self.marks) >= MARKS_PER_STEP:
            self._omit().omitted_starts[task.label, task.position.line] += 1
        else:
            detail = task.activity_type if type(task) is Activity else None
            self.marks.append(("began", task.name or task.kind, task.position.line, detail))
        if self.watcher.follows_tasks:
            self.watcher.task_started(task)

    def task_ended(self, task: Task, error: WorkflowError | None) -> None:
        if len(self.marks) >= MARKS_PER_STEP and not self._marks_late_end_of(task):
            pass
        elif error is None:
            self.marks.append(("done", task.name or task.kind, task.position.line, None))
        else:
            self.marks.append(
                ("failed", task.label, task.position.line, _detail(f"{error.error_type}: {error.error_message}"))
            )
        if self.watcher.follows_tasks:
            self.watcher.task_ended(task, error)

    def task_is_of(self, task: Task, program: ProgramRef) -> None:
        if self.marks and self.marks[-1][1:3] == (task.label, task.position.line):  # It may have got no mark.
            self._add_to_last_task("document", "" if program.texts else program.digest)

    def child_started(self, run_id: str) -> None:
        self._add_to_last_task("child", run_id)

    def child_failed(self, run_id: str) -> None:
        if len(self.marks) < 2 * MARKS_PER_STEP:
            self.marks.append(("failed_child", run_id, 0, None))

    def rule_fired(self, engine: Task, rule_id: str) -> None:
        """Once a step for each rule, so the document bounds these."""
        fired = self._rules = self._rules or set()
        if (mark := ("fired", rule_id, engine.position.line, None)) not in fired:
            fired.add(mark)
            self.marks.append(mark)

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

    def _add_to_last_task(self, kind: str, name: str) -> None:
        if self._late is None or self._late.marked_last_task:
            self.marks.append((kind, name, 0, None))

    def _marks_late_end_of(self, task: Task) -> bool:
        late = self._omit()
        late.marked_last_task = late.marks_end_of(task)
        # Only at an end: a task whose start has been counted has to be followed to its own.
        self.follows_tasks = self.watcher.follows_tasks
        self.omits_tasks = not self.follows_tasks
        return late.marked_last_task

    def _omit(self) -> _Late:
        if self._late is None:
            self._late = _Late()
            self.marks.append(("more", "", 0, None))
        self._late.marked_last_task = False
        return self._late


def _detail(text: str) -> str:
    return printable(text[:_DETAIL_LENGTH])
