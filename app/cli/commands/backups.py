"""`backup`, `restore`, and `resume` for a store that was restored paused."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from callboard.bus.store.store import Store
from callboard.cli.display import show_fields
from callboard.cli.options import data_option, json_option, server_options
from callboard.cli.process import run_until_stopped
from callboard.cli.remote import take_access
from callboard.cli.stores import server_for
from callboard.client.addressing import Access
from callboard.host.read_only import existing_store
from callboard.spec.errors import Refused

if TYPE_CHECKING:  # The verbs import it when they run, since `--help` loads this file too.
    from callboard.host.backups import Copied


@asynccontextmanager
async def _store(url: str | None, data: Path | None, access: Access, verb: str) -> AsyncIterator[Store]:
    async with server_for(url, data, access) as address, existing_store(address) as store:
        if store is None:
            raise Refused(f"there is no store to {verb} here; check --nats, --data and --prefix")
        yield store


def _show(file: Path, copied: "Copied", **more: Any) -> None:
    fields = {"file": str(file), "taken_at": copied.taken_at, "partitions": copied.partitions, "runs": copied.runs}
    show_fields(fields | more)


@click.command()
@click.argument("file", type=Path)
@server_options
@data_option
@json_option
def backup(file: Path, nats: str | None, data: Path | None, **options: Any) -> None:
    """Write a consistent copy of the store to FILE, while it runs."""
    from callboard.host.backups import back_up

    copied = run_until_stopped(back_up(file, _store(nats, data, take_access(options), "back up")))
    _show(file, copied, bytes=file.stat().st_size)


@click.command()
@click.argument("file", type=Path)
@click.option("--partitions", type=int, help="Of the new store.  [default: as many as the old one had]")
@click.option("--paused", is_flag=True, help="Runs can be looked at and terminated, and nothing else, until `resume`.")
@click.option("--replicas", default=1, show_default=True, help="Copies of each stream, on a cluster.")
@server_options
@data_option
@json_option
def restore(
    file: Path, partitions: int | None, paused: bool, replicas: int, nats: str | None, data: Path | None, **options: Any
) -> None:
    """Fill an empty store from a backup. Start its nodes afterwards."""
    from callboard.host.backups import restore_from

    server = server_for(nats, data, take_access(options), replicas)
    copied = run_until_stopped(restore_from(file, server, replicas, partitions, paused))
    if copied.needs_key:
        click.echo("The backup holds secrets, but not their key: give the nodes the old store's.", err=True)
    _show(file, copied, paused=paused)


def resume_store(nats: str | None, data: Path | None, options: dict[str, Any]) -> None:
    """What `resume` does without an id."""
    from callboard.host.backups import unpause

    async def was_paused() -> bool:
        async with _store(nats, data, take_access(options), "resume") as store:
            return await unpause(store)

    show_fields({"was_paused": run_until_stopped(was_paused())})


COMMANDS = {command.name: command for command in (backup, restore)}
