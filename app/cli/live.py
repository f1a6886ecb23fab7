"""A run's progress on a terminal: a line for each task, redrawn as it goes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from msgspec import Struct
from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from callboard.actors.runtime.status import RunStatus
from callboard.cli.progress import PlainProgress, harmless
from callboard.spec.errors import WorkflowError
from callboard.spec.program import Activity, Branches, Loop, Switch, Task, Tasks

_REDRAW_SEC = 0.1
_ROWS = 15


class _Row(Struct):
    task: Task
    started: int = 0
    done: int = 0
    error: WorkflowError | None = None


class LiveProgress(PlainProgress):
    follows_tasks = True

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._rows: dict[Task, _Row] = {}
        self._spinner = Spinner("dots", style="cyan")

    def task_started(self, task: Task) -> None:
        row = self._rows.get(task)
        if row is None:
            if task.name is None and isinstance(task, Tasks | Loop | Switch | Branches):
                return
            row = self._rows[task] = _Row(task)
            if len(self._rows) > _ROWS:
                self._console.print(_line(self._rows.pop(next(iter(self._rows)))))
        row.started += 1

    def task_ended(self, task: Task, error: WorkflowError | None) -> None:
        if (row := self._rows.get(task)) is not None:
            row.done += 1
            row.error = error

    def say(self, line: str) -> None:
        self._console.print(Text(harmless(line), style="yellow" if line.startswith("warning") else ""))

    @asynccontextmanager
    async def shown(self, status: Callable[[], RunStatus | None]) -> AsyncIterator[None]:
        with Live(console=self._console, auto_refresh=False, redirect_stdout=False) as live:
            redrawing = asyncio.create_task(self._redraw(live, status))
            try:
                yield
            finally:
                redrawing.cancel()
                live.update(Group(*map(_line, self._rows.values())))

    async def _redraw(self, live: Live, status: Callable[[], RunStatus | None]) -> None:
        doing = "running"
        while True:
            if (now := status()) is not None:  # A run that waits for long leaves memory, and still waits the same.
                doing = f"waiting for {now.waiting[0].waits_for}" if now.waiting else "running"
            self._spinner.update(text=Text(harmless(doing)))
            live.update(Group(*map(_line, self._rows.values()), self._spinner), refresh=True)
            await asyncio.sleep(_REDRAW_SEC)


def _line(row: _Row) -> Text:
    task = row.task
    mark = ("✗", "red") if row.error else ("✓", "green") if row.done >= row.started else ("·", "cyan")
    line = Text.assemble(
        mark, " ", harmless(task.name or (task.activity_type if isinstance(task, Activity) else task.kind))
    )
    if row.started > 1:
        line.append(f"  {row.done:,} of {row.started:,}" if row.done < row.started else f"  {row.done:,} times", "dim")
    line.append(f"  line {task.position.line}", "dim")
    if row.error:
        line.append(f"  {harmless(row.error.error_type)}", "red")
    line.no_wrap, line.overflow = True, "ellipsis"
    return line
