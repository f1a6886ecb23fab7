"""An event loop with simulated time, on which several processes run, freeze and die.

A process is a value of a context variable, which all of its tasks and callbacks inherit.
"""

import asyncio
import contextvars
import heapq
import os
import time
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

from callboard.actors.runtime.cluster import membership
from callboard.actors.runtime.run import watchdog

EPOCH_SEC = 1_900_000_000
_CALLBACK_SEC = 5e-6

_current = contextvars.ContextVar("process", default=None)
current_process = _current.get


class Process:
    def __init__(self, name):
        self.name = name
        self.context = contextvars.Context()
        self.context.run(_current.set, self)
        self.is_running = True
        self.fuse = None
        """How many more callbacks it runs, and what then happens to it."""
        self.deferred = []

    def spawn(self, work):
        return asyncio.get_running_loop().create_task(work, context=self.context.copy())

    def freeze(self):
        """For good, this is a crash: nothing of it runs again, not even a `finally`."""
        self.is_running = False

    def thaw(self):
        self.is_running = True
        asyncio.get_running_loop()._ready.extend(self.deferred)
        self.deferred.clear()


class Stalled(Exception):
    pass


class SimulatedLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.callbacks = 0
        self._kept = []

    def create_task(self, *arguments, **options):
        """Kept, or the collector would run the `finally` blocks of a crashed process, and at no fixed time."""
        self._kept.append(super().create_task(*arguments, **options))
        return self._kept[-1]

    def unfinished_tasks(self):
        """`asyncio.all_tasks` would also look at those of every earlier seed."""
        return [task for task in self._kept if not task.done() and task is not asyncio.current_task()]

    def time(self):
        return self.now

    def _write_to_self(self):
        pass

    def _run_once(self):
        ready, timers = self._ready, self._scheduled
        if not ready:
            if not timers:
                raise Stalled("nothing is left to happen")
            self.now = max(self.now, timers[0].when())
        while timers and timers[0].when() <= self.now:
            ready.append(heapq.heappop(timers))
        for _ in range(len(ready)):
            handle = ready.popleft()
            if handle.cancelled():
                continue
            process = handle._context.get(_current)
            if process is not None and process.fuse is not None:
                left, blow = process.fuse
                process.fuse = (left - 1, blow) if left else None
                if not left:
                    blow()
            if process is None or process.is_running:
                self.now += _CALLBACK_SEC
                self.callbacks += 1
                handle._run()
            else:
                process.deferred.append(handle)


@contextmanager
def simulated(dice):
    """Gives the loop, while the clocks and random bytes that the engine reads are the simulation's."""
    loop = SimulatedLoop()
    stand_ins = (
        (time, "monotonic", loop.time),
        (time, "clock_gettime", lambda _: loop.now),
        (time, "time", lambda: EPOCH_SEC + loop.now),
        (time, "time_ns", lambda: EPOCH_SEC * 10**9 + round(loop.now * 1e9)),
        (os, "urandom", dice.randbytes),
        (membership, "_host", lambda: _current.get().name),
        (watchdog.Watchdog, "watching", lambda _: nullcontext()),  # It measures the real processor.
    )
    with ExitStack() as stack:
        for owner, name, stand_in in stand_ins:
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        try:
            yield loop
        finally:
            loop.close()
