"""`callboard replay`: whether changed code still fits a stored run."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import click

from callboard.bus.nats.local_server import is_data_folder, local_server, running_url
from callboard.cli.options import data_option, server_options
from callboard.cli.process import run_until_stopped
from callboard.cli.progress import harmless
from callboard.cli.remote import take_access
from callboard.cli.values import print_json
from callboard.client.addressing import Access, address_of, data_folder, find_server, from_environment
from callboard.client.calls import checked_id
from callboard.client.replaying import misfit_of
from callboard.host.read_only import NO_STORE, existing_store
from callboard.sources.files import Sources
from callboard.spec.errors import Refused


@click.command()
@click.argument("run_id", metavar="ID")
@click.argument("file", type=Path, metavar="FILE.py")
@server_options
@data_option
def replay(run_id: str, file: Path, nats: str | None, data: Path | None, **options: Any) -> None:
    """Say whether this code fits the history of a stored run. Exit code 1 if it would park the run.

    It runs no activity and changes nothing.
    """
    misfit = run_until_stopped(_replay(checked_id(run_id), Sources.of([file]), nats, data, take_access(options)))
    reason = misfit and misfit.removeprefix(f"{run_id} is parked: ")
    print_json({"id": run_id, "fits": reason is None, "reason": reason})
    if reason is not None:
        click.echo(harmless(f"{run_id} would be parked: {reason}"), err=True)
        raise click.exceptions.Exit(1)


async def _replay(run_id: str, sources: Sources, url: str | None, data: Path | None, access: Access) -> str | None:
    folder = data_folder(data)
    async with AsyncExitStack() as stack:
        if not (url or from_environment("nats") or running_url(folder)) and is_data_folder(str(folder)):
            address = address_of((await stack.enter_async_context(local_server(folder))).url, access)
        else:
            address = find_server(url, data, access)
        if (store := await stack.enter_async_context(existing_store(address))) is None:
            raise Refused(NO_STORE)
        return await misfit_of(store, run_id, sources.workflows)


COMMANDS = {"replay": replay}
