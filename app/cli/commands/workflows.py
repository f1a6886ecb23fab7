"""The verbs about many runs, and the workflows and triggers behind them."""

from pathlib import Path

import click
from msgspec import UNSET, structs

from callboard.cli.commands.documents import show_warnings
from callboard.cli.display import (
    age,
    cell,
    labels_in_words,
    plain,
    print_lines,
    print_table,
    show_fields,
    show_rows,
    wants_json,
)
from callboard.cli.filters import filter_options
from callboard.cli.remote import expect_node, with_board
from callboard.cli.values import print_json, read_value
from callboard.client.board import Board
from callboard.client.listing import RunFilter
from callboard.client.results import RunSummary
from callboard.sources.files import Sources
from callboard.spec.errors import Refused
from callboard.spec.program.refs import DEFAULT_NAMESPACE

namespace_option = click.option(
    "--namespace",
    default=DEFAULT_NAMESPACE,
    envvar="CALLBOARD_NAMESPACE",
    show_default=True,
    help="The workflows' namespace.",
)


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


@click.command(name="list")
@filter_options
@click.option("--limit", type=click.IntRange(min=0), default=100, show_default=True, help="Runs a page; 0 is all.")
@click.option("--after", metavar="PLACE", help="Go on from the place that the page before gave.")
@click.option("--page", type=click.IntRange(min=1), default=1, help="Counted from 1. Pages shift as runs come and go.")
@click.option("--count", is_flag=True, help="Print only how many there are.")
@with_board("asks")
async def list_runs(board: Board, wanted: RunFilter, limit: int, after: str | None, page: int, count: bool) -> None:
    """List runs, the newest first."""
    most = 0 if count else limit or None
    found = await board.listing.page(wanted, limit=most, offset=(page - 1) * limit, after=after)
    if count:
        print_json(found.total)
        return
    if wants_json():
        print_json(plain(found.runs))
    elif found.runs:
        headings = ["workflow", "state", "in state", "age", "waiting", "labels", "id"]
        print_lines(headings, [_run_row(run) for run in found.runs])
    else:
        click.echo("No runs.", err=True)
    if found.next is not None:
        onward = f"--page {page + 1}" if page > 1 and after is None else f"--after {found.next}"
        click.echo(f"{found.total - found.offset - len(found.runs):,} more; see {onward}", err=True)


def _run_row(run: RunSummary) -> list[str]:
    workflow = " ".join(filter(None, (run.workflow, run.version and f"v{run.version}")))
    ages = (moment and age(moment) for moment in (run.started_at, run.waiting_since))
    return [
        cell(value) for value in (workflow, run.state, run.machine_state, *ages, labels_in_words(run.labels), run.id)
    ]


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


@click.command()
@click.argument("name", required=False)
@with_board("asks")
async def queues(board: Board, name: str | None) -> None:
    """List the queues of limits, the longest first. NAME is a workflow's or an activity's."""
    columns = ("name", "kind", "key", "queued", "running", "max_running", "rate", "max_queued")
    found = await board.queues(name)
    rows = found if wants_json() else [structs.asdict(queue) | {"rate": queue.rate_in_words} for queue in found]
    show_rows(rows, columns, "Nothing runs or waits under a limit.")


@click.group()
def trigger() -> None:
    """See the live triggers, pause them or resume them."""


@trigger.command(name="list")
@with_board("reads")
async def list_triggers(board: Board) -> None:
    """List them, each with the number of messages that it has yet to look at."""
    has_owner = any(member.takes_partitions for member in await board.nodes())
    triggers = await board.triggers(ask_node=has_owner)  # Or a question would be left in the mail.
    show_rows(triggers, ("workflow", "version", "action", "stream", "subject", "lag", "state"), "No triggers.")
    for found in triggers:
        if found.reason is not None and not wants_json():
            click.echo(cell(f"{found.workflow}: {found.reason}"), err=True)


@trigger.command(name="pause")
@click.argument("workflow")
@with_board("writes")
async def pause_triggers(board: Board, workflow: str) -> None:
    """Stop a workflow's triggers. Their events are kept until they are resumed."""
    count = await board.pause_triggers(workflow)
    if wants_json():
        print_json({"paused": count})
    else:
        click.echo(f"Paused {count:,}.")


@trigger.command(name="resume")
@click.argument("workflow")
@with_board("writes", waits=True)
async def resume_triggers(board: Board, workflow: str) -> None:
    """Let a workflow's triggers go on that are paused, or were set aside for running away."""
    count = await board.resume_triggers(workflow)
    if wants_json():
        print_json({"resumed": count})
    else:
        click.echo(f"Resumed {count:,}." if count else f"No trigger of {workflow} is paused or set aside.")


@click.group(name="dead-letters")
def dead_letters() -> None:
    """See, resend or delete the events that went nowhere."""


@dead_letters.command(name="list")
@click.option("--count", is_flag=True, help="Print only how many there are.")
@with_board("asks")
async def list_dead_letters(board: Board, count: bool) -> None:
    """List them, each with its reason."""
    if count:
        print_json(await board.dead_letters.count(fresh=True))
        return
    letters = [plain(letter) async for letter in board.dead_letters]
    if not wants_json():
        letters = [letter | (letter["event"] or {}) for letter in letters]
    show_rows(letters, ("id", "at", "topic", "event_type", "run", "reason"), "No dead letters.")


def _chosen(ids: tuple[str, ...], every: bool) -> tuple[str, ...] | None:
    if every == bool(ids):
        raise Refused("give the ids of dead letters, or --all")
    return ids or None


@dead_letters.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "every", is_flag=True, help="Every dead letter, in place of ids.")
@click.option("--with-data", metavar="JSON", help="Replaces the event's data, as an unreadable one needs.")
@with_board("writes", waits=True)
async def resend(board: Board, ids: tuple[str, ...], every: bool, with_data: str | None) -> None:
    """Send them again, the way that they first came."""
    data = UNSET if with_data is None else read_value(with_data, "--with-data")
    outcomes = await board.dead_letters.resend(_chosen(ids, every), data=data)
    kept = {letter_id: reason for letter_id, reason in outcomes.items() if reason is not None}
    show_fields({"resent": len(outcomes) - len(kept), "kept": kept})
    if kept and ids:
        raise click.exceptions.Exit(2)


@dead_letters.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "every", is_flag=True, help="Every dead letter, in place of ids.")
@with_board("writes", waits=True)
async def purge(board: Board, ids: tuple[str, ...], every: bool) -> None:
    """Delete them for good."""
    show_fields({"purged": await board.dead_letters.purge(_chosen(ids, every))})


publish = click.Command("publish", callback=deploy.callback, params=deploy.params, help="The same as deploy.")

COMMANDS = {
    command.name: command for command in (deploy, publish, undeploy, list_runs, upgrade, queues, trigger, dead_letters)
}
