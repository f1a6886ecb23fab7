"""The verbs about one run."""

from pathlib import Path
from typing import Any

import click

from callboard.actors.runtime.mail import Watch
from callboard.actors.runtime.status import RunStatus
from callboard.calls import value_of
from callboard.cli.display import cell, plain, show_fields, wants_json
from callboard.cli.documents import show_warnings
from callboard.cli.outcome import input_option, output_option, report
from callboard.cli.process import run_until_stopped
from callboard.cli.remote import call_with_board, take_access, with_board
from callboard.cli.values import as_json, read_value
from callboard.client import Board
from callboard.handle import Run
from callboard.history import HistoryItem
from callboard.sources import Sources

_id_argument = click.argument("run_id", metavar="ID")
_DETAIL_WIDTH = 200


async def start_named(board: Board, name: str, written_input: str | None, run_id: str | None) -> Run:
    """`name` is a published workflow, or a file to publish first."""
    values = read_value(written_input, "--input")
    workflow: Any = name
    if Path(name).is_file():  # noqa: ASYNC240 - nothing else runs on this loop yet.
        sources = Sources.of([name], board.namespace)
        published = await board.publish(sources)
        show_warnings(sources)
        workflow = published[list(sources.publications.values()).index(sources.entry_point(Path(name)))].ref
    return await board.start(workflow, values, id=run_id)


async def report_result(run: Run, output: Path | None) -> None:
    ended = await run.ask(Watch())
    if ended.refused:
        value_of(ended)
    report(ended, output)


def run_published(
    name: str,
    written_input: str | None,
    run_id: str | None,
    output: Path | None,
    url: str | None,
    data: Path | None,
    timeout_sec: float,
    options: dict[str, Any],
) -> None:
    async def start_and_report(board: Board) -> None:
        await report_result(await start_named(board, name, written_input, run_id), output)

    run_until_stopped(call_with_board(start_and_report, url, data, take_access(options), timeout_sec or None, {}))


@click.command()
@click.argument("name")
@input_option
@click.option("--id", "run_id", help="The run's id. One that is in use is refused.")
@with_board()
async def start(board: Board, name: str, written_input: str | None, run_id: str | None) -> None:
    """Start a published workflow, or publish a file and start that. Prints the run's id."""
    run = await start_named(board, name, written_input, run_id)
    click.echo(as_json(run.id) if click.get_current_context().meta["json"] else run.id)


@click.command()
@_id_argument
@output_option
@with_board(waits=True)
async def result(board: Board, run_id: str, output: Path | None) -> None:
    """Wait for a run to end, and print its output."""
    await report_result(board.run(run_id), output)


@click.command()
@_id_argument
@click.option("--vars", "variables", is_flag=True, help="Also show its variables, facts and kept events.")
@with_board()
async def status(board: Board, run_id: str, variables: bool) -> None:
    """Show where a run stands: what it waits for, and since when."""
    _show_status(await board.run(run_id).status(variables=variables), variables)


def _show_status(found: RunStatus, with_variables: bool = False) -> None:
    fields = plain(found)
    for name in () if with_variables else ("variables", "facts", "kept_events"):
        del fields[name]
    if not wants_json():
        waits = (f"{w.task} ({w.position}), since {cell(w.since)}\n  for {w.waits_for}" for w in found.waiting)
        fields["waiting"] = "\n".join(waits) or None
    show_fields(fields)


@click.command()
@_id_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends. As JSON, one item a line.")
@with_board(waits=True)
async def history(board: Board, run_id: str, follow: bool) -> None:
    """Show how a run got where it is, task by task."""
    is_json, opening = wants_json(), "["
    async for item in board.run(run_id).history(follow=follow):
        if not is_json:
            click.echo(_history_line(item))
        elif follow:
            click.echo(as_json(plain(item)).encode())
        else:  # Written as it is read, since a history has no limit.
            click.echo(f"{opening}{as_json(plain(item))}".encode(), nl=False)
            opening = ",\n"
    if is_json and not follow:
        click.echo("[]" if opening == "[" else "]")


def _history_line(item: HistoryItem) -> str:
    colour = {"task_failed": "red", "dead_letter": "red", "parked": "red", "warning": "yellow", "unconsumed": "yellow"}
    parts = [cell(item.name), f"(line {item.line})" if item.line else "", cell(item.detail)]
    parts.append(cell(item.input or None if item.event is None else item.event["data"])[:_DETAIL_WIDTH])
    kind = click.style(f"{item.kind.replace('_', ' '):<16}", fg=colour.get(item.kind))
    return f"{item.at.astimezone():%F %T.%f}"[:-3] + f"  {kind} {' '.join(filter(None, parts))}"


@click.command()
@_id_argument
@with_board()
async def cancel(board: Board, run_id: str) -> None:
    """Ask a run to stop. Its on_cancel function runs first."""
    await board.run(run_id).cancel()
    _show_status(await board.run(run_id).status())


@click.command()
@_id_argument
@click.option("-r", "--reason", default="the run was terminated", help="Kept as the run's error message.")
@with_board()
async def terminate(board: Board, run_id: str, reason: str) -> None:
    """Stop a run at once, without its on_cancel function."""
    await board.run(run_id).terminate(reason)
    _show_status(await board.run(run_id).status())


@click.command()
@_id_argument
@with_board()
async def retry(board: Board, run_id: str) -> None:
    """Resume a failed or parked run at the task that failed."""
    await board.run(run_id).retry()
    _show_status(await board.run(run_id).status())


COMMANDS = {command.name: command for command in (start, result, status, history, cancel, terminate, retry)}
