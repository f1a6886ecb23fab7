"""The verbs that list runs, and the queues in which they wait."""

import click
from msgspec import structs

from callboard.cli.display import (
    age,
    cell,
    labels_in_words,
    plain,
    print_lines,
    show_rows,
    wants_json,
)
from callboard.cli.filters import filter_options
from callboard.cli.remote import with_board
from callboard.cli.values import print_json
from callboard.client.board import Board
from callboard.client.listing import RunFilter
from callboard.client.results import RunSummary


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
@click.argument("name", required=False)
@with_board("asks")
async def queues(board: Board, name: str | None) -> None:
    """List the queues of limits, the longest first. NAME is a workflow's or an activity's."""
    columns = ("name", "kind", "key", "queued", "running", "max_running", "rate", "max_queued")
    found = await board.queues(name)
    rows = found if wants_json() else [structs.asdict(queue) | {"rate": queue.rate_in_words} for queue in found]
    show_rows(rows, columns, "Nothing runs or waits under a limit.")


COMMANDS = {command.name: command for command in (list_runs, queues)}
