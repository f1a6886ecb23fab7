"""`callboard replay`: whether changed code still fits a stored run, or all live runs."""

import sys
from collections.abc import Awaitable, Callable
from itertools import islice
from pathlib import Path
from typing import Any

import click

from callboard.cli.options import data_option, namespace_option, server_options
from callboard.cli.process import run_until_stopped
from callboard.cli.progress import harmless
from callboard.cli.remote import take_access
from callboard.cli.stores import server_for
from callboard.cli.values import print_json
from callboard.client.addressing import Access
from callboard.client.board import Board
from callboard.client.checking.reports import ReplayReport
from callboard.host.connecting import board_on
from callboard.host.read_only import NO_STORE, existing_store
from callboard.spec.errors import Refused

_MISFITS_TOLD = 5


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="[ID] FILE.py")
@click.option("--workflow", metavar="NAME", help="In place of an ID: every live run of this workflow.")
@click.option("--all", "is_for_all", is_flag=True, help="In place of an ID: those of all the file's workflows.")
@namespace_option
@server_options
@data_option
def replay(
    words: tuple[str, ...],
    workflow: str | None,
    is_for_all: bool,
    namespace: str,
    nats: str | None,
    data: Path | None,
    **options: Any,
) -> None:
    """Say whether this code fits the history of a stored run, or of every live one. Exit code 1 if it would park any.

    It runs no activity and changes nothing.
    """
    if (workflow is not None) + is_for_all + (len(words) - 1) != 1:
        raise click.UsageError("give a file, and before it one of ID, --workflow NAME and --all")
    run_id, file = words[0] if len(words) == 2 else None, words[-1]

    def check(board: Board) -> Awaitable[ReplayReport]:
        board.namespace = namespace
        return board.replay(file, id=run_id, workflow=workflow, on_progress=_show_progress)

    report = run_until_stopped(_on_the_store(check, nats, data, take_access(options)))
    if run_id is not None:
        print_json({"id": run_id, "fits": report.fits, "reason": report.misfits.get(run_id)})
    else:
        print_json({"fits": report.fits, "checked": report.checked, "misfits": report.misfits})
    for misfit, reason in islice(report.misfits.items(), _MISFITS_TOLD):
        click.echo(harmless(f"{misfit} would be parked: {reason}"), err=True)
    if run_id is None:
        click.echo(_summary(report, namespace), err=True)
    if not report.fits:
        raise click.exceptions.Exit(1)


def _summary(report: ReplayReport, namespace: str) -> str:
    if not report.checked:
        return f"there is no live run to check in the namespace {namespace!r}"
    return f"the code fits {report.checked - len(report.misfits):,} of {report.checked:,} live runs"


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        click.echo("\r\033[K" + (f"{done:,} of {total:,} runs" if done < total else ""), err=True, nl=False)


async def _on_the_store(
    check: Callable[[Board], Awaitable[ReplayReport]], url: str | None, data: Path | None, access: Access
) -> ReplayReport:
    async with server_for(url, data, access) as address, existing_store(address) as store:
        if store is None:
            raise Refused(NO_STORE)
        async with board_on(store) as board:
            return await check(board)


COMMANDS = {"replay": replay}
