"""Python entities: a cold request at two ages, events a second beside YAML, and a deploy to a fleet under traffic.

The nodes are `callboard serve` processes with default settings, so with fsync.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import uvloop
from failover import node_on, until_shared
from scale import FLOWS, KEYS, closed_loop, served, slow_fsync

import callboard
from callboard.bus.nats.local_server import local_server

ENTITIES = FLOWS.with_name("entity_flows.py")
_PROBES = 8


async def _total_of(board: callboard.Board, run_id: str) -> int:
    total: int = await board.run(run_id).request("add_and_tell", {"amount": 0}, topic="counters")
    return total


async def cold(scale: float) -> None:
    """Each is asked once after a kill, so it has to be loaded from what the checkpoints left."""
    ages = (100, round(100_000 * scale))
    times: dict[int, list[float]] = {age: [] for age in ages}
    runs = [(f"{age}-{probe}", age) for probe in range(_PROBES) for age in ages]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        async with served(folder, ENTITIES) as (_, board):
            for run_id, age in runs:
                run = await board.start("counter", id=run_id)
                await closed_loop(lambda _, run=run: run.send("add", {"amount": 1}, topic="counters"), age)
            await board.list()  # Every partition checkpoints for it.
        for _ in range(3):
            async with served(folder, ENTITIES) as (_, board):
                for _ in range(KEYS):  # The node's first steps are slow whichever run they fall to.
                    await _total_of(board, (await board.start("counter")).id)
                for run_id, age in runs:
                    began = time.perf_counter()
                    assert await _total_of(board, run_id) == age
                    times[age].append((time.perf_counter() - began) * 1000)
                await board.list()
    young, old = (statistics.median(times[age]) for age in ages)
    print(f"a cold request: {young:.2f} ms after {ages[0]} events, {old:.2f} ms after {ages[1]:,} ({old / young:.2f}x)")


async def _events_a_second(flows: Path, count: int) -> float:
    async with served(flows=flows) as (_, board):
        began = time.perf_counter()
        await closed_loop(lambda n: board.emit("counters", "add", {"id": f"key-{n % KEYS}", "amount": 1}), count)
        assert sum([await _total_of(board, f"key-{key}") for key in range(KEYS)]) == count
        return count / (time.perf_counter() - began)


async def rate(scale: float) -> None:
    """Medians of three alternating runs."""
    count = round(200_000 * scale)
    rounds = [[await _events_a_second(flows, count) for flows in (FLOWS / "counter.yaml", ENTITIES)] for _ in range(3)]
    yaml, python = map(statistics.median, zip(*rounds, strict=True))
    print(f"events a second to {KEYS} runs: {yaml:,.0f} in YAML, {python:,.0f} as entities ({yaml / python:.2f}x)")


class _Traffic:
    """Round after round, each pump reads 7 bar: under the old limit, and over the new one."""

    def __init__(self, board: callboard.Board, pumps: int) -> None:
        self._board, self._pumps = board, pumps
        self.rounds = 0
        self.goes_on = True

    async def round(self) -> None:
        reading = {"number": self.rounds, "bar": 7}
        await closed_loop(lambda pump: self._board.emit("pumps", "reading", {"id": pump, **reading}), self._pumps)
        self.rounds += 1

    async def flow(self) -> None:
        while self.goes_on:
            await self.round()

    async def check(self, alarms: int) -> None:
        expected = {"readings": self.rounds, "out_of_order": 0, "alarms": alarms, "is_high": bool(alarms)}

        async def check(pump: int) -> None:
            assert (found := await self._board.run(f"pump:{pump}").request("report")) == expected, (pump, found)

        await closed_loop(check, self._pumps)
        assert [letter async for letter in self._board.dead_letters] == []


async def deploy(scale: float) -> None:
    """Of two nodes, one is stopped and the other killed, and each comes back with a lower limit."""
    pumps = round(10_000 * scale)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        async with local_server(folder) as server, callboard.connect(server.url) as board:
            os.environ["BENCH_LIMIT"] = "8"
            nodes = [await node_on(server.url, ENTITIES), await node_on(server.url, ENTITIES)]
            try:
                await until_shared(board)
                await (traffic := _Traffic(board, pumps)).round()
                await traffic.check(alarms=0)
                os.environ["BENCH_LIMIT"] = "6"
                flowing, began = asyncio.create_task(traffic.flow()), time.perf_counter()
                for end in (subprocess.Popen.terminate, subprocess.Popen.kill):
                    await asyncio.sleep(1)
                    end(nodes[0])
                    await asyncio.to_thread(nodes.pop(0).wait)
                    nodes.append(await node_on(server.url, ENTITIES))
                    await until_shared(board)
                traffic.goes_on = False
                await flowing
                await traffic.round()
                await traffic.check(alarms=1)
                print(
                    f"{pumps:,} entities on two nodes took a new limit in {time.perf_counter() - began:.1f} s; "
                    f"all {traffic.rounds * pumps:,} readings counted once and in order, and each pump alarmed once"
                )
            finally:
                for node in nodes:
                    node.kill()


PARTS = {part.__name__: part for part in (cold, rate, deploy)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="a fraction of the full size")
    parser.add_argument("--fsync-ms", type=float, default=0, help="added to each fsync of the server")
    options = parser.parse_args()
    with slow_fsync(options.fsync_ms):
        for name in options.parts or PARTS:
            uvloop.run(PARTS[name](options.scale))
