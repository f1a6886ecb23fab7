"""Replays one stored run, live or ended, against code that need not be deployed."""

from callboard.actors.behaviours.messages import Start
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Functions
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.storage.stored_runs import StoredRuns
from callboard.bus.store.store import Store
from callboard.spec.errors import NoSuchRun, Refused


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
