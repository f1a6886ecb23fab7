"""The verbs that send events, and ask runs."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from callboard.actors.behaviours.messages import DEFAULT_TOPIC
from callboard.cli.commands.bulk import on_one_or_many
from callboard.cli.remote import with_board
from callboard.cli.values import print_json, read_value
from callboard.client.board import Board
from callboard.spec.errors import Refused, WorkflowError

_F = TypeVar("_F", bound=Callable[..., Any])

_topic_option = click.option("--topic", default=DEFAULT_TOPIC, show_default=True, help="The event's topic.")


def _event_options(command: _F) -> _F:
    data = click.option("--data", "event_data", multiple=True, metavar="JSON", help="JSON, or @FILE in JSON or YAML.")
    event_id = click.option("--event-id", help="A repeat of this id is applied once.")
    return click.argument("event_type", metavar="TYPE")(data(event_id(command)))


def _optional_id(context: click.Context, _: click.Parameter, given: tuple[str, ...]) -> str | None:
    """Only an argument of any length can be left out in front of another."""
    if len(given) > 1:
        context.fail(f"Got {len(given)} ids; give one, or a filter such as --id GLOB.")
    return given[0] if given else None


def _event_details(event_data: str | None, **others: Any) -> dict[str, Any]:
    return {"data": read_value(event_data, "--data"), **others}


@click.command()
@click.argument("run_id", metavar="[ID]", nargs=-1, callback=_optional_id)
@_event_options
@_topic_option
@on_one_or_many("send", _event_details, data_is_taken=True)
async def send(
    board: Board, run_id: str, event_type: str, event_data: str | None, event_id: str | None, topic: str
) -> None:
    """Send an event to a run."""
    try:
        await board.run(run_id).send(event_type, read_value(event_data, "--data"), topic=topic, event_id=event_id)
    except WorkflowError as refusal:
        raise Refused(refusal.error_message) from None


@click.command()
@click.argument("run_id", metavar="ID")
@_event_options
@_topic_option
@with_board("writes", data_is_taken=True)
async def request(
    board: Board, run_id: str, event_type: str, event_data: str | None, event_id: str | None, topic: str
) -> None:
    """Send an event to one run, and print the data of its reply."""
    data = read_value(event_data, "--data")
    try:
        print_json(await board.run(run_id).request(event_type, data, topic=topic, event_id=event_id))
    except WorkflowError as error:
        if error.error_type == "EventDeliveryError":
            raise Refused(error.error_message) from None
        print_json(
            {"error_type": error.error_type, "error_message": error.error_message, "error_detail": error.error_detail}
        )
        raise


@click.command()
@click.argument("run_id", metavar="ID")
@click.argument("name")
@with_board("asks")
async def query(board: Board, run_id: str, name: str) -> None:
    """Print what a Python run offers under that name. It changes nothing."""
    print_json(await board.run(run_id).query(name))


@click.command()
@click.argument("topic")
@_event_options
@with_board("writes", data_is_taken=True)
async def emit(board: Board, topic: str, event_type: str, event_data: str | None, event_id: str | None) -> None:
    """Publish an event for triggers. It is stored even if no node is running."""
    await board.emit(topic, event_type, read_value(event_data, "--data"), event_id=event_id)


COMMANDS = {command.name: command for command in (send, request, query, emit)}
