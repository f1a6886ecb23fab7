"""The verbs about the node and its server."""

import asyncio
import shlex
import sys
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import Any

import click

from callboard.cli.child_nodes import child_nodes_of, is_child_node, stop_with_parent
from callboard.cli.commands.documents import show_warnings, with_option
from callboard.cli.commands.workflows import namespace_option
from callboard.cli.display import show_rows
from callboard.cli.options import Duration, data_option, json_option, server_options
from callboard.cli.process import run_until_stopped
from callboard.cli.remote import take_access, with_board
from callboard.client.addressing import data_folder, find_server, from_environment
from callboard.client.board import Board
from callboard.host.hosting import Hosted, serving
from callboard.host.node_settings import MOST_PARTITIONS, checked_queue, settings_of
from callboard.sources.files import Sources
from callboard.spec.errors import Refused
from callboard.web.address import HttpAddress, parse_http_address

_NATS_PORT = 4222
_CONCURRENCY = 100

_stop_grace_option = click.option(
    "--stop-grace",
    type=Duration(),
    help="How long a stop waits for activities that are unsafe to repeat.  [default: 60s]",
)
_lease_option = click.option(
    "--lease", type=Duration(), help="The silence after which others take over; the same for all.  [default: 5s]"
)


@click.command()
@click.argument("paths", nargs=-1, type=Path, metavar="[FILE-or-DIR]...")
@with_option
@server_options
@data_option
@click.option("--nats-port", default=_NATS_PORT, show_default=True, help="Of the local server; 0 picks a free one.")
@namespace_option
@click.option("--http", metavar="HOST:PORT", help="For the API and the dashboard, or off.  [default: 127.0.0.1:8470]")
@click.option("--workers", type=click.IntRange(1, MOST_PARTITIONS), default=1, metavar="N", help="Node processes.")
@click.option("--replicas", default=1, show_default=True, help="Copies of each stream, on a cluster.")
@click.option("--partitions", type=int, help="Fixed when the store is made.  [default: 4; with --replicas, 8]")
@click.option("--route", "routes", multiple=True, metavar="GLOB=QUEUE", help="Leave these activities to its workers.")
@click.option("--keep-finished", type=Duration(), help="How long ended runs and old history stay.  [default: 30d]")
@click.option("--dedupe", type=Duration(), help="How long an event id is remembered.  [default: 24h]")
@click.option("--timer-grace", type=Duration(), help="How long timers wait for lagging triggers.  [default: 300s]")
@_stop_grace_option
@_lease_option
def serve(
    paths: tuple[Path, ...],
    extras: tuple[Path, ...],
    nats: str | None,
    data: Path | None,
    nats_port: int,
    namespace: str,
    http: str | None,
    workers: int,
    replicas: int,
    partitions: int | None,
    routes: tuple[str, ...],
    **options: Any,
) -> None:
    """Deploy these workflows, load these activities, and run them until stopped.

    With no --nats it starts a server of its own, which keeps its files in --data. Nodes on one server share the work.
    """
    listen = parse_http_address(http or from_environment("http"))
    access, joins = take_access(options), is_child_node()
    settings = settings_of(partitions, replicas, dict(map(_route, routes)), workers, **options)
    sources = Sources.of((*extras, *paths), namespace)
    node = serving(sources, settings, nats, data, nats_port, replicas, access, joins=joins)
    run_until_stopped(_serve_as_child_node(node) if joins else _serve(node, sources, data, workers, listen), 0)


def _route(written: str) -> tuple[str, str]:
    pattern, _, queue = written.rpartition("=")
    if not pattern:
        raise Refused(f"--route takes GLOB=QUEUE, as in 'sql.*=database', not {written!r}")
    return pattern, queue


