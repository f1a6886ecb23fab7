"""Replays a stored run: against code that has not been deployed, or to see variables that it no longer keeps."""

import asyncio
from datetime import datetime
from typing import Any

from callboard.actors.behaviours.messages import Start
from callboard.actors.behaviours.world import Observer
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Functions
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.storage.stored_runs import StoredRuns
from callboard.bus.store.store import Store
from callboard.client.handle import Run
from callboard.spec.errors import NoSuchRun, Refused
from callboard.spec.values.encoded_lists import unfolded
from callboard.spec.values.moments import as_datetime


async def misfit_of(store: Store, run_id: str, functions: Functions) -> str | None:
    """Why that code would park the run; None if it fits."""
    catalog = Catalog(store, {})
    await catalog.refresh()
    # The run's id says which namespace is meant.
    namespaces = {publication.namespace for publication in catalog.ever_published}
    by_name = {name: function for (_, name), function in functions.items()}
    catalog.functions = {(namespace, name): by_name[name] for namespace in namespaces for name in by_name} | functions
    slot, log = await StoredRuns(store, catalog).load_with_log(run_id)
    if not slot.exists:
        raise NoSuchRun(f"there is no run {run_id!r}")
    if slot.about is not None and slot.about.workflow not in by_name:
        raise Refused(f"{run_id!r} is a run of {slot.about.workflow!r}, and the file has no @workflow of that name")
    if slot.outcome is None:
        return _misfit_in(slot)
    # A run that has ended is loaded without its code, but its history is as good a test as any.
    slot = Slot(run_id, catalog)
    async for entry in log.entries():
        if entry.serial > slot.serial and (slot.serial or isinstance(entry.message, Start)):
            slot.replay(entry)
    if not slot.serial:
        raise Refused(f"{run_id!r} has ended, and the beginning of its history is no longer kept")
    return _misfit_in(slot)


def _misfit_in(slot: Slot) -> str | None:
    return None if (misfit := slot.misfit()) is None else misfit.reason


class _ContextWatcher(Observer):
    def __init__(self) -> None:
        self.context: dict[str, Any] = {}

    def context_made(self, context: dict[str, Any]) -> None:
        self.context = context


async def final_context(catalog: Catalog, run: Run, started_at: datetime) -> dict[str, Any]:
    """Of the steps run that started then, and has ended. Empty if its history does not lead to that end."""
    slot, watcher = Slot(run.id, catalog), _ContextWatcher()
    try:
        async for entry in (await run.log()).entries():
            is_its_start = isinstance(entry.message, Start) and as_datetime(entry.time_us) == started_at
            if entry.serial > slot.serial and (slot.serial or is_its_start):
                slot.replay(entry, watcher)
                await asyncio.sleep(0)  # The node's own runs may share this loop.
        has_ended = slot.outcome is not None
        return {name: unfolded(value) for name, value in watcher.context.items()} if has_ended else {}
    finally:
        slot.discard()
