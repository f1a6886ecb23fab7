"""Load by every way in, with a record of what was acknowledged, and the check that nothing else happened."""

import asyncio
import itertools
import json
import math
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

import nats
import nats.errors
from aiohttp import web

import callboard

CHECKERS = [f"checker-{number}" for number in range(16)]
_JOBS_AT_ONCE = 12
_CALL_SEC = 0.05
"""Long enough that most faults cut some call off."""
_NAP_SEC = 0.1


class HoldUp(NamedTuple):
    seconds: float
    work: str
    elections_sec: float = 0
    """How long NATS itself took to replace the leaders."""


async def _ignore(_error):
    """nats-py would log each failed try to reconnect."""


class Load:
    def __init__(self, url, burst):
        self.acknowledged = {checker: Counter() for checker in CHECKERS}
        self.jobs = {}
        self.calls = Counter()
        self.is_stopping = False
        self.naps = 0
        self.clocks_right_since = 0.0
        self.longest_hold_up = HoldUp(0.0, "")
        """The longest wait of any sender for its burst, or for a run with a timer and a call to a worker."""
        self._last_begun = {}
        self._url = url
        self._burst = burst
        self._exits = AsyncExitStack()

    @property
    def messages(self):
        return sum(senders.total() for senders in self.acknowledged.values()) + len(self.jobs)

    @property
    def cut_off(self):
        """How many unsafe calls were reported as failed."""
        return sum((not posted) + (not asked) for posted, asked, _ in self.jobs.values())

    async def __aenter__(self):
        self.board = await self._exits.enter_async_context(callboard.connect(self._url))
        self.nats = await nats.connect(
            self._url.split(","), reconnect_time_wait=0.1, max_reconnect_attempts=-1, error_cb=_ignore, ping_interval=2
        )
        self._exits.push_async_callback(lambda: asyncio.gather(self.nats.close(), return_exceptions=True))
        await self.nats.subscribe("till", cb=self._take_request)
        runner = web.ServerRunner(web.Server(self._take_post))
        await runner.setup()
        self._exits.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self._till = f"http://127.0.0.1:{runner.addresses[0][1]}/"
        await asyncio.gather(*(self.board.start("checker", id=checker) for checker in CHECKERS))
        numbers = itertools.count()
        work = [*map(self._send, CHECKERS), self._emit(), self._publish(), self._keep_napping()]
        self._work = asyncio.gather(*work, *(self._run_jobs(numbers) for _ in range(_JOBS_AT_ONCE)))
        await asyncio.sleep(0)  # So that all have begun.
        return self

    async def __aexit__(self, *_):
        self._work.cancel()
        await asyncio.gather(self._work, return_exceptions=True)
        await self._exits.aclose()

    async def until_all_answer(self):
        assert not self._work.done(), self._work.exception()
        return await asyncio.gather(*(self.board.run(checker).request("tell") for checker in CHECKERS))

    async def until_all_go_on(self):
        """Until each sender has got through work that it began after now."""
        now = time.monotonic()
        while min(self._last_begun.values()) < now:
            assert not self._work.done(), self._work.exception()
            await asyncio.sleep(0.02)

    async def nap(self):
        began = time.monotonic()
        await self.board.execute("nap", {"seconds": _NAP_SEC})
        self.naps += 1
        assert time.monotonic() - began >= _NAP_SEC or began < self.clocks_right_since, "a timer fired early"

    async def finish(self):
        self.is_stopping = True
        await self._work

    async def check(self):
        """Every run finishes unaided, and each message and call has counted once, in its order."""
        await self.finish()
        expected = [dict(self.acknowledged[checker]) for checker in CHECKERS]
        while True:
            told = await self.board_says()
            if [state["next"] for state in told] == expected and sum(state["jobs"] for state in told) >= len(self.jobs):
                break
            await asyncio.sleep(0.2)
        assert sum(state["jobs"] for state in told) == len(self.jobs)
        assert max(self.calls.values()) == 1, self.calls.most_common(3)
        for name, (posted, asked, doubled) in self.jobs.items():
            assert (self.calls[f"{name}/post"] >= posted, self.calls[f"{name}/ask"] >= asked) == (True, True)
            assert doubled == name * 2
        assert Counter(run.state for run in await self.board.list()) == {
            "running": len(CHECKERS),
            "completed": len(self.jobs) + self.naps,
        }
        assert [letter async for letter in self.board.dead_letters] == []

    async def board_says(self):
        told = await asyncio.gather(*(self.board.run(checker).request("tell") for checker in CHECKERS))
        assert [wrong for state in told for wrong in state["wrong"]] == []
        return told

    async def _take_post(self, request):
        self.calls[await request.text()] += 1
        await asyncio.sleep(_CALL_SEC)
        return web.Response()

    async def _take_request(self, message):
        self.calls[json.loads(message.data)] += 1
        with suppress(nats.errors.Error):
            await message.respond(b"true")

    async def _timed(self, name, work):
        began = time.monotonic()
        self._last_begun.setdefault(name, -math.inf)
        await work
        self._last_begun[name] = began
        self.longest_hold_up = max(self.longest_hold_up, HoldUp(time.monotonic() - began, name))

    async def _keep_napping(self):
        while not self.is_stopping:
            await self._timed("a timer and a worker", self.nap())

    async def _in_bursts(self, checker, sender, deliver):
        counts = self.acknowledged[checker]
        while not self.is_stopping:
            first = counts[sender]
            burst = (deliver([checker, sender, first + offset]) for offset in range(self._burst))
            await self._timed(f"{sender} to {checker}", asyncio.gather(*burst))
            counts[sender] += self._burst
            await asyncio.sleep(0.1)

    async def _send(self, checker):
        await self._in_bursts(checker, "send", lambda data: self.board.run(checker).send("count", data))

    async def _emit(self):
        await self._in_bursts(CHECKERS[0], "emit", lambda data: self.board.emit("default", "count", data))

    async def _publish(self):
        """As any program would: one at a time, and again under the same id until it is acknowledged."""
        stream, counts = self.nats.jetstream(timeout=1), self.acknowledged[CHECKERS[1]]
        while not self.is_stopping:
            body, headers = (
                json.dumps([CHECKERS[1], "publish", counts["publish"]]),
                {"Nats-Msg-Id": str(counts["publish"])},
            )
            with suppress(nats.errors.Error, TimeoutError):
                ack = await stream.publish("callboard.events.default.count", body.encode(), headers=headers)
                counts["publish"] += bool(ack.seq)
            await asyncio.sleep(0.02)

    async def _run_jobs(self, numbers):
        while not self.is_stopping:
            number = next(numbers)
            given = {"name": f"job-{number}", "url": self._till, "checker": CHECKERS[number % len(CHECKERS)]}
            self.jobs[given["name"]] = await self.board.execute("job", given, id=given["name"])
