"""The verbs about one run."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from callboard.actors.behaviours.description import Wait
from callboard.cli.commands.backups import resume_store
from callboard.cli.commands.bulk import on_one_or_many
from callboard.cli.commands.documents import show_warnings
from callboard.cli.display import cell, labels_in_words, moment_in_words, plain, show_fields, wants_json
from callboard.cli.outcome import input_option, output_option, report
from callboard.cli.process import run_until_stopped
from callboard.cli.remote import call_with_board, expect_node, take_access, with_board
from callboard.cli.values import as_json, read_value
from callboard.client.board import Board
from callboard.client.handle import TERMINATED, Run
from callboard.client.history import HistoryItem
from callboard.client.index.filters import parse_labels
from callboard.client.results import RunStatus
from callboard.client.run_options import RunOptions
from callboard.sources.files import Sources, names_a_file, names_a_module

_id_argument = click.argument("run_id", metavar="ID")
_optional_id = click.argument("run_id", metavar="[ID]", required=False)
_DETAIL_WIDTH = 200
_KIND_WIDTH = 17
_COLOURS = {"task_failed": "red", "dead_letter": "red", "parked": "red", "warning": "yellow", "unconsumed": "yellow"}


async def start_named(
    board: Board,
    name: str,
    written_input: str | None,
    run_id: str | None,
    options: RunOptions | None = None,
    labels: Mapping[str, str] | None = None,
    priority: int = 0,
) -> Run:
    """`name` is a published workflow, or a file to publish first."""
    values = read_value(written_input, "--input")
    workflow: Any = name
    if names_a_file(name) or names_a_module(name) or Path(name).is_file():  # noqa: ASYNC240 - nothing else runs on this loop yet.
        sources = Sources.of([name], board.namespace)
        published = await board.publish(sources)
        show_warnings(sources)
        workflow = published[list(sources.publications.values()).index(sources.entry_point(Path(name)))].ref
    return await board.start(workflow, values, id=run_id, labels=labels, priority=priority, options=options)


async def report_result(run: Run, output: Path | None) -> None:
    ended = await run.outcome()
    if ended.failure is not None and ended.failure.error_type == "Parked":
        click.echo("the run is parked, and goes on after `callboard retry`", err=True)
    if ended.is_refusal:
        ended.check()
    report(ended, output)


def run_published(
    name: str,
    written_input: str | None,
    run_id: str | None,
    run_options: RunOptions,
    output: Path | None,
    url: str | None,
    data: Path | None,
    timeout_sec: float,
    options: dict[str, Any],
) -> None:
    async def start_and_report(board: Board) -> None:
        await report_result(await start_named(board, name, written_input, run_id, run_options), output)

    run_until_stopped(call_with_board(start_and_report, url, data, take_access(options), timeout_sec or None, {}))


@click.command()
@click.argument("name")
@input_option
@click.option("--id", "run_id", help="The run's id. One that is in use is refused.")
@click.option("--label", multiple=True, metavar="NAME=TEXT", help="A label for the run and its children.")
@click.option("--priority", type=int, default=0, help="Under a limit, the higher goes first in its queue.")
@click.option("--trace", is_flag=True, help="Have the nodes send OpenTelemetry traces of the run and its children.")
@with_board("writes")
async def start(
    board: Board,
    name: str,
    written_input: str | None,
    run_id: str | None,
    label: tuple[str, ...],
    priority: int,
    trace: bool,
) -> None:
    """Start a published workflow, or publish a file and start that. Prints the run's id."""
    run = await start_named(board, name, written_input, run_id, RunOptions(trace=trace), parse_labels(label), priority)
    click.echo(as_json(run.id) if click.get_current_context().meta["json"] else run.id)


@click.command()
@_id_argument
@output_option
@with_board("asks", waits=True)
async def result(board: Board, run_id: str, output: Path | None) -> None:
    """Wait for a run to end, and print its output."""
    await report_result(board.run(run_id), output)


@click.command()
@_id_argument
@click.option("--vars", "variables", is_flag=True, help="Also show its variables, facts and kept events.")
@with_board("asks")
async def status(board: Board, run_id: str, variables: bool) -> None:
    """Show where a run stands: what it waits for, and since when."""
    _show_status(await board.run(run_id).status(variables=variables), variables)


