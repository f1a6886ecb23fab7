"""A node in memory that is driven from one quiet moment to the next, and that knows when waiting is useless."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any

from msgspec import structs

from callboard.actors.runtime.protocol.clock import SkippingClock
from callboard.bus.memory import MemoryBroker
from callboard.client.results import LIVE_STATES, Outcome, Pending, RunStatus
from callboard.host.hosting import IN_MEMORY, Hosted, hosting
from callboard.sources.files import Sources
from callboard.spec.errors import CallboardError

# Nothing is forgotten, so that a test may ask for a result however far it has moved the clock.
_SETTINGS = structs.replace(IN_MEMORY, partitions=1, keep_finished_sec=1e10)
_WORK_CHECK_SEC = 0.001
_RUNS_DESCRIBED = 5


class Unfinished(CallboardError, AssertionError):
    """What a test waited for has not come. The message says what the runs wait for."""

    is_stuck = False
    """No timer is left, so only an event could have moved a run."""
    lacks_code = False
    """A run is parked for an activity or a Python workflow that is not loaded."""


class SteppedNode:
    hosted: Hosted

    def __init__(self, sources: Sources, timeout_sec: float | None) -> None:
        self.clock = SkippingClock()
        self.timeout_sec = timeout_sec
        self._sources = sources
        self._broker = MemoryBroker(clock_us=self.clock.now_us)
        self._exits = AsyncExitStack()

    async def start(self) -> None:
        node = hosting(self._sources, self.clock, _SETTINGS, broker=self._broker)
        self.hosted = await self._exits.enter_async_context(node)

    async def halt(self) -> None:
        """As in a crash, nothing is saved but what the store already has."""
        await self._exits.aclose()

    async def advance(self, span_us: int) -> None:
        async with self._in_time(None):
            until_us = self.clock.now_us() + span_us
            await self._settle()
            if until_us > self.clock.now_us():
                await self._reach(until_us)

    async def ending_of(self, run_id: str, *, may_skip_time: bool) -> Outcome:
        """The run's output or failure. Raises Unfinished if it has neither."""
        ended = self.hosted.board.run(run_id).watch()
        if may_skip_time:
            outcome = await self.answer_to(ended, run_id, "the run can never end")
        else:
            await self.advance(0)
            if not ended.is_done:
                ended.give_up()
                hint = "result() moves the clock on until it has"
                raise await self._unfinished(f"the run has not ended yet; {hint}", run_id)
            outcome = await ended
        if (
            outcome.failure
            and not outcome.is_refusal
            and (await self.hosted.board.run(run_id).status()).state == "parked"
        ):
            raise await self._unfinished("the run cannot go on", run_id)
        return outcome

    async def answer_to(self, call: Pending, run_id: str, if_never: str) -> Outcome:
        """Jumps from alarm to alarm until the answer is there."""
        try:
            async with self._in_time(run_id):
                await self._settle()
                while not call.is_done and (next_us := self.clock.next_alarm_us) is not None:
                    await self._reach(next_us)
            if not call.is_done:
                raise await self._unfinished(
                    f"{if_never}, as no timer is left and no event is coming", run_id, is_stuck=True
                )
            return await call
        finally:
            call.give_up()

    async def _settle(self) -> None:
        node, clock = self.hosted.node, self.clock
        while not node.is_quiet or ((next_us := clock.next_alarm_us) is not None and next_us <= clock.now_us()):
            if node.failed.done():
                raise node.failed.result()
            await asyncio.sleep(_WORK_CHECK_SEC if node.is_working else 0)

    async def _reach(self, time_us: int) -> None:
        reached: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        alarm = self.clock.alarm(time_us, lambda: reached.set_result(None))
        self.clock.hurry(reached)
        try:
            await asyncio.wait([reached, self.hosted.node.failed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            alarm.cancel()
            reached.cancel()
        await self._settle()

    @asynccontextmanager
    async def _in_time(self, run_id: str | None) -> AsyncIterator[None]:
        """A timer that repeats for ever cannot be told from a long wait, so only real time can end it."""
        began_us = self.clock.now_us()
        try:
            async with asyncio.timeout(self.timeout_sec):
                yield
        except TimeoutError:
            passed = timedelta(seconds=(self.clock.now_us() - began_us) // 1_000_000)
            headline = f"gave up after {self.timeout_sec:g} s of real time, in which the clock moved on by {passed}"
            raise await self._unfinished(headline, run_id) from None

    async def _unfinished(self, headline: str, run_id: str | None, *, is_stuck: bool = False) -> Unfinished:
        """The other runs are described too, since the cause often lies with a child."""
        board = self.hosted.board
        live = [run for state in reversed(LIVE_STATES) for run in await board.list(state=state)]
        run_ids = sorted((run.id for run in live), key=lambda other: other != run_id)
        statuses = [await board.run(other).status() for other in run_ids[:_RUNS_DESCRIBED]]
        lines = [line for status in statuses for line in _describe(status)]
        if len(run_ids) > _RUNS_DESCRIBED:
            lines.append(f"and {len(run_ids) - _RUNS_DESCRIBED} more runs")
        unfinished = Unfinished("\n  ".join([headline, *lines]))
        unfinished.is_stuck = is_stuck
        unfinished.lacks_code = any(status.parked_for == "missing_code" for status in statuses)
        return unfinished


def _describe(status: RunStatus) -> list[str]:
    name = status.workflow or status.id
    if status.state == "parked":
        return [f"{name} is parked: {status.reason}"]
    waits = [f"{wait.position}: {name} waits in {wait.task} for {wait.waits_for}" for wait in status.waiting]
    return (waits if status.state == "running" else []) or [f"{name} is {status.state}"]
