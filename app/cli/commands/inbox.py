"""The verbs for what runs ask of people."""

import click

from callboard.cli.display import show_rows
from callboard.cli.remote import with_board
from callboard.cli.values import read_value
from callboard.client.board import Board


@click.group()
def inbox() -> None:
    """See and answer what runs ask of people."""


@inbox.command("list")
@click.argument("run_id", metavar="[ID]", required=False)
@with_board("asks")
async def list_questions(board: Board, run_id: str | None) -> None:
    """Show the questions that wait, from the oldest run on, or those of one run."""
    questions = (await board.inbox.page()).questions if run_id is None else await board.inbox.of_run(run_id)
    show_rows(questions, ("run_id", "id", "title", "assignee", "asked_at"), "Nothing waits for a person.")


@inbox.command()
@click.argument("run_id", metavar="ID")
@click.argument("question_id", metavar="[QUESTION]", required=False)
@click.option("--data", "event_data", multiple=True, metavar="JSON", help="JSON, or @FILE in JSON or YAML.")
@click.option("--by", metavar="NAME", help="Who answers, for the run's history. By default, your login name.")
@with_board("writes", data_is_taken=True)
async def answer(board: Board, run_id: str, question_id: str | None, event_data: str | None, by: str | None) -> None:
    """Answer a run's question. Its id can be left out if the run asks only one."""
    given = {} if event_data is None else read_value(event_data, "--data")
    await board.inbox.answer(run_id, question_id, given, by=by)


COMMANDS = {"inbox": inbox}
