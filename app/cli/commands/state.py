"""`callboard state`: the key/value store behind builtin.state.*."""

from pathlib import Path

import click

from callboard.cli.display import show_rows
from callboard.cli.stores import with_store
from callboard.cli.values import parse_json, print_json, read_value
from callboard.client.board import Board
from callboard.sources.files import read_text
from callboard.spec.errors import Refused, WorkflowError
from callboard.spec.limits import VALUE_SIZE

_namespace_option = click.option("-n", "--namespace", default="uploads", show_default=True, help="Of the state.")
_global_option = click.option("--in-global-ns", "--global", "shared", is_flag=True, help="Use the global store.")
_topic_option = click.option("--topic", help="A tag for the entry.")


@click.group()
def state() -> None:
    """Read and write the key/value store that outlives runs."""


async def _store(board: Board, namespace: str, key: str, value: object, topic: str | None, shared: bool) -> None:
    try:
        await board.state.set(namespace, key, value, topic, shared=shared)
    except WorkflowError as error:
        raise Refused(error.error_message) from None
    print_json({"namespace": namespace, "key": key, "topic": topic})


def _rows_of(text: str, file: Path) -> list[dict[str, str]]:
    from callboard.spec.tables.csv_rows import read_csv  # Not at the top, since `--help` loads this file too.

    return read_csv(text, str(file), note=lambda said: click.echo(f"warning: {said}", err=True))


@state.command()
@click.argument("file", type=Path)
@click.option("-k", "--key", help="[default: the file's name without its ending]")
@_namespace_option
@_topic_option
@_global_option
@with_store("writes")
async def upload(board: Board, file: Path, key: str | None, namespace: str, topic: str | None, shared: bool) -> None:
    """Store a JSON file's value, or a CSV file's rows, under one key."""
    text, ending = read_text(file, VALUE_SIZE), file.suffix.lower()
    if ending not in (".json", ".csv", ".tsv"):
        raise Refused(f"{file}: the name must end in .json, .csv or .tsv, to say what the file holds")
    value = parse_json(text, str(file)) if ending == ".json" else _rows_of(text, file)
    await _store(board, namespace, file.stem if key is None else key, value, topic, shared)


@state.command("set")
@click.argument("key")
@click.argument("value", metavar="JSON")
@_namespace_option
@_topic_option
@_global_option
@with_store("writes")
async def set_(board: Board, key: str, value: str, namespace: str, topic: str | None, shared: bool) -> None:
    """Store a value: JSON, or @FILE in JSON or YAML."""
    await _store(board, namespace, key, read_value(value, "the value"), topic, shared)


@state.command()
@click.argument("key")
@_namespace_option
@_global_option
@with_store("reads")
async def get(board: Board, key: str, namespace: str, shared: bool) -> None:
    """Print an entry's value."""
    value, updated = await board.state.get_with_time(namespace, key, shared=shared)
    if updated is None:
        raise Refused(f"there is no {key!r} in the namespace {namespace!r}")
    print_json(value)


@state.command("list")
@_namespace_option
@click.option("-k", "--key", metavar="PATTERN", help="Only keys like this, where * is any text.")
@click.option("--topic", metavar="PATTERN", help="Only entries with a topic like this.")
@_global_option
@with_store("reads")
async def list_(board: Board, namespace: str, key: str | None, topic: str | None, shared: bool) -> None:
    """List a namespace's entries, without their values."""
    entries = await board.state.entries(namespace, key, topic, shared=shared)
    show_rows(entries, ("key", "topic", "last_update_time"), f"No entries in the namespace {namespace!r}.")


@state.command()
@_global_option
@with_store("reads")
async def namespaces(board: Board, shared: bool) -> None:
    """List the namespaces that hold an entry."""
    print_json(await board.state.namespaces(shared=shared))


@state.command()
@click.argument("key")
@_namespace_option
@_global_option
@with_store("writes")
async def delete(board: Board, key: str, namespace: str, shared: bool) -> None:
    """Delete an entry, and say whether there was one."""
    print_json({"deleted": await board.state.delete(namespace, key, shared=shared)})


COMMANDS = {"state": state}
