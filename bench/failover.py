"""How long a node's runs take to answer again after it is killed or frozen, with default settings and many waiting."""

import argparse
import asyncio
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uvloop
from scale import FLOWS, closed_loop

import callboard
from callboard.bus.nats.local_server import local_server

PROBES = 64


async def node_on(url: str, flows: Path = FLOWS) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "callboard", "serve", flows, "--nats", url, "--http", "off"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert await asyncio.to_thread(any, (b"ready" in line for line in process.stdout))
    return process


async def until_shared(board: callboard.Board) -> None:
    while [len(node.partitions) for node in await board.nodes() if node.state == "serving"] != [2, 2]:
        await asyncio.sleep(0.1)


async def main(waiting: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        async with local_server(folder) as server, callboard.connect(server.url) as board:
            nodes = [await node_on(server.url), await node_on(server.url)]
            try:
                await closed_loop(lambda number: board.start("monitor", id=f"monitor-{number}"), waiting)
                runs = [board.run(f"monitor-{number}") for number in range(0, waiting, waiting // PROBES)]
                for fault in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
                    times = []
                    for _ in range(repeats):
                        await until_shared(board)
                        await asyncio.gather(*(run.request("count") for run in runs))
                        victim, began = nodes.pop(0), time.perf_counter()
                        victim.send_signal(fault)
                        if fault is not signal.SIGSTOP:
                            await asyncio.to_thread(victim.wait)
                        await asyncio.gather(*(run.request("count", timeout=60) for run in runs))
                        times.append(time.perf_counter() - began)
                        victim.kill()
                        victim.wait()
                        nodes.append(await node_on(server.url))
                    print(f"{fault.name}, {waiting:,} waiting: all answer after {min(times):.1f} to {max(times):.1f} s")
            finally:
                for node in nodes:
                    node.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    uvloop.run(main(**vars(parser.parse_args())))
