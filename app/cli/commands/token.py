"""The verbs for who may use the HTTP API and the dashboard, and for what they have changed."""

from pathlib import Path

import click

from callboard.cli.display import plain, show_rows
from callboard.cli.options import data_option
from callboard.cli.stores import with_store
from callboard.cli.values import print_json
from callboard.client.addressing import data_folder, from_environment
from callboard.client.board import Board
from callboard.spec.errors import Unavailable
from callboard.spec.program.callers import ROLES, Role
from callboard.web.address import HttpAddress, url_file
from callboard.web.credentials import Credentials, token_of


@click.group(invoke_without_command=True)
@data_option
@click.option("--link", is_flag=True, help="Print a link that signs a browser in, good for a day.")
def token(data: Path | None, link: bool) -> None:
    """Print the node's own token of the HTTP API, or manage named ones."""
    context = click.get_current_context()
    if (verb := context.invoked_subcommand) is not None:
        if link or context.get_parameter_source("data") is click.ParameterSource.COMMANDLINE:
            context.fail(f"Put the options after `{verb}`.")
        return
    folder = Path(data_folder(data))
    if not folder.is_dir() and from_environment("http_token") is None:
        raise Unavailable(f"there is no data folder {folder}; start `callboard serve`, or name its folder with --data")
    secret = token_of(folder)
    if link:
        noted, default = url_file(folder), HttpAddress()
        secret = Credentials(secret).link_to(noted.read_text() if noted.is_file() else default.url_at(default.port))
    click.echo(secret)


@token.command()
@click.argument("name")
@click.option("--role", type=click.Choice(ROLES), required=True, help="What its holder may do.")
@click.option("--namespace", metavar="NS", help="Keep its holder to this one. By default they may use all.")
@click.option("--group", "groups", multiple=True, metavar="NAME", help="Also answers the questions assigned to this.")
@click.option("--expires", metavar="DURATION", help="How long it lasts, such as 90d. By default, until it is revoked.")
@with_store("writes")
async def create(
    board: Board, name: str, role: Role, namespace: str | None, groups: tuple[str, ...], expires: str | None
) -> None:
    """Make a named token, and print it. It cannot be printed again."""
    made = await board.tokens.create(name, role, namespace=namespace, groups=groups, expires=expires)
    if click.get_current_context().meta.get("json"):
        print_json(plain(made))
    else:
        click.echo(made.token)


@token.command("list")
@with_store("reads")
async def list_(board: Board) -> None:
    """List the named tokens."""
    columns = ("name", "role", "namespace", "groups", "created_at", "created_by", "expires_at")
    show_rows(await board.tokens.all(), columns, "There are no named tokens.")


@token.command()
@click.argument("name")
@with_store("writes")
async def revoke(board: Board, name: str) -> None:
    """End a named token, and sign out the browsers that used it."""
    await board.tokens.revoke(name)
    click.echo(f"Revoked {name}.", err=True)


@click.command()
@click.option("--by", metavar="NAME", help="Only what this person did.")
@click.option("--action", metavar="WORD", help="Only this, such as deploy, secret or token.create.")
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="How many to show.")
@with_store("reads")
async def audit(board: Board, by: str | None, action: str | None, limit: int) -> None:
    """List deploys, and changes to secrets, tokens and schedules, newest first."""
    entries = await board.audit.entries(by=by, action=action, limit=limit)
    show_rows(entries, ("at", "by", "action", "subject", "detail"), "Nothing has been recorded.")


COMMANDS = {"audit": audit, "token": token}
