"""The verbs for what steps workflows keep: `doc` and `table`."""

from pathlib import Path
from typing import Any

import click

from callboard.activities.steps.contents import type_by_ending
from callboard.activities.steps.documents import split_reference
from callboard.cli.display import show_fields, show_rows
from callboard.cli.remote import with_board
from callboard.cli.values import print_json, read_value
from callboard.client.board import Board
from callboard.spec.errors import Refused
from callboard.spec.limits import UPLOAD_SIZE
from callboard.spec.tables.definitions import ROW_ID

_id_argument = click.argument("reference", metavar="ID")
_file_argument = click.argument("file", type=Path)
_type_option = click.option("--content-type", metavar="TYPE", help="If the file's ending does not tell.")
_tag_option = click.option("--tag", "tags", multiple=True, help="May be repeated.")
_metadata_option = click.option("--metadata", metavar="JSON", help="An object, or @FILE.")
_ttl_option = click.option("--ttl-days", type=float, metavar="DAYS", help="Remove it after that long.")
_limit_option = click.option("--limit", type=click.IntRange(0), metavar="N", help="Show at most this many.")
_offset_option = click.option("--offset", type=click.IntRange(0), default=0, metavar="N", help="Skip this many.")


def _whole_document(reference: str) -> str:
    document_id, version = split_reference(reference)
    if version is not None:
        raise Refused(f"this verb is about a whole document; leave out the @{version}")
    return document_id


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(UPLOAD_SIZE.value + 1)
    except OSError as error:
        raise Refused(f"{file}: {error.strerror}") from None


def _write(data: bytes, file: Path) -> None:
    try:
        file.write_bytes(data)
    except OSError as error:
        raise Refused(f"{file}: {error.strerror}") from None


@click.group()
def doc() -> None:
    """Upload and manage the documents that steps read as doc:ID."""


@doc.command()
@_file_argument
@click.option("--name", help="[default: the file's]")
@_type_option
@_tag_option
@_metadata_option
@_ttl_option
@with_board("writes", waits=True)
async def upload(
    board: Board, /, file: Path, name: str | None, content_type: str | None, metadata: str | None, **details: Any
) -> None:
    """Store a file. Bytes that are known give the document that has them."""
    data, content_type = _read(file), content_type or type_by_ending(file.name)
    document, is_known = await board.documents.upload(
        data, name or file.name, content_type, metadata=read_value(metadata, "--metadata"), **details
    )
    show_fields(document | {"deduplicated": is_known})


@doc.command("add-version")
@_id_argument
@_file_argument
@_type_option
@with_board("writes", waits=True)
async def add_version(board: Board, reference: str, file: Path, content_type: str | None) -> None:
    """Store a file as a document's newest version."""
    data, content_type = _read(file), content_type or type_by_ending(file.name)
    show_fields(await board.documents.add_version(_whole_document(reference), data, content_type))


@doc.command("list")
@click.option("--tag", help="Only documents with this tag.")
@with_board("reads")
async def list_documents(board: Board, tag: str | None) -> None:
    """List the documents, oldest first."""
    columns = ("id", "name", "current_version", "size_bytes", "tags", "created_at")
    show_rows(await board.documents.listing(tag), columns, "No documents.")


@doc.command()
@_id_argument
@with_board("reads")
async def describe(board: Board, reference: str) -> None:
    """Show a document's name, type, tags and times."""
    show_fields(await board.documents.get(_whole_document(reference)))


@doc.command()
@click.argument("reference", metavar="ID[@VERSION]")
@with_board("reads", waits=True)
async def read(board: Board, reference: str) -> None:
    """Print the value that a step gets for it."""
    print_json(await board.documents.resolve(reference))


@doc.command()
@click.argument("reference", metavar="ID[@VERSION]")
@click.option("-o", "--output", type=Path, metavar="FILE", help="[default: standard output]")
@with_board("reads", waits=True)
async def download(board: Board, reference: str, output: Path | None) -> None:
    """Give the bytes as they were uploaded."""
    data, _, _ = await board.documents.download(*split_reference(reference))
    if output is None:
        click.echo(data, nl=False)
    else:
        _write(data, output)


@doc.command()
@_id_argument
@click.option("--name", help="The new name.")
@_tag_option
@_metadata_option
@_ttl_option
@with_board("writes")
async def update(board: Board, /, reference: str, tags: tuple[str, ...], metadata: str | None, **details: Any) -> None:
    """Replace a document's name, tags, metadata or time to live."""
    details |= {"tags": tags or None, "metadata": read_value(metadata, "--metadata")}
    show_fields(await board.documents.change(_whole_document(reference), **details))


@doc.command()
@_id_argument
@with_board("writes")
async def delete(board: Board, reference: str) -> None:
    """Remove a document with all its versions."""
    show_fields(await board.documents.delete(_whole_document(reference)))


@doc.command("audit")
@_id_argument
@with_board("reads")
async def audit_document(board: Board, reference: str) -> None:
    """List what was done to a document."""
    entries = await board.documents.audit(_whole_document(reference))
    show_rows(entries, ("timestamp", "action", "version", "changed"), "Nothing.")


@doc.command()
@with_board("reads")
async def usage(board: Board) -> None:
    """Count the documents and their bytes."""
    show_fields(await board.documents.usage())


@click.group()
def table() -> None:
    """Look into custom tables. `deploy` defines them."""


@table.command("list")
@with_board("reads")
async def list_tables(board: Board) -> None:
    """List the tables and their columns."""
    files = [definition.file() for definition in await board.tables.definitions()]
    show_rows(files, ("name", "fields"), "No tables.")


@table.command()
@click.argument("name")
@click.option("--where", metavar="JSON", help="An object of the values that columns must equal.")
@_limit_option
@_offset_option
@with_board("reads")
async def rows(board: Board, name: str, where: str | None, limit: int | None, offset: int) -> None:
    """List a table's rows, oldest first."""
    found = await board.tables.rows(name, read_value(where, "--where"), limit, offset)
    show_rows(found, tuple(found[0]) if found else (ROW_ID,), "No rows.")


@table.command()
@click.argument("name")
@click.argument("given", metavar="JSON")
@with_board("writes", waits=True)
async def insert(board: Board, name: str, given: str) -> None:
    """Add a row, or an array of rows, from JSON or @FILE."""
    value = read_value(given, "the rows")
    added = await board.tables.insert(name, value if isinstance(value, list) else [value])
    show_fields({"inserted": len(added)})


@table.command("audit")
@click.argument("name")
@_limit_option
@_offset_option
@with_board("reads", waits=True)
async def audit_table(board: Board, name: str, limit: int | None, offset: int) -> None:
    """List every change to a table's rows, oldest first."""
    entries = await board.tables.audit(name, limit, offset)
    show_rows(entries, ("timestamp", "operation", "row_id", "before", "after", "run_id"), "No changes.")


@table.command()
@click.argument("name")
@click.confirmation_option(
    "-f", "--force", prompt="Remove the table, its rows and its audit trail?", help="Do not ask first."
)
@with_board("writes")
async def drop(board: Board, name: str) -> None:
    """Remove a table, its rows and its audit trail."""
    await board.tables.drop(name)


COMMANDS = {command.name: command for command in (doc, table)}
