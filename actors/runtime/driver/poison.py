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
from callboard.actors.runtime.partition.stepper import POISON
from callboard.actors.runtime.protocol.records import JournalRecord
from callboard.actors.runtime.storage.journal import Journal

_TAKEOVERS = 2
_MARKS = 2
_LONGEST_SPELL = 8

Turn = Callable[[], Awaitable[None]]


class PoisonDetector:
    def __init__(self, partition: Partition, journal: Journal, loader: Loader, services: Services) -> None:
        self._partition = partition
        self._journal = journal
        self._loader = loader
        self._services = services
        self._lock, spell_sec = services.isolation_lock, services.settings.pace.isolation_sec
        excess = partition.fold.state.takeovers - _TAKEOVERS
        # Longer each time, since the last spell may have ended before it got to the culprit.
        self._spell_sec = spell_sec * min(1 + excess, _LONGEST_SPELL)
        partition.is_isolating = excess >= 0 and spell_sec > 0

    async def last(self) -> None:
        await asyncio.sleep(self._spell_sec)
        async with self._lock:
            self._partition.is_isolating = False
            self._partition.release_all()

    async def retry_suspect(self, turn: Turn) -> None:
        """A node that left a mark and is still there was only deposed, which says nothing against the run."""
        state, services = self._partition.fold.state, self._services
        if state.suspect is None:
            return
        if services.silence_sec(member_of(state.marked_by)) >= (services.settings.lease_sec or 0):
            await self._step(state.suspect, turn)
        else:
            await turn()

    async def step_one(self, turn: Turn) -> bool:
        """False if no run has anything waiting."""
        suspect = None if self._partition.is_paused else self._partition.next_suspect()
        if suspect is not None:
            await self._step(suspect, turn)
        return suspect is not None

    async def _step(self, run_id: str, turn: Turn) -> None:
        partition, state = self._partition, self._partition.fold.state
        async with self._lock:
            mark = JournalRecord(state.position + 1, state.owner, state.mail_cursor, suspect=run_id)
            partition.fold.apply(mark)
            await self._journal.append(mark)
            # If sparing it the step has not helped, it is its replay that kills.
            await self._loader.load(run_id, broken_by=POISON if state.marks > _MARKS + 1 else None)
            partition.suspect = run_id
            partition.dispatcher.stepper.condemned = run_id if state.marks > _MARKS else None
            try:
                await turn()
            finally:
                partition.suspect = partition.dispatcher.stepper.condemned = None
