"""The verbs that publish workflows, withdraw them, and move their runs to another version."""

from pathlib import Path

import click

from callboard.cli.commands.documents import show_warnings
from callboard.cli.display import (
    cell,
    plain,
    print_table,
    show_fields,
    show_rows,
    wants_json,
)
from callboard.cli.options import namespace_option
from callboard.cli.remote import expect_node, with_board
from callboard.cli.values import print_json
from callboard.client.board import Board
from callboard.sources.files import Sources
from callboard.spec.errors import Refused


@click.command()
@click.argument("paths", nargs=-1, type=Path, metavar="[FILE-or-DIR]...")
@namespace_option
@click.option("--dry-run", is_flag=True, help="Check, and show the versions, but publish nothing.")
@with_board("writes", waits=True)
async def deploy(board: Board, paths: tuple[Path, ...], namespace: str, dry_run: bool) -> None:
    """Publish workflows, folders or packages, with their triggers. By default, this folder."""
    sources = Sources.of(paths or [Path()], namespace)
    if not sources.publications and not sources.problems:
        raise Refused(f"no workflow found in {', '.join(map(str, paths or '.'))}")
    published = await board.publish(sources, dry_run=dry_run)
    show_warnings(sources)
    for file in dict.fromkeys(found.file for found in published if found.is_code):
        click.echo(f"{file}: its code is not published; a node runs it once `callboard serve` has the file", err=True)
    columns = ("name", "version", "package", "namespace", "file")
    show_rows([{name: getattr(found, name) for name in columns} for found in published], columns, "")


@click.command()
@click.argument("name")
@with_board("writes", waits=True)
async def undeploy(board: Board, name: str) -> None:
    """Withdraw all versions of a workflow, with its triggers and its own schedule. Runs in progress go on."""
    found = await board.undeploy(name)
    show_fields({column: getattr(found, column) for column in ("name", "version", "package", "namespace")})


@click.command()
@click.argument("name")
@click.option("--to", metavar="VERSION", help="By default, the newest.")
@click.option("--id", "pattern", default="*", metavar="GLOB", help="Only the runs whose ids match.")
@click.option("--map-state", multiple=True, metavar="OLD=NEW", help="For a state that was renamed or removed.")
@click.option("--dry-run", is_flag=True, help="Show which runs fit, and move none.")
@with_board("writes", waits=True, dry_run_use="asks")
async def upgrade(
    board: Board, name: str, to: str | None, pattern: str, map_state: tuple[str, ...], dry_run: bool
) -> None:
    """Move waiting state machines and live rules engines to another version."""
    if wrong := [pair for pair in map_state if not all(pair.partition("="))]:
        raise Refused(f"--map-state takes OLD=NEW, not {wrong[0]!r}")
    states = {old: new for old, _, new in (pair.partition("=") for pair in map_state)}
    await expect_node(board)
    report = await board.upgrade(name, to=to, id=pattern, map_state=states, dry_run=dry_run)
    if wants_json():
        print_json(plain(report))
        return
    click.echo(f"{len(report.upgraded):,} {'would move' if dry_run else 'moved'} to version {report.version}")
    if report.pending:
        click.echo(
            f"{len(report.pending):,} busy; each {'would move' if dry_run else 'moves'} when at rest, if it fits"
        )
    if report.kept_defaults:
        click.echo(
            f"the new default of {', '.join(report.kept_defaults)} does not reach these runs, which keep their own "
            "values; for a value that follows the version, use header.metadata.constants"
        )
    if report.misfits:
        click.echo(f"{len(report.misfits):,} {'would stay' if dry_run else 'left'} behind:")
        print_table(["id", "because"], [[cell(run_id), cell(why)] for run_id, why in report.misfits.items()])


publish = click.Command("publish", callback=deploy.callback, params=deploy.params, help="The same as deploy.")

COMMANDS = {command.name: command for command in (deploy, publish, undeploy, upgrade)}
