"""The verbs for triggers, and for the events that went nowhere."""

import click
from msgspec import UNSET

from callboard.cli.display import (
    cell,
    plain,
    show_fields,
    show_rows,
    wants_json,
)
from callboard.cli.remote import with_board
from callboard.cli.values import print_json, read_value
from callboard.client.board import Board
from callboard.spec.errors import Refused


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


COMMANDS = {command.name: command for command in (trigger, dead_letters)}