async def _serve(
    node: AbstractAsyncContextManager[Hosted],
    sources: Sources,
    data: Path | None,
    workers: int,
    listen: HttpAddress | None,
) -> None:
    async with node as hosted, child_nodes_of(hosted.node, workers - 1), AsyncExitStack() as stack:
        show_warnings(sources)
        if workers > (partitions := hosted.node.partitions):
            click.echo(f"warning: the store has {partitions} partitions, so further nodes only stand by", err=True)
        if hosted.node.is_paused:
            click.echo("warning: the store is paused; `callboard resume` lets its runs go on", err=True)
        if listen is not None:
            from callboard.web.server import serving_http

            site = await stack.enter_async_context(serving_http(hosted, data_folder(data), listen))
            click.echo(f"dashboard and API on {site.url}; {_how_to_sign_in(site.link, data)}")
        count = len(sources.publications)
        click.echo(f"ready on {hosted.url}, with {count} workflow{'' if count == 1 else 's'} deployed")
        raise await asyncio.shield(hosted.node.failed)


def _how_to_sign_in(link: str, data: Path | None) -> str:
    """The link is as good as the token, and what is not a terminal is likely a log that others can read."""
    if sys.stdout.isatty():
        return f"sign in with {link}"
    folder = "" if data is None else f" --data {shlex.quote(str(data))}"
    return f"for a link that signs you in, run `callboard token --link{folder}`"


async def _serve_as_child_node(node: AbstractAsyncContextManager[Hosted]) -> None:
    stop_with_parent()
    async with node as hosted:
        raise await asyncio.shield(hosted.node.failed)


@click.command()
@click.argument("paths", nargs=-1, type=Path, metavar="[FILE-or-DIR]...")
@click.option("--queue", "queues", multiple=True, required=True, metavar="NAME", help="Whose calls to make.")
@click.option("--concurrency", type=click.IntRange(min=1), default=_CONCURRENCY, show_default=True, help="At once.")
@server_options
@data_option
@_stop_grace_option
@_lease_option
def worker(
    paths: tuple[Path, ...],
    queues: tuple[str, ...],
    concurrency: int,
    nats: str | None,
    data: Path | None,
    **options: Any,
) -> None:
    """Run these activities for the nodes, until stopped.

    A call comes here if its activity names the queue, if `serve --route` does, or if the node has not loaded it.
    """
    from callboard.host.worker import working

    access, queues = take_access(options), tuple(map(checked_queue, queues))
    hosted = working(Sources.of(paths), queues, concurrency, settings_of(**options), nats, data, access)
    run_until_stopped(_work(hosted, queues), 0)


async def _work(hosted: AbstractAsyncContextManager[dict[str, str]], queues: tuple[str, ...]) -> None:
    async with hosted as queue_of:
        offered = [name for name, queue in queue_of.items() if queue in queues]
        for name in sorted(queue_of.keys() - offered):
            click.echo(f"warning: {name} belongs to the queue {queue_of[name]}, so it does not run here", err=True)
        click.echo(f"ready for {', '.join(queues)}, with {len(offered)} activit{'y' if len(offered) == 1 else 'ies'}")
        await asyncio.Event().wait()


@click.command()
@with_board()
async def nodes(board: Board) -> None:
    """List the nodes with their partitions, and the workers with their queues."""
    columns = ("id", "role", "state", "host", "pid", "partitions", "queues", "attempts", "started_at")
    show_rows(await board.nodes(), columns, "no node or worker is running")


@click.command()
@data_option
def url(data: Path | None) -> None:
    """Print the local server's address with its token, for other NATS clients."""
    from callboard.bus.nats.local_server import running_url

    click.echo(running_url(data_folder(data)) or find_server(None, data, {}).url)


@click.command()
@server_options
@data_option
@json_option
def doctor(nats: str | None, data: Path | None, **options: Any) -> None:
    """Check the server, and say what to change. Exit code 1 if something has to be."""
    from callboard.bus.nats.local_server import config_of
    from callboard.host.doctor import diagnose

    local_config = None if nats or from_environment("nats") else config_of(data_folder(data))
    findings = run_until_stopped(diagnose(find_server(nats, data, take_access(options)), local_config))
    show_rows(findings, ("check", "status", "detail", "advice"), "")
    if any(finding.status == "problem" for finding in findings):
        raise click.exceptions.Exit(1)


COMMANDS = {command.name: command for command in (serve, worker, nodes, url, doctor)}
