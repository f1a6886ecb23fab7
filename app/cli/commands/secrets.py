"""`callboard secret`. No verb prints a secret's value."""

import signal
import sys

import click

from callboard.activities.secrets.envelopes import Contents, seal
from callboard.activities.secrets.keys import new_key_text
from callboard.activities.secrets.store import full_name
from callboard.cli.display import wants_json
from callboard.cli.progress import harmless
from callboard.cli.stores import with_store
from callboard.cli.values import print_json
from callboard.client.board import Board
from callboard.spec.errors import Refused
from callboard.spec.limits import DOCUMENT_SIZE

_global_option = click.option("--global", "shared", is_flag=True, help="The shared store, as in global/NAME.")
_force_option = click.option("-f", "--force", is_flag=True, help="Do not ask first.")


@click.group()
def secret() -> None:
    """Store the credentials that activities use."""


def _value(_context: click.Context, _parameter: click.Parameter, written: str | None) -> str:
    """Read before the server is called, so that waiting for a person is not waiting for the server."""
    if written is not None:
        click.echo("warning: the shell's history and the process list show this value; pipe it in instead", err=True)
    elif sys.stdin.isatty():
        written = click.prompt("Value", hide_input=True, err=True)
    else:
        raw = sys.stdin.buffer.read(DOCUMENT_SIZE.value + 1)
        if len(raw) > DOCUMENT_SIZE.value:
            raise Refused(DOCUMENT_SIZE.exceeded_by("the secret"))
        try:
            written = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Refused("standard input is not UTF-8 text; encode a binary secret, as base64 for one") from None
        if "\n" not in (line := written.rstrip("\r\n")):  # `echo` and editors add an ending. A PEM file needs its own.
            written = line
    if not written:
        raise Refused("the value is empty; pipe it to standard input")
    return written


def _confirm(question: str, force: bool) -> None:
    if force:
        return
    if not sys.stdin.isatty():
        raise Refused(f"{question} There is no terminal to ask on; pass --force")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The event loop's handler cannot run during a prompt.
    click.confirm(question, abort=True, err=True)


@secret.command("list")
@_global_option
@with_store("reads")
async def list_(board: Board, shared: bool) -> None:
    """List the secrets' names."""
    names = await board.secrets.names(shared=shared)
    if wants_json():
        print_json(names)
    else:
        click.echo("\n".join(map(harmless, names)) or "There are no secrets.", err=not names)


@secret.command()
@click.argument("name")
@click.argument("value", required=False, callback=_value)
@_global_option
@click.option("-f", "--force", is_flag=True, help="Replace a secret of that name.")
@with_store("writes")
async def upload(board: Board, name: str, value: str, shared: bool, force: bool) -> None:
    """Store a secret, read from standard input."""
    name = full_name(name, shared)
    if not force and await board.secrets.exists(name):
        _confirm(f"Replace the secret {name!r}?", force)
    await board.secrets.put(name, value)
    click.echo(f"Stored {name}.", err=True)


@secret.command()
@click.argument("name")
@_global_option
@_force_option
@with_store("writes")
async def delete(board: Board, name: str, shared: bool, force: bool) -> None:
    """Delete a secret."""
    if not await board.secrets.exists(name := full_name(name, shared)):
        raise Refused(f"there is no secret {name!r}")
    _confirm(f"Delete the secret {name!r}?", force)
    await board.secrets.delete(name)
    click.echo(f"Deleted {name}.", err=True)


@secret.command()
@click.argument("value", required=False, callback=_value)
@with_store("writes")
async def encrypt(board: Board, value: str) -> None:
    """Print an envelope of standard input, for builtin.secret.upload."""
    print_json(seal(await board.secrets.public_key(), Contents(value, False, None, None)))


@secret.command("new-key")
def new_key() -> None:
    """Print a new key, for CALLBOARD_SECRETS_KEY or its file."""
    click.echo(new_key_text())


@secret.command()
@with_store("writes")
async def rotate(board: Board) -> None:
    """Encrypt the secrets to a new key, while the nodes run."""
    done = await board.secrets.rotate()
    print_json({"key": done.key, "secrets": done.secrets})


@secret.command()
@_force_option
@with_store("writes")
async def reset(board: Board, force: bool) -> None:
    """Delete every secret and forget the key, so that the store can take a new one. Stop the nodes first."""
    _confirm("Delete every secret?", force)
    print_json({"deleted": await board.secrets.forget_all()})


COMMANDS = {"secret": secret}
