"""A board on an event loop in a thread of its own, to which any other thread can hand calls."""

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

from callboard.client.board import Board
from callboard.spec.errors import Refused, Unavailable
from callboard.spec.program.code import in_workflow_code, not_durable

_T = TypeVar("_T")


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


class _Call(Generic[_T]):
    """A plain lock wakes the caller much more cheaply than the two chained futures of `run_coroutine_threadsafe`."""

    task: asyncio.Task[_T]

    def __init__(self, make: Callable[[], Awaitable[_T]], under_way: set[asyncio.Task[Any]]) -> None:
        self._make = make
        self._under_way = under_way
        self.ended = threading.Lock()
        """Held until the task is done."""
        self.ended.acquire()

    def start(self) -> None:
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._end)
        self._under_way.add(self.task)

    def cancel(self) -> None:
        self.task.cancel()

    async def _run(self) -> _T:
        return await self._make()

    def _end(self, task: asyncio.Task[_T]) -> None:
        self._under_way.discard(task)
        self.ended.release()


class LoopThread:
    """Raises whatever keeps the board from opening."""

    def __init__(self, opening: AbstractAsyncContextManager[Board]) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        """Held to hand a call over, so that none comes after the order to close and waits for ever."""
        self._is_closed = False
        self._calls: set[asyncio.Task[Any]] = set()
        self._loop = _new_loop()
        opened: Future[Board] = Future()
        self._holding = self._loop.create_task(self._hold(opening, opened))
        # A daemon, so that a program which never closes its board can still exit.
        self._thread = threading.Thread(target=self._run, name="callboard-client", daemon=True)
        self._thread.start()
        try:
            self.board = opened.result()
        except BaseException:
            self.close()
            raise

    def wait(self, make: Callable[[], Awaitable[_T]]) -> _T:
        self._check_caller()
        call = _Call(make, self._calls)
        if not self._hand_over(call.start):
            raise Unavailable("the board is closed")
        try:
            call.ended.acquire()
        except BaseException:  # After Ctrl-C, nobody waits for it any more.
            self._hand_over(call.cancel)
            raise
        if call.task.cancelled():
            raise Unavailable("the board was closed during the call, which may have taken effect")
        return call.task.result()

    def _hand_over(self, callback: Callable[[], None]) -> bool:
        with self._lock:
            if not self._is_closed:
                self._loop.call_soon_threadsafe(callback)
            return not self._is_closed

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._holding.cancel)
        self._thread.join()

    def _check_caller(self) -> None:
        if os.getpid() != self._pid:
            raise Refused("this board was opened before the process forked; call connect_sync() in each process")
        if in_workflow_code():
            raise not_durable()
        if asyncio._get_running_loop() is not None:
            raise Refused(
                "a blocking call would stop this event loop, and any node on it; "
                "in async code, use `async with callboard.connect() as board`"
            )

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(asyncio.wait([self._holding]))

    async def _hold(self, opening: AbstractAsyncContextManager[Board], opened: Future[Board]) -> None:
        try:
            async with opening as board:
                opened.set_result(board)
                try:
                    await asyncio.Future()
                finally:
                    for call in self._calls:
                        call.cancel()
                    await asyncio.gather(*self._calls, return_exceptions=True)
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)
            if not self._holding.cancelling():
                await asyncio.Future()  # The loop must be there to take the order to close.
