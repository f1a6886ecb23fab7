"""Finds the run that brings down every node that steps it.

When owners keep changing with no checkpoint between them, the next isolates its runs for a while. It journals all mail
without applying it, and then takes one run at a time: it journals the run's id, loads it, steps it, and commits. A node
does that for one partition at a time, so if it dies, one mark is left unfinished. The next owner begins with that run.

A node can also be killed from outside at just that moment, so it takes two unfinished marks in a row to park a run.
"""

import asyncio
from collections.abc import Awaitable, Callable

from callboard.actors.runtime.driver.loader import Loader
from callboard.actors.runtime.driver.services import Services
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.partition.remote_attempts import member_of
from callboard.actors.runtime.storage.journal import Journal

Turn = Callable[[], Awaitable[None]]


class PoisonDetector:
    def __init__(self, partition: Partition, journal: Journal, loader: Loader, services: Services) -> None:
        self._partition = partition
        self._journal = journal
        self._loader = loader
        self._services = services
        self._lock = services.isolation_lock

    async def last(self) -> None:
        await asyncio.sleep(self._partition.isolation_sec)
        async with self._lock:
            self._partition.end_isolation()

    async def retry_suspect(self, turn: Turn) -> None:
        """A node that left a mark and is still there was only deposed, which says nothing against the run."""
        if (mark := self._partition.unfinished_mark()) is None:
            return
        (suspect, marked_by), services = mark, self._services
        if services.silence_sec(member_of(marked_by)) >= (services.settings.lease_sec or 0):
            await self._step(suspect, turn)
        else:
            await turn()

    async def step_one(self, turn: Turn) -> bool:
        """False if no run has anything waiting."""
        if (suspect := self._partition.next_suspect()) is not None:
            await self._step(suspect, turn)
        return suspect is not None

    async def _step(self, run_id: str, turn: Turn) -> None:
        async with self._lock:
            mark, load = self._partition.mark(run_id)
            await self._journal.append(mark)
            if load is not None:
                await self._loader.load(load)
            await turn()
