"""Loads the runs that a partition wants, off its loop and a bounded number at a time."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.partition.ready import Load
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.storage.run_reader import RunReader

_LOADS_AT_ONCE = 32
_PATIENCE_SEC = 0.02
"""How long a turn waits for the runs that its mail needs. After that their mail is journaled, to wait for them."""


class Loader:
    def __init__(
        self,
        partition: Partition,
        reader: RunReader,
        clock: Clock,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        wake: Callable[[], None],
    ) -> None:
        self.workers = 0
        self._partition = partition
        self._reader = reader
        self._clock = clock
        self._spawn = spawn
        self._wake = wake
        self._done: asyncio.Future[None] | None = None

    def start(self) -> None:
        if wanted := self._partition.loads_wanted:
            for _ in range(min(wanted, _LOADS_AT_ONCE - self.workers)):
                self.workers += 1
                self._spawn(self._work())

    async def load(self, load: Load) -> None:
        slot = await self._reader.load(load.run_id, load.tail, load.broken_by)
        self._partition.run_loaded(slot, self._clock.now_us())
        self._wake()

    async def wait_a_little(self) -> None:
        loop = asyncio.get_running_loop()
        self._done = loop.create_future()
        patience = loop.call_later(_PATIENCE_SEC, self._stop_waiting)
        await self._done
        patience.cancel()

    def _stop_waiting(self) -> None:
        if self._done is not None and not self._done.done():
            self._done.set_result(None)

    async def _work(self) -> None:
        try:
            while (load := self._partition.next_load()) is not None:
                await self.load(load)
        finally:
            self.workers -= 1
            if not self.workers:
                self._stop_waiting()
