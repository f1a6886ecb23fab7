"""What `run` shows on standard error: logged values and warnings, and why a run failed."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from callboard.activities.authoring.attempts import ERROR_LOG
from callboard.actors.behaviours.messages import Failure
from callboard.actors.behaviours.world import Observer
from callboard.cli.values import as_json
from callboard.sources.files import read_text
from callboard.spec.errors import Refused

_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if code not in (9, 10)}


def harmless(text: str) -> str:
    """Data may hold escape sequences, which a terminal would obey."""
    return text.translate(_CONTROL_CHARACTERS)


class PlainProgress(Observer):
    def value_logged(self, name: str, value: Any) -> None:
        self.say(f"{name}: {_shown(value)}")

    def warned(self, text: str) -> None:
        self.say(f"warning: {text}")

    def say(self, line: str) -> None:
        with suppress(OSError):  # A closed pipe must not change what the run does.
            click.echo(harmless(line).encode(errors="backslashreplace"), err=True)


class _SaidOnce(logging.Handler):
    def __init__(self, progress: PlainProgress) -> None:
        super().__init__()
        self._progress = progress
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (line := record.getMessage()) not in self._said:
            self._said.add(line)
            self._progress.say(line)


def follow_activity_errors(progress: PlainProgress) -> None:
    """Says where the user's own activities raised, unless the log does."""
    if not ERROR_LOG.isEnabledFor(logging.INFO):
        ERROR_LOG.setLevel(logging.INFO)
        ERROR_LOG.propagate = False
        ERROR_LOG.addHandler(_SaidOnce(progress))


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    # Anything else may be in a task-local, and reading a generator would use it up.
    if value is None or isinstance(value, int | float):
        with suppress(ValueError):
            return as_json(value)
    with suppress(Exception):
        return str(value)
    return f"<{type(value).__name__}>"


def show_failure(failure: Failure) -> None:
    cause = f"{failure.error_type}: {failure.message}" if failure.message else failure.error_type
    origin = failure.origin
    if origin is None:
        click.secho(harmless(cause), fg="red", err=True)
        return
    click.secho(harmless(f"{origin.position}: {origin.task} failed"), fg="red", bold=True, err=True)
    with suppress(Refused, IndexError):  # The file may have moved or changed since it was published.
        line = read_text(Path(origin.position.file)).split("\n")[origin.position.line - 1]
        click.secho(harmless(f"{origin.position.line:5} | {line[:200]}"), dim=True, err=True)
    click.echo(harmless(cause), err=True)
