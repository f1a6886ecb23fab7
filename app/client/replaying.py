"""Replays a stored run: against code that has not been deployed, or to see variables that it no longer keeps."""

import asyncio
from datetime import datetime
from typing import Any

from callboard.actors.behaviours.messages import Start
from callboard.actors.behaviours.world import Observer
from callboard.actors.runtime.catalog.catalog import Catalog, Functions
from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.protocol.records import Entry
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.run_store import RunStore
from callboard.actors.runtime.storage.store_format import read_store_format
from callboard.bus.store.store import Store
from callboard.client.handle import Run
from callboard.spec.errors import NoSuchRun, Refused
from callboard.spec.values.encoded_lists import unfolded
from callboard.spec.values.moments import as_datetime


async def read_run(store: Store, catalog: Catalog, run_id: str) -> tuple[Slot, RunStore, list[Entry]]:
    """As a new owner would load it, with where its history lies. It reads the store, and needs no node."""
    partition = partition_of(run_id, (await read_store_format(store)).partitions)
    fold, pack_store = (await Journal.read(store, partition)).fold, PackStore(store, partition)
    await pack_store.read(fold.state)
    await catalog.refresh()
    tail, run_store = fold.tails.get(run_id), RunStore(store, pack_store)
    return await run_store.load(run_id, tail, catalog), run_store, tail.entries if tail else []


async def misfit_of(store: Store, run_id: str, functions: Functions) -> str | None:
    """Why that code would park the run; None if it fits."""
    catalog = Catalog(store, {})
    await catalog.refresh()
    # The run's id says which namespace is meant.
    namespaces = {publication.namespace for publication in catalog.ever_published}
    by_name = {name: function for (_, name), function in functions.items()}
    catalog.functions = {(namespace, name): by_name[name] for namespace in namespaces for name in by_name} | functions
    slot, run_store, tail = await read_run(store, catalog, run_id)
    if not slot.exists:
        raise NoSuchRun(f"there is no run {run_id!r}")
    if slot.about is not None and slot.about.workflow not in by_name:
        raise Refused(f"{run_id!r} is a run of {slot.about.workflow!r}, and the file has no @workflow of that name")
    if slot.outcome is None:
        return _misfit_in(slot)
    # A run that has ended is loaded without its code, but its history is as good a test as any.
    slot = Slot(run_id, catalog)
    async for _, entries in run_store.entries(run_id, 0, tail):
        for entry in entries:
            if entry.serial > slot.serial and (slot.serial or isinstance(entry.message, Start)):
                slot.replay(entry)
    if not slot.serial:
        raise Refused(f"{run_id!r} has ended, and the beginning of its history is no longer kept")
    return _misfit_in(slot)


def _misfit_in(slot: Slot) -> str | None:
    return None if slot.fault is None else slot.fault.reason


class _ContextWatcher(Observer):
    def __init__(self) -> None:
        self.context: dict[str, Any] = {}

    def context_made(self, context: dict[str, Any]) -> None:
        self.context = context


async def final_context(store: Store, catalog: Catalog, run: Run, started_at: datetime) -> dict[str, Any]:
    """Of the steps run that started then, and has ended. Empty if its history does not lead to that end."""
    tail = await run.journal_tail(0)
    slot, watcher = Slot(run.id, catalog), _ContextWatcher()
    try:
        async for _, entries in RunStore(store).entries(run.id, 0, tail):
            for entry in entries:
                is_its_start = isinstance(entry.message, Start) and as_datetime(entry.time_us) == started_at
                if entry.serial > slot.serial and (slot.serial or is_its_start):
                    slot.replay(entry, watcher)
                    await asyncio.sleep(0)  # The node's own runs may share this loop.
        has_ended = slot.outcome is not None
        return {name: unfolded(value) for name, value in watcher.context.items()} if has_ended else {}
    finally:
        slot.discard()
