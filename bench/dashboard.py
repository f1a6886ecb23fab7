"""Times the dashboard's pages on a full store, through a `callboard serve` with default settings.

The node is restarted for each page, so that its first request finds nothing in memory: no run, no copy of the index.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable

import aiohttp
import psutil
import uvloop
from scale import served

from callboard.client.calls import flush
from callboard.web.address import url_file
from callboard.web.credentials import token_of

BURST = 5000
PAGES = {
    "runs of one workflow and state": ("runs?workflow=sets&state=completed", "done-"),
    "runs by a part of the id": ("runs?q=done-77", "done-77"),
    "runs waiting over a second": ("runs?waiting_over=1s", "waiting-"),
    "runs, 1,000 from the top": ("runs?offset=1000", "1,001"),
    "overview": ("", "Runs by workflow"),
    "a finished run": ("run?id=done-1", "Output"),
    "the run with many events": ("run?id=counter", "Earlier"),
}


async def in_bursts(call: Callable[[int], Awaitable[object]], count: int) -> None:
    for first in range(0, count, BURST):
        await asyncio.gather(*map(call, range(first, min(first + BURST, count))))


async def fill(folder: str, runs: int, events: int) -> None:
    async with served(folder) as (_, board):
        counter = await board.start("counter", id="counter")
        await in_bursts(lambda _: counter.post("add", {"amount": 1}, "counters", None, None), events)
        await in_bursts(lambda number: board.start("waiter", id=f"waiting-{number}"), runs // 5)
        await in_bursts(lambda number: board.start("sets", id=f"done-{number}"), runs - runs // 5)
        await flush(board.session)


async def measure(folder: str, label: str, path: str, expected: str) -> None:
    async with served(folder) as (node, board):
        process, headers = psutil.Process(node.process.pid), {"Authorization": f"Bearer {token_of(folder)}"}
        await flush(board.session)
        async with aiohttp.ClientSession(f"{url_file(folder).read_text()}/ui/", headers=headers) as session:
            times_ms, memory_mb = [], node.memory_mb
            processor_sec = sum(process.cpu_times()[:2])
            for _ in range(10):
                began = time.perf_counter()
                async with session.get(path) as response:
                    assert expected in await response.text(), f"{label}: {response.status}"
                times_ms.append((time.perf_counter() - began) * 1000)
                if len(times_ms) == 1:
                    processor_sec = sum(process.cpu_times()[:2]) - processor_sec
        print(
            f"{label}: first {times_ms[0]:.0f} ms ({processor_sec * 1000:.0f} ms of the node's processor), "
            f"then {statistics.median(times_ms[1:]):.0f} ms; {node.memory_mb - memory_mb:+.0f} MB"
        )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--data", help="Keep the store in this folder, and use it again if it is there.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        if not url_file(folder := given.data or scratch).exists():
            await fill(folder, given.runs, given.events)
        print(f"{given.runs:,} runs, and one with {given.events:,} events")
        for label, (path, expected) in PAGES.items():
            await measure(folder, label, path, expected)


if __name__ == "__main__":
    uvloop.run(main())
