"""What schedules cost: to create, while they wait, to list, and when they all fire at once.

It runs `callboard serve` with default settings, so with fsync, on a new store.
"""

import argparse
import asyncio
import math
import tempfile
import time
from pathlib import Path

import nats
import psutil
import uvloop
from scale import Node, closed_loop, served

import callboard
from callboard.bus.nats.local_server import running_url

JOB = "header: {schema_version: 2.0.0, workflow_name: job}\nmain: {set: []}\n"
SETTLE_SEC = 5
IDLE_SEC = 5


def processor_sec(node: Node) -> float:
    return sum(psutil.Process(node.process.pid).cpu_times()[:2])


async def idle(node: Node, label: str) -> None:
    """A node's own signs of life are all the traffic there should be."""
    await asyncio.sleep(SETTLE_SEC)
    watcher = await nats.connect(running_url(node.folder))
    traffic = await watcher.subscribe(">")
    began = processor_sec(node)
    await asyncio.sleep(IDLE_SEC)
    load, rate = (processor_sec(node) - began) / IDLE_SEC, traffic.pending_msgs / IDLE_SEC
    await watcher.close()
    print(f"idle, {label}: {rate:.1f} NATS messages/s, {load:.1%} of a core, {node.memory_mb:.0f} MB")


async def fire_together(node: Node, board: callboard.Board, count: int) -> None:
    # The first multiple of this interval is that very second.
    due = math.ceil(time.time() + 3 + count / 1000)
    await closed_loop(lambda n: board.schedules.create(f"burst/s{n}", "job", {"every_sec": due}), count)
    if time.time() >= due:
        raise SystemExit("creating the schedules took until after their fire; use a quieter machine")
    await asyncio.sleep(due - time.time())
    began = processor_sec(node)
    while len(runs := await board.list(state="completed")) < count:
        await asyncio.sleep(1)
    late = sorted(run.started_at.timestamp() - due for run in runs)
    each_ms = (processor_sec(node) - began) / count * 1000
    print(f"{count:,} due in one second: the first started after {late[0] * 1000:.0f} ms, the last {late[-1]:.2f} s")
    print(f"a fire and its run: {each_ms:.2f} ms of the node's processor")


async def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as flows:
        Path(flows, "job.yaml").write_text(JOB)
        async with served(flows=Path(flows)) as (node, board):
            await idle(node, "no schedules")
            spec, began = {"cron": ["0 3 1 1 *"], "timezone": "Europe/Berlin"}, processor_sec(node)
            rate = await closed_loop(lambda n: board.schedules.create(f"yearly/s{n}", "job", spec), count)
            print(f"create: {rate:,.0f}/s, {(processor_sec(node) - began) / count * 1000:.2f} ms of processor each")
            await idle(node, f"{count:,} schedules")
            began = time.perf_counter()
            await board.schedules.list(limit=100)
            print(f"list 100 of {count:,}: {(time.perf_counter() - began) * 1000:.0f} ms")
            await fire_together(node, board, count // 5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    uvloop.run(main(parser.parse_args().count))
