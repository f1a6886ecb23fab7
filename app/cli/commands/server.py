"""The verbs about the node and its server."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, cast

import click

from callboard.cli.commands.documents import show_warnings, with_option
from callboard.cli.display import how_to_sign_in, show_rows, wants_json
from callboard.cli.options import Duration, data_option, json_option, namespace_option, server_options
from callboard.cli.process import run_until_stopped
from callboard.cli.progress import harmless
from callboard.cli.remote import take_access, with_board
from callboard.client.addressing import data_folder, find_server, from_environment
from callboard.client.board import Board
from callboard.host.child_nodes import ChildCommand, is_child_node, stop_with_parent
from callboard.host.node_settings import OPTIONS, NodeOptions, checked_queue, flag_of, settings_of
from callboard.serving import Served, serving
from callboard.sources.files import Sources
from callboard.spec.errors import Refused

_NATS_PORT = 4222
_CONCURRENCY = 100

_TYPES = {"text": click.STRING, "integer": click.INT, "duration": Duration(), "pairs": click.STRING}


def _node_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for name in reversed(names):
            option = OPTIONS[name]
            form: dict[str, Any] = {"is_flag": True} if option.kind == "flag" else {"type": _TYPES[option.kind]}
            if option.kind == "pairs":
                form |= {"multiple": True, "callback": _pairs}
            command = click.option(flag_of(name), name, metavar=option.metavar, help=option.help, **form)(command)
        return command

    return decorate


def _pairs(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for written in given:
        if not written.rpartition("=")[0]:
            raise Refused(f"{option.opts[0]} takes {option.metavar}, not {written!r}")
    return {key: value for key, _, value in (written.rpartition("=") for written in given)}


@click.command()
@click.argument("paths", nargs=-1, type=Path, metavar="[FILE-DIR-or-MODULE]...")
@with_option
@server_options
@data_option
@namespace_option
@_node_options(*OPTIONS)
def serve(
    paths: tuple[Path, ...], extras: tuple[Path, ...], nats: str | None, data: Path | None, namespace: str, **given: Any
) -> None:
    """Deploy these workflows, load these activities, and run them until stopped.

    With no --nats it starts a server of its own, which keeps its files in --data. Nodes on one server share the work.
    """
    access, is_child, options = take_access(given), is_child_node(), cast("NodeOptions", given)
    if options["nats_port"] is None:
        options["nats_port"] = _NATS_PORT
    sources = Sources.of((*extras, *paths), namespace)
    node = serving(sources, nats, data, options, access, ChildCommand(sys.argv[1:]), is_child=is_child)
    run_until_stopped(_serve_as_child_node(node) if is_child else _serve(node, sources, data), 0)


async def _serve(node: AbstractAsyncContextManager[Served], sources: Sources, data: Path | None) -> None:
    async with node as served:
        show_warnings(sources)
        for warning in served.warnings:
            click.echo(f"warning: {warning}", err=True)
        for line in sources.report:
            click.echo(harmless(line), err=True)
        if (site := served.site) is not None:
            click.echo(f"dashboard and API on {site.url}; {how_to_sign_in(site.link, data)}")
        catalog = served.hosted.node.catalog
        count = sum(catalog.newest(draft.ref) is not None for draft in sources.publications.values())
        click.echo(f"ready on {served.hosted.url}, with {count} workflow{'' if count == 1 else 's'} deployed")
        raise await asyncio.shield(served.hosted.node.failed)


async def _serve_as_child_node(node: AbstractAsyncContextManager[Served]) -> None:
    stop_with_parent()
    async with node as served:
        raise await asyncio.shield(served.hosted.node.failed)


@click.command()
@click.argument("paths", nargs=-1, type=Path, metavar="[FILE-DIR-or-MODULE]...")
@click.option("--queue", "queues", multiple=True, required=True, metavar="NAME", help="Whose calls to make.")
@click.option("--concurrency", type=click.IntRange(min=1), default=_CONCURRENCY, show_default=True, help="At once.")
@server_options
@data_option
@_node_options("stop_grace", "lease")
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
    show_rows(members := await board.nodes(), columns, "no node or worker is running")
    for member in () if wants_json() else members:
        for warning in member.warnings:
            click.echo(harmless(f"{member.id}: {warning}"), err=True)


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
