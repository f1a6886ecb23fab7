"""Replays all live runs of some Python workflows against given code. It needs no node, and changes nothing."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from itertools import pairwise

from msgspec import Struct

from callboard.actors.behaviours.messages import Retry, Start
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import FunctionName, Functions
from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.protocol.records import LogChunk, Parking
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.store_format import read_store_format
from callboard.actors.runtime.storage.stored_runs import StoredRuns
from callboard.bus.store.store import Store
from callboard.client.listing import Listing, RunFilter


class Verdict(Struct, frozen=True):
    id: str
    workflow: FunctionName
    fault: Parking | None
    """None if the code fits."""


class LiveRuns:
    def __init__(self, store: Store, listing: Listing, functions: Functions) -> None:
        self._store = store
        self._listing = listing
        self._catalog = Catalog(store, {}, functions)

    async def ids(self, *, with_faulty: bool = True) -> list[str]:
        """With some that turn out not to be wanted. The faulty are those parked for another cause than their code."""
        is_live: dict[str, bool] = {}
        lacking: set[str] = set()
        # The journals first: a run that leaves one meanwhile is then sure to be in the index.
        for partition in range((await read_store_format(self._store)).partitions):
            _, fold = await Journal.read(self._store, partition)
            is_live |= {run_id: not _has_ended(tail) for run_id, tail in fold.tails.items()}
            lacking.update(fold.state.lacking)
        for name in sorted({name for _, name in self._catalog.functions}):
            for row in (await self._listing.rows(RunFilter(workflow=name, is_live=True), fresh=False))[0]:
                if row.state == "parked" and not with_faulty and row.id not in lacking:
                    is_live[row.id] = False
                elif row.about is not None and (row.about.namespace, name) in self._catalog.functions:
                    is_live.setdefault(row.id, True)
        return [run_id for run_id in is_live if is_live[run_id]]

    async def verdicts(self, ids: Iterable[str], at_once: int) -> AsyncIterator[tuple[int, list[Verdict]]]:
        """A few at a time, with the number of ids that have been dealt with. Runs that have ended get none."""
        partitions, done = (await read_store_format(self._store)).partitions, 0
        by_partition: dict[int, list[str]] = {}
        for run_id in ids:
            by_partition.setdefault(partition_of(run_id, partitions), []).append(run_id)
        for own in by_partition.values():
            stored = StoredRuns(self._store, self._catalog)
            # The first run goes alone, since loading it reads the partition for all.
            for first, end in pairwise([0, *range(1, len(own), at_once), len(own)]):
                verdicts = await asyncio.gather(*(self._verdict(stored, run_id) for run_id in own[first:end]))
                done += end - first
                yield done, [verdict for verdict in verdicts if verdict is not None]

    async def _verdict(self, stored: StoredRuns, run_id: str) -> Verdict | None:
        slot = await stored.load(run_id)
        try:
            about = slot.about
            if about is None or not slot.exists or slot.outcome is not None or about.ended_at_us is not None:
                return None
            workflow = about.namespace, about.workflow or ""
            return Verdict(run_id, workflow, slot.misfit()) if workflow in self._catalog.functions else None
        finally:
            slot.discard()


def _has_ended(tail: LogChunk) -> bool:
    """Until it is filed, only its history says so: code that does not fit would never replay it to its end."""
    for entry in reversed(tail.entries):
        if entry.marks or type(entry.message) in (Start, Retry):
            return bool(entry.marks) and entry.marks[-1][0] == "ended"
    return False