def _show_status(found: RunStatus, with_variables: bool = False) -> None:
    fields = plain(found)
    for name in () if with_variables else ("variables", "facts", "kept_events"):
        del fields[name]
    if not wants_json():
        for name in ("parked_for", "children", "parked_children"):  # The reason, the waits and the warning say it.
            del fields[name]
        fields |= {
            name: fields[name] and moment_in_words(fields[name])
            for name in ("started_at", "ended_at", "in_state_since")
        }
        fields["labels"] = labels_in_words(found.labels) or None
        fields |= {
            name: fields[name] or None for name in ("priority", "kept_event_count", "is_upgrading", "is_cancelling")
        }
        fields["waiting"] = "\n".join(map(_wait_lines, found.waiting)) or None
        for name in ("variables", "facts"):
            fields[name] = _lines(f"{key} = {as_json(value)}" for key, value in (fields.get(name) or {}).items())
        events = found.kept_events or ()
        fields["kept_events"] = _lines(f"{e['event_type']} on {e['topic']}: {as_json(e['data'])}" for e in events)
    show_fields(fields)


def _wait_lines(wait: Wait) -> str:
    lines = [f"for {wait.waits_for}", f"  in    {wait.task}, {wait.position}", f"  since {moment_in_words(wait.since)}"]
    if wait.until is not None and wait.until != wait.next_try:
        lines.append(f"  until {moment_in_words(wait.until)}")
    if wait.attempt is not None:
        when = "is under way" if wait.next_try is None else f"at {moment_in_words(wait.next_try)}"
        lines.append(f"  retry attempt {wait.attempt} {when}")
    if wait.last_error is not None:
        lines.append(f"  after {' '.join(wait.last_error.split())}")
    return "\n".join(lines)


def _lines(texts: Iterable[str]) -> str | None:
    return "\n".join(map(_shortened, texts)) or None


def _shortened(text: str) -> str:
    return text if len(text) <= _DETAIL_WIDTH else f"{text[:_DETAIL_WIDTH]}..."


@click.command()
@_id_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends. As JSON, one item a line.")
@with_board("asks", waits=True)
async def history(board: Board, run_id: str, follow: bool) -> None:
    """Show how a run got where it is, task by task."""
    if not follow:
        await expect_node(board)
    is_json, opening, step = wants_json(), "[", 0
    async for item in board.run(run_id).history(follow=follow):
        if not is_json:
            click.echo(_history_line(item, begins_step=item.step != step))
            step = item.step
        elif follow:
            click.echo(as_json(plain(item)).encode())
        else:  # Written as it is read, since a history has no limit.
            click.echo(f"{opening}{as_json(plain(item))}".encode(), nl=False)
            opening = ",\n"
    if is_json and not follow:
        click.echo("[]" if opening == "[" else "]")


def _history_line(item: HistoryItem, *, begins_step: bool) -> str:
    value = item.input or item.result if item.event is None else item.event["data"]
    parts = [cell(item.name), f"(line {item.line})" if item.line else "", cell(item.detail)]
    parts.append(f"by {cell(item.by)}" if item.by else "")
    parts.append("" if value is None else _shortened(cell(as_json(value))))
    at = f"{item.at.astimezone():%F %T.%f}"[:-3]
    kind = item.kind.replace("_", " ").ljust(_KIND_WIDTH)
    if item.kind in _COLOURS:
        kind = click.style(kind, fg=_COLOURS[item.kind])
    words = " ".join(filter(None, parts)).replace("\n", " ")
    return f"{at if begins_step else ' ' * len(at)}  {kind} {words}".rstrip()


@click.command()
@_optional_id
@on_one_or_many("cancel")
async def cancel(board: Board, run_id: str) -> None:
    """Ask a run to stop. Its on_cancel function, if it has one, runs first."""
    await board.run(run_id).cancel()
    _show_status(await board.run(run_id).status())


@click.command()
@_optional_id
@click.option("-r", "--reason", default=TERMINATED, help="Kept as the run's error message.")
@click.option("--force", is_flag=True, help="Also give up a run that has failed, so that a trigger may replace it.")
@on_one_or_many("terminate")
async def terminate(board: Board, run_id: str, reason: str, force: bool) -> None:
    """Stop a run at once, without its on_cancel function."""
    await board.run(run_id).terminate(reason, force=force)
    _show_status(await board.run(run_id).status())


@click.command()
@_optional_id
@on_one_or_many("retry")
async def retry(board: Board, run_id: str) -> None:
    """Resume a failed or parked run at the task that failed."""
    await board.run(run_id).retry()
    _show_status(await board.run(run_id).status())


@click.command()
@_optional_id
@on_one_or_many("pause")
async def pause(board: Board, run_id: str) -> None:
    """Hold a run until it is resumed. It keeps its mail, and its timers wait."""
    await board.run(run_id).pause()
    _show_status(await board.run(run_id).status())


@click.command()
@_optional_id
@on_one_or_many("resume", without_id=resume_store)
async def resume(board: Board, run_id: str) -> None:
    """Let a paused run go on or, with no id or filter, a store that was restored with --paused."""
    await board.run(run_id).resume()
    _show_status(await board.run(run_id).status())


_VERBS = start, result, status, history, cancel, terminate, retry, pause, resume
COMMANDS = {command.name: command for command in _VERBS}
