"""Replays a stored run against code that has not been deployed. It reads the store, and needs no node."""

from callboard.actors.behaviours.messages import Start
from callboard.actors.runtime.archive import Archive
from callboard.actors.runtime.journal import Journal
from callboard.actors.runtime.library import Functions, Library
from callboard.actors.runtime.mail import partition_of
from callboard.actors.runtime.registry import Registry
from callboard.actors.runtime.slot import Slot
from callboard.actors.runtime.store_format import read_store_format
from callboard.bus.store import Store
from callboard.spec.errors import NoSuchRun, Refused


async def misfit_of(store: Store, run_id: str, functions: Functions) -> str | None:
    """Why that code would park the run; None if it fits."""
    partition = partition_of(run_id, (await read_store_format(store)).partitions)
    journal, registry = await Journal.read(store, partition), Registry(store, partition)
    await registry.read(journal.fold.state)
    tail = journal.fold.tails.get(run_id)
    library, archive = Library(store, {}, functions), Archive(store, registry)
    await library.refresh()
    slot = await archive.load(run_id, tail, library)
    if not slot.exists:
        raise NoSuchRun(f"there is no run {run_id!r}")
    if slot.about is not None and slot.about.workflow not in functions:
        raise Refused(f"{run_id!r} is a run of {slot.about.workflow!r}, and the file has no @workflow of that name")
    if slot.outcome is None or slot.broken is not None:
        return slot.broken
    # A run that has ended is loaded without its code, but its history is as good a test as any.
    slot = Slot(run_id, library)
    async for _, entries in archive.entries(run_id, 0, tail.entries if tail else []):
        for entry in entries:
            if entry.serial > slot.serial and (slot.serial or isinstance(entry.message, Start)):
                slot.replay(entry)
    if not slot.serial:
        raise Refused(f"{run_id!r} has ended, and the beginning of its history is no longer kept")
    return slot.broken
