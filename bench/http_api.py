"""The `steps` workload of bench/peers over HTTP: start to result in one call, with 200 in flight and one at a time.

The client is aiohttp, as for Restate. Each part has a new `callboard serve` with default settings, so with fsync.
"""

import argparse
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import aiohttp
import psutil
import uvloop
from scale import IN_FLIGHT, Node, closed_loop, served

import callboard
from callboard.web.address import url_file
from callboard.web.credentials import token_of

Steps = Callable[[str, int], Awaitable[int]]


@asynccontextmanager
async def over_http(node: Node, _: callboard.Board) -> AsyncIterator[Steps]:
    url, headers = url_file(node.folder).read_text(), {"Authorization": f"Bearer {token_of(node.folder)}"}
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), headers=headers) as http:

        async def steps(run: str, x: int) -> int:
            async with http.post("/workflows/steps/run", json={"id": run, "input": {"x": x}}) as response:
                return (await response.json())["output"]

        yield steps


@asynccontextmanager
async def by_client(_: Node, board: callboard.Board) -> AsyncIterator[Steps]:
    yield lambda run, x: board.execute("steps", {"x": x}, id=run)


async def measure(label: str, way: Callable, count: int) -> None:
    async with served() as (node, board), way(node, board) as steps:

        async def checked(prefix: str, number: int) -> None:
            assert await steps(f"{prefix}-{number}", number) == number + 3

        def processor_sec() -> tuple[float, float]:
            return sum(psutil.Process(node.process.pid).cpu_times()[:2]), time.process_time()

        await closed_loop(lambda number: checked("warm", number), IN_FLIGHT)
        durations_ms = []
        for number in range(count // 20):
            began = time.perf_counter()
            await checked("alone", number)
            durations_ms.append((time.perf_counter() - began) * 1000)
        before = processor_sec()
        rate = await closed_loop(lambda number: checked("steps", number), count)
        node_us, client_us = ((now - then) / count * 1e6 for now, then in zip(processor_sec(), before, strict=True))
    percentiles = statistics.quantiles(durations_ms, n=100)
    print(f"{label}: {rate:,.0f} workflows/s; processor time for one: node {node_us:.0f} µs, client {client_us:.0f} µs")
    print(f"{label}, one at a time: p50 {percentiles[49]:.2f} ms, p99 {percentiles[98]:.2f} ms")


async def main(count: int) -> None:
    await measure("HTTP", over_http, count)
    await measure("Python client", by_client, count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    uvloop.run(main(parser.parse_args().count))
