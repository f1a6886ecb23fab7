"""The verb that prints what the HTTP API and the dashboard ask for."""

from pathlib import Path

import click

from callboard.cli.options import data_option
from callboard.client.addressing import data_folder, from_environment
from callboard.spec.errors import Unavailable
from callboard.web.address import HttpAddress, url_file
from callboard.web.credentials import Credentials, token_of


@click.command()
@data_option
@click.option("--link", is_flag=True, help="Print a link that signs a browser in, good for a day.")
def token(data: Path | None, link: bool) -> None:
    """Print the token of the HTTP API."""
    folder = Path(data_folder(data))
    if not folder.is_dir() and from_environment("http_token") is None:
        raise Unavailable(f"there is no data folder {folder}; start `callboard serve`, or name its folder with --data")
    secret = token_of(folder)
    if link:
        noted, default = url_file(folder), HttpAddress()
        secret = Credentials(secret).link_to(noted.read_text() if noted.is_file() else default.url_at(default.port))
    click.echo(secret)


COMMANDS = {"token": token}
