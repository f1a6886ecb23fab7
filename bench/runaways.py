"""Starts each runaway workflow of the tests on a node with default limits, and prints how long a neighbour waited."""

import asyncio
import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil
from scale import FLOWS, served

RUNAWAYS = FLOWS.parents[1] / "tests" / "system" / "service" / "runaways"
ENDLESS_SEC = 2


async def measure(name: str, flows: Path) -> None:
    async with served(flows=flows) as (node, board):
        process, neighbour = psutil.Process(node.process.pid), await board.start("counter")
        longest_sec = most_mb = 0.0

        async def ask() -> None:
            nonlocal longest_sec, most_mb
            while True:
                began = time.perf_counter()
                await neighbour.request("add_and_tell", {"amount": 1}, topic="counters", timeout=300)
                longest_sec, most_mb = max(longest_sec, time.perf_counter() - began), max(most_mb, node.memory_mb)
                await asyncio.sleep(0.01)

        asking, began = asyncio.create_task(ask()), time.perf_counter()
        run = await board.start(name)
        while (status := await run.status()).state == "running":
            if name.endswith("endless_loop") and time.perf_counter() - began > ENDLESS_SEC:
                await run.terminate()
            await asyncio.sleep(0.5)
        await asyncio.sleep(0.1)
        asking.cancel()
        seconds = sum(process.cpu_times()[:2])
        print(f"{name:20} {status.state:10} waited {longest_sec:4.1f} s, node {seconds:4.1f} s and {most_mb:4.0f} MB")


async def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(RUNAWAYS, folder, dirs_exist_ok=True)
        shutil.copy(FLOWS / "counter.yaml", folder)
        documents = [path.stem for path in sorted(RUNAWAYS.glob("*.yaml")) if "trigger" not in path.stem]
        for name in names or [*documents, "endless_python"]:
            await measure(name, Path(folder))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
