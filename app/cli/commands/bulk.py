"""Actions on all the runs that pass a filter, and the verbs that follow such an action."""

import asyncio
import functools
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from callboard.cli.display import cell, moment_in_words, plain, show_fields, show_rows, wants_json
from callboard.cli.filters import filter_options
from callboard.cli.remote import expect_node, with_board
from callboard.client.board import Board
from callboard.client.bulk.actions import BulkAction
from callboard.client.bulk.jobs import BulkJob, BulkReport
from callboard.client.listing import RunFilter
from callboard.spec.errors import Refused

_Verb = Callable[..., Coroutine[Any, Any, None]]

_REFUSALS_SHOWN = 10

_id_argument = click.argument("bulk_id", metavar="ID")


def on_one_or_many(
    action: BulkAction, details_of: Callable[..., dict[str, Any]] = dict, **settings: Any
) -> Callable[[_Verb], Callable[..., None]]:
    """Makes a verb that takes a filter in place of its `run_id`. `details_of` is given the verb's own options."""

    async def on_many(board: Board, /, wanted: RunFilter, yes: bool, dry_run: bool, **options: Any) -> None:
        await _act(board, action, wanted, details_of(**options), is_confirmed=yes, dry_run=dry_run)

    def decorate(verb: _Verb) -> Callable[..., None]:
        one = with_board("writes", **settings)(verb)
        many = with_board("writes", dry_run_use="asks", data_is_taken=settings.get("data_is_taken", False))(on_many)

        @functools.wraps(one)
        def command(run_id: str | None, wanted: RunFilter, yes: bool, dry_run: bool, **options: Any) -> None:
            context = click.get_current_context()
            if wanted != RunFilter():
                if run_id is not None:
                    context.fail("Give a run's id or a filter, not both.")
                if context.get_parameter_source("timeout") is ParameterSource.DEFAULT:
                    options["timeout"] = 0
                many(wanted=wanted, yes=yes, dry_run=dry_run, **options)
            elif dry_run:
                context.fail("--dry-run needs a filter, such as --id or --label.")
            elif run_id is None and (yes or "without_id" not in settings):
                context.fail("Give a run's id, or a filter such as --workflow or --label.")
            else:
                one(run_id=run_id, **options)

        command.__doc__ = (
            f"{verb.__doc__}\n\nGiven filters in place of ID, it counts the runs that pass, asks, and acts on all."
        )
        click.option("--dry-run", is_flag=True, help="With a filter: show how many runs pass, and do nothing.")(command)
        click.option("-y", "--yes", is_flag=True, help="With a filter: do not ask first.")(command)
        return filter_options(command)

    return decorate


async def _act(
    board: Board, action: BulkAction, wanted: RunFilter, details: dict[str, Any], *, is_confirmed: bool, dry_run: bool
) -> None:
    await expect_node(board)
    selection = await board.bulk.select(action, wanted, **details)
    if dry_run or not selection.count:
        if not dry_run:
            click.echo(f"No run passes the filter, of those that `{action}` applies to.", err=True)
        _show(selection.report)
        return
    if not is_confirmed:
        await _confirm(selection.report)
    job = await selection.start()
    click.echo(f"The nodes carry this out, even if you leave. To stop it: callboard bulk stop {job.id}", err=True)
    await _follow(job)


async def _confirm(report: BulkReport) -> None:
    runs = "1 run" if report.total == 1 else f"{report.total:,} runs"
    question = f"{'Send the event to' if report.action == 'send' else report.action.capitalize()} {runs}?"
    if not sys.stdin.isatty():
        raise Refused(f"{question} There is no terminal to ask on, so nothing was done; give --yes")
    for run_id in report.sample:
        click.echo(f"  {cell(run_id)}", err=True)
    if report.total > len(report.sample):
        click.echo(f"  and {report.total - len(report.sample):,} more", err=True)
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    if (await _typed_line()).strip().lower() not in (b"y", b"yes"):
        raise Refused("nothing was done")


def _typed_line() -> asyncio.Future[bytes]:
    """The loop has to go on, for the connection and for Ctrl-C. A thread of its own would be waited for at the exit."""
    loop = asyncio.get_running_loop()
    line: asyncio.Future[bytes] = loop.create_future()

    def read() -> None:
        typed = b""
        with suppress(OSError):
            typed = os.read(sys.stdin.fileno(), 1024)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda: None if line.done() else line.set_result(typed))

    threading.Thread(target=read, daemon=True).start()
    return line


async def _follow(job: BulkJob) -> None:
    if sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        with progress.Progress(job.id, *columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=None)
            async for report in job.progress():
                bar.update(task, total=report.total, completed=report.done + report.skipped)
    _show(report := await job.wait())
    if report.state != "finished":
        raise click.exceptions.Exit(1)


def _show(report: BulkReport) -> None:
    fields = plain(report)
    if not wants_json():
        refusals = [*report.refusals.values()][:_REFUSALS_SHOWN]
        more = [f"and {report.skipped - len(refusals):,} more"] if report.skipped > len(refusals) else []
        fields |= {name: fields[name] and moment_in_words(fields[name]) for name in ("started_at", "ended_at")}
        fields |= {name: f"{fields[name]:,}" for name in ("total", "done", "skipped")}
        fields |= {"state": report.state.replace("_", " "), "refusals": "\n".join(refusals + more) or None}
        fields["sample"] = "\n".join(report.sample) or None
        for name in ("done", "skipped") if report.id is None else ("sample",):
            del fields[name]
    show_fields(fields)


@click.group()
def bulk() -> None:
    """See or stop the actions that were given a filter."""


@bulk.command(name="list")
@click.option("--limit", type=click.IntRange(min=1), default=100, show_default=True, help="How many of the newest.")
@with_board("asks")
async def list_actions(board: Board, limit: int) -> None:
    """List them, the newest first."""
    columns = ("id", "state", "total", "done", "skipped", "started_at", "filter")
    show_rows(await board.bulk.list(limit=limit), columns, "No bulk actions.")


@bulk.command()
@_id_argument
@with_board("asks")
async def status(board: Board, bulk_id: str) -> None:
    """Show what one has done so far."""
    _show(await board.bulk.job(bulk_id).report())


@bulk.command()
@_id_argument
@with_board("asks", waits=True)
async def wait(board: Board, bulk_id: str) -> None:
    """Follow one to its end, and show what it did."""
    await _follow(board.bulk.job(bulk_id))


@bulk.command()
@_id_argument
@with_board("writes")
async def stop(board: Board, bulk_id: str) -> None:
    """Stop one. The runs to which the order is on its way still get it."""
    await (job := board.bulk.job(bulk_id)).stop()
    _show(await job.wait())


COMMANDS = {"bulk": bulk}
