"""The verbs about the node and its server."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import click

from callboard.actors.runtime.settings import Settings
from callboard.addressing import Access, data_folder, find_server, from_environment
from callboard.cli.display import show_rows
from callboard.cli.documents import show_warnings, with_option
from callboard.cli.fleet import namespace_option
from callboard.cli.options import Duration, data_option, json_option, server_options
from callboard.cli.process import run_until_stopped
from callboard.cli.remote import take_access
from callboard.hosting import serving, settings_of
from callboard.sources import Sources
from callboard.web.address import HttpAddress, parse_http_address

_NATS_PORT = 4222


@click.command()
@click.argument("paths", nargs=-1, type=Path, metavar="[FILE-or-DIR]...")
@with_option
@server_options
@data_option
@click.option("--nats-port", default=_NATS_PORT, show_default=True, help="Of the local server; 0 picks a free one.")
@namespace_option
@click.option("--replicas", default=1, show_default=True, help="Copies of each stream, on a cluster.")
@click.option("--partitions", type=int, help="Fixed when the store is made.  [default: 4]")
@click.option("--keep-finished", type=Duration(), help="How long ended runs and old history stay.  [default: 30d]")
@click.option("--dedupe", type=Duration(), help="How long an event id is remembered.  [default: 24h]")
@click.option("--timer-grace", type=Duration(), help="How long timers wait for lagging triggers.  [default: 300s]")
@click.option("--http", metavar="HOST:PORT", help="For the API and the dashboard, or off.  [default: 127.0.0.1:8470]")
def serve(
    paths: tuple[Path, ...],
    extras: tuple[Path, ...],
    nats: str | None,
    data: Path | None,
    nats_port: int,
    namespace: str,
    replicas: int,
    partitions: int | None,
    keep_finished: float | None,
    dedupe: float | None,
    timer_grace: float | None,
    http: str | None,
    **options: Any,
) -> None:
    """Deploy these workflows, load these activities, and run them until stopped.

    With no --nats it starts a server of its own, which keeps its files in --data.
    """
    listen = parse_http_address(http or from_environment("http"))
    settings = settings_of(partitions, keep_finished, dedupe, timer_grace)
    sources = Sources.of((*extras, *paths), namespace)
    run_until_stopped(_serve(sources, settings, nats, data, nats_port, replicas, take_access(options), listen), 0)


async def _serve(
    sources: Sources,
    settings: Settings,
    url: str | None,
    data: Path | None,
    port: int,
    replicas: int,
    access: Access,
    listen: HttpAddress | None,
) -> None:
    async with serving(sources, settings, url, data, port, replicas, access) as hosted, AsyncExitStack() as stack:
        show_warnings(sources)
        if listen is not None:
            from callboard.web.server import serving_http

            site = await stack.enter_async_context(serving_http(hosted, data_folder(data), listen))
            click.echo(f"dashboard and API on {site.url}; sign in with {site.link}")
        count = len(sources.publications)
        click.echo(f"ready on {hosted.url}, with {count} workflow{'' if count == 1 else 's'} deployed")
        raise await asyncio.shield(hosted.node.failed)


@click.command()
@data_option
def url(data: Path | None) -> None:
    """Print the local server's address with its token, for other NATS clients."""
    from callboard.bus.local_server import running_url

    click.echo(running_url(data_folder(data)) or find_server(None, data, {}).url)


@click.command()
@server_options
@data_option
@json_option
def doctor(nats: str | None, data: Path | None, **options: Any) -> None:
    """Check the server, and say what to change. Exit code 1 if something has to be."""
    from callboard.bus.local_server import config_of
    from callboard.doctor import diagnose

    local_config = None if nats or from_environment("nats") else config_of(data_folder(data))
    findings = run_until_stopped(diagnose(find_server(nats, data, take_access(options)), local_config))
    show_rows(findings, ("check", "status", "detail", "advice"), "")
    if any(finding.status == "problem" for finding in findings):
        raise click.exceptions.Exit(1)


COMMANDS = {command.name: command for command in (serve, url, doctor)}
