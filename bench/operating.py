"""Times what an operator does with very many runs, through a `callboard serve` with default settings.

`fleet` fills a store with monitors that have two labels each, lists them, and then sends to all and cancels all.
`labels` compares the `steps` workload with and without two labels, in turns.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
import uvloop
from dashboard import in_bursts
from scale import Node, closed_loop, served, slow_fsync

import callboard
from callboard.web.address import url_file
from callboard.web.credentials import token_of

PAGES = {
    "by label and state": "label=site=site-7&state=running",
    "by label and machine state": "label=site=site-7&in_state=alarm",
    "by a label that one run has": "label=serial=SN7",
    "by the time in a state": "in_state_over=1",
    "by a part of the id": "id_contains=MP-77",
    "with no filter": "",
}
EVENTS_PER_SEC = 500


async def milliseconds(call: Callable[[], Awaitable[object]]) -> float:
    began = time.perf_counter()
    await call()
    return (time.perf_counter() - began) * 1000


async def keep_busy(board: callboard.Board, runs: int) -> None:
    """So that each page has changes to take in, as in a fleet that is in use."""
    for tick in range(sys.maxsize):
        numbers = ((tick * 7919 + step * 104_729) % runs for step in range(EVENTS_PER_SEC // 10))
        await asyncio.gather(asyncio.sleep(0.1), *(board.run(f"pump-{number}").send("notice") for number in numbers))


async def pages(node: Node, board: callboard.Board, runs: int) -> None:
    headers = {"Authorization": f"Bearer {token_of(node.folder)}"}
    async with aiohttp.ClientSession(url_file(node.folder).read_text(), headers=headers) as session:

        async def get(query: str) -> None:
            async with session.get(f"/runs?{query}") as response:
                assert await response.json(), query

        first = next(iter(PAGES.values()))
        print(f"the first page, which reads the whole index: {await milliseconds(lambda: get(first)):,.0f} ms")
        busy = asyncio.create_task(keep_busy(board, runs))
        for label, query in PAGES.items():
            times_ms = []
            for _ in range(9):
                await asyncio.sleep(0.2)
                times_ms.append(await milliseconds(lambda query=query: get(query)))
            print(f"a page {label}: {statistics.median(times_ms):.0f} ms, at most {max(times_ms):.0f}")
        busy.cancel()
    print(f"  the node holds {node.memory_mb:.0f} MB, with its copy of the index")
    command = [sys.executable, "-m", "callboard", "list", "--data", node.folder, "--label", "site=site-7", "-t", "0"]
    took_ms = await milliseconds(lambda: asyncio.to_thread(subprocess.run, command, capture_output=True, check=True))
    print(f"`callboard list --label`, which reads the whole index: {took_ms:,.0f} ms")


async def act(node: Node, board: callboard.Board, label: str, action: Any, runs: int, **details: Any) -> None:
    """From before the runs are chosen until the index shows what was done."""
    began, peak_mb = time.perf_counter(), 0.0
    job = await board.bulk.start(action, callboard.RunFilter(workflow="pump"), **details)
    async for _ in job.progress():
        peak_mb = max(peak_mb, node.memory_mb)
    await board.listing.catch_up()
    took_sec, report = time.perf_counter() - began, await job.report()
    assert (report.done, report.skipped) == (runs, 0), report
    print(f"{label}: {runs / took_sec:,.0f} runs a second; the node holds up to {peak_mb:.0f} MB")


async def fleet(runs: int) -> None:
    async with served() as (node, board):
        await in_bursts(lambda number: board.start("pump", {"number": number}, id=f"pump-{number}"), runs)
        await board.bulk.apply("send", callboard.RunFilter(id="pump-*07"), event_type="high")
        print(f"{runs:,} monitors; the node holds {node.memory_mb:.0f} MB")
        await pages(node, board, runs)
        await act(node, board, "a broadcast", "send", runs, event_type="notice")
        await act(node, board, "a bulk cancel", "cancel", runs)
        assert (await board.listing.page(callboard.RunFilter(state="cancelled"), limit=0)).total == runs


async def labels(runs: int) -> None:
    count, rates = min(runs, 30_000), {"steps": [], "labelled_steps": []}
    for workflow in [*rates] * 5:
        async with served() as (_, board):
            began = time.perf_counter()
            await closed_loop(lambda number, name=workflow: board.execute(name, {"x": number}, id=f"r{number}"), count)
            await board.listing.catch_up()
            rates[workflow].append(count / (time.perf_counter() - began))
    plain, labelled = map(statistics.median, rates.values())
    print(f"`steps`: {plain:,.0f} a second; with two labels {labelled:,.0f}, which cost {1 - labelled / plain:.1%}")


PARTS = {part.__name__: part for part in (fleet, labels)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--fsync-ms", type=float, default=0, help="added to each fsync of the server")
    given = parser.parse_args()
    with slow_fsync(given.fsync_ms):
        for name in given.parts or PARTS:
            uvloop.run(PARTS[name](given.runs))
