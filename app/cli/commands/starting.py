"""The verbs of the first five minutes. None of them uses a profile."""

import os
import shlex
from pathlib import Path

import click

from callboard.cli.options import Duration
from callboard.cli.profiles import KEYS, variable_of

_DEMO_DATA = ".callboard-demo"
_HOW_TO_TEST = {"wfspec": "callboard test --with flows", "python": "pip install pytest && pytest"}


def _note(line: str) -> None:
    click.echo(line, err=True)


@click.command()
@click.option("--for", "duration", type=Duration(), metavar="DURATION", help="End by itself after this long.")
@click.option(
    "--data", type=Path, default=_DEMO_DATA, show_default=True, metavar="DIR", help="Where its runs are kept."
)
@click.option("--http", metavar="HOST:PORT", default="127.0.0.1:0", help="For the dashboard.  [default: a free port]")
def demo(duration: float | None, data: Path, http: str) -> None:
    """Run a durable node with the dashboard and a small fleet of wind turbines.

    It fetches nats-server if there is none. It always uses a server of its own, whatever CALLBOARD_NATS says.
    """
    from callboard.bus.binary.finding import VARIABLE
    from callboard.bus.binary.installing import install_current, usable_binary
    from callboard.cli.demo import run_demo
    from callboard.cli.process import run_until_stopped

    for key in KEYS:  # They may name a store that is in real use.
        os.environ.pop(variable_of(key), None)
    if not os.environ.get(VARIABLE) and usable_binary() is None:
        install_current(None, _note)
    run_until_stopped(run_demo(data, http, duration), 0)


@click.command()
@click.argument("folder", type=Path, default=".")
@click.option(
    "--language", type=click.Choice(list(_HOW_TO_TEST)), default="wfspec", show_default=True, help="Of the workflow."
)
def init(folder: Path, language: str) -> None:
    """Write a small project: a workflow, an activity and their tests. It replaces no file."""
    from callboard.starting.project import write_project

    for file in write_project(folder, language):
        click.echo(file)
    steps = [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]
    steps += [_HOW_TO_TEST[language], "callboard server install", "callboard serve flows"]
    _note("\n    ".join(["\nTo test it, and then run it durably:", *steps]))


@click.group()
def server() -> None:
    """Fetch the nats-server that durable runs need."""


@server.command()
@click.option("--releases", metavar="URL", help="Take the makers' release from this download folder, even on Debian.")
@click.option("--oldest", is_flag=True, help="Fetch the oldest series that works, to test with. Nodes do not use it.")
def install(releases: str | None, oldest: bool) -> None:
    """Fetch a current nats-server unless there is one, and print its path.

    On Debian it comes from the system's package archive, and elsewhere from the makers' release, which is checked
    against their checksums. It needs no root, and Callboard finds it from then on.
    """
    from callboard.bus.binary import installing

    if oldest:
        click.echo(installing.install(installing.OLDEST, releases, _note))
    else:
        click.echo(installing.install_current(releases, _note))


COMMANDS = {command.name: command for command in (demo, init, server)}
