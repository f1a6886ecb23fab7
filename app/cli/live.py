"""A run's progress on a terminal: a line for each task and state, redrawn as it goes.

Only the lines that fit are redrawn, the busy and the latest ones. All of them are printed when the run is over.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from heapq import nlargest
from itertools import count
from pathlib import PurePath

from msgspec import Struct
from rich.cells import cell_len
from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from callboard.actors.behaviours.description import Wait
from callboard.cli.display import cell
from callboard.cli.progress import PlainProgress, harmless
from callboard.client.results import RunStatus
from callboard.spec.errors import Position, WorkflowError
from callboard.spec.program.tree import Activity, Branches, Loop, Switch, Task, Tasks

_REDRAW_SEC = 0.1
_MOST_LIVE_ROWS = 20
_SPARE_LINES = 4
_WIDEST_NAME = 40


class _Row(Struct):
    name: str
    position: Position | None
    """None for a machine's state."""
    touched: int = 0
    started: int = 0
    ended: int = 0
    failed: int = 0
    error_type: str = ""

    @property
    def is_busy(self) -> bool:
        return self.ended < self.started


class LiveProgress(PlainProgress):
    follows_tasks = True

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._rows: dict[tuple[str, Position | None], _Row] = {}
        self._ticks = count()
        self._first_file: str | None = None
        self._unsaid: list[str] | None = None
        """While the rows are shown, lines wait here for the next redraw: each print redraws all the rows."""

    def task_started(self, task: Task) -> None:
        self._first_file = self._first_file or task.position.file
        if task.name is not None or not isinstance(task, Tasks | Loop | Switch | Branches):
            self._enter(_name_of(task), task.position)

    def task_ended(self, task: Task, error: WorkflowError | None) -> None:
        row = self._rows.get((_name_of(task), task.position))
        if row is not None and row.is_busy:  # Otherwise it began in an earlier process.
            row.ended += 1
            if error is not None:
                row.failed += 1
                row.error_type = error.error_type

    def state_entered(self, state: str) -> None:
        self._enter(state, None).ended += 1

    def say(self, line: str) -> None:
        if self._unsaid is None:
            self._print([line])
        else:
            self._unsaid.append(line)

    @asynccontextmanager
    async def shown(self, status: Callable[[], RunStatus | None]) -> AsyncIterator[None]:
        unsaid = self._unsaid = []
        try:
            with Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
                redrawing = asyncio.create_task(self._redraw(live, status, unsaid))
                try:
                    yield
                finally:
                    redrawing.cancel()
        finally:
            self._unsaid = None
            self._print(unsaid)
            self._console.print(self._table(list(self._rows.values()), is_final=True))

    async def _redraw(self, live: Live, status: Callable[[], RunStatus | None], unsaid: list[str]) -> None:
        spinner, doing = Spinner("dots", style="cyan"), "running"
        while True:
            if (now := status()) is not None:  # A run that waits for long leaves memory, and still waits the same.
                doing = _waiting(now.waiting[0]) if now.waiting else "running"
            spinner.update(text=Text(harmless(doing)))
            live.update(Group(self._table(self._rows_that_fit(), is_final=False), spinner))
            self._print(unsaid)
            unsaid.clear()
            live.refresh()
            await asyncio.sleep(_REDRAW_SEC)

    def _enter(self, name: str, position: Position | None) -> _Row:
        row = self._rows.get((name, position))
        if row is None:
            row = self._rows[name, position] = _Row(name, position)
        row.started += 1
        row.touched = next(self._ticks)
        return row

    def _print(self, lines: list[str]) -> None:
        if lines:
            texts = (Text(harmless(line), "yellow" if line.startswith("warning:") else "") for line in lines)
            self._console.print(Text("\n").join(texts), soft_wrap=True)

    def _rows_that_fit(self) -> list[_Row]:
        room = max(1, min(_MOST_LIVE_ROWS, self._console.height - _SPARE_LINES))
        chosen = {row.touched for row in nlargest(room, self._rows.values(), lambda row: (row.is_busy, row.touched))}
        return [row for row in self._rows.values() if row.touched in chosen]

    def _table(self, rows: Sequence[_Row], *, is_final: bool) -> Group:
        width = min(_WIDEST_NAME, max((cell_len(row.name) for row in rows), default=0))
        return Group(*(self._line(row, width, is_final) for row in rows))

    def _line(self, row: _Row, name_width: int, is_final: bool) -> Text:
        name = harmless(row.name).replace("\n", " ")
        line = Text.assemble(_mark(row, is_final), " ", name, no_wrap=True, overflow="ellipsis")
        line.pad_right(name_width - cell_len(name))
        line.append(f"  {harmless(self._place(row.position))}", "dim")
        if row.started > 1:
            line.append(f"  {row.ended:,} of {row.started:,}" if row.is_busy else f"  {row.ended:,} times", "dim")
        if row.failed:
            line.append(f"  {row.failed:,} failed: " if row.started > 1 else "  ", "red")
            line.append(harmless(row.error_type), "red")
        return line

    def _place(self, position: Position | None) -> str:
        if position is None:
            return "state"
        if position.file == self._first_file:
            return f"line {position.line}"
        return f"{PurePath(position.file).name}:{position.line}"


def _waiting(wait: Wait) -> str:
    return f"waiting for {wait.waits_for}" + ("" if wait.until is None else f", until {cell(wait.until)}")


def _name_of(task: Task) -> str:
    return task.name or (task.activity_type if isinstance(task, Activity) else task.kind)


def _mark(row: _Row, is_final: bool) -> tuple[str, str]:
    if row.position is None:
        return "→", "magenta"
    if row.failed:
        return "✗", "red"
    if row.is_busy:
        return ("-", "dim") if is_final else ("•", "cyan")
    return "✓", "green"
