"""Finds the run that brings down every node that steps it.

When owners keep changing with no checkpoint between them, the next isolates its runs for a while. It journals all mail
without applying it, and then takes one run at a time: it journals the run's id, loads it, steps it, and commits. A node
does that for one partition at a time, so if it dies, one mark is left unfinished. The next owner begins with that run.

A node can also be killed from outside at just that moment, so it takes two unfinished marks in a row to park a run.

An activity can bring nodes down as well. `partition/suspects.py` decides which attempts to try out, and this module
times their trials, one at a time on a node.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from callboard.actors.runtime.driver.loader import Loader
from callboard.actors.runtime.driver.services import Services
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.partition.remote_attempts import member_of
from callboard.actors.runtime.partition.suspects import Trial
from callboard.actors.runtime.storage.journal import Journal

Turn = Callable[[], Awaitable[None]]

_log = logging.getLogger("callboard")


class PoisonDetector:
    def __init__(
        self,
        partition: Partition,
        journal: Journal,
        loader: Loader,
        services: Services,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        wake: Callable[[], None],
    ) -> None:
        self._partition = partition
        self._journal = journal
        self._loader = loader
        self._services = services
        self._lock = services.isolation_lock
        self._spawn = spawn
        self._wake = wake
        self._trial: asyncio.Task[None] | None = None
        self._trial_has_begun = asyncio.Event()
        self._trial_is_over = asyncio.Event()

    def tend(self) -> None:
        """Call between turns, when no record is on its way."""
        partition = self._partition
        if self._trial is not None and not self._trial.done():
            if not partition.has_trial_to_begin:
                self._trial_has_begun.set()
            if not partition.is_trying_attempts:
                self._trial_is_over.set()
        elif partition.has_suspect_attempts and not (partition.isolation_sec and partition.next_suspect()):
            self._trial = self._spawn(self._try_attempts())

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

    async def _try_attempts(self) -> None:
        """Suspect steps go first, or a crash of theirs would be laid on the attempts."""
        async with self._services.trial_lock:
            async with self._lock:
                trial = self._partition.begin_trial()
            if trial is None:
                return
            _announce(trial)
            self._trial_has_begun.clear()
            self._trial_is_over.clear()
            self._wake()
            await self._trial_has_begun.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(trial.seconds):
                    await self._trial_is_over.wait()
            self._partition.end_trial()
            self._wake()
            await self._trial_is_over.wait()  # Until that is stored, the next trial's crash would count against it.


def _announce(trial: Trial) -> None:
    first, others = trial.orders[0], len(trial.orders) - 1
    _log.warning(
        "the activity %s was in flight when %d nodes died; trying it %s for up to %.3g s, to see if it is the cause",
        first.activity_type,
        trial.crashes,
        f"with {others} other suspects" if others else "apart from other suspects",
        trial.seconds,
        extra={"run_id": first.address.run},
    )
