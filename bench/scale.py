"""Shows that a step costs the same in a large run as in a small one, and times the other ways in.

The durable parts run `callboard serve` with default settings, so with fsync, each on a new store.
"""

import argparse
import asyncio
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from unittest import mock

import nats
import psutil
import uvloop

import callboard
from callboard.bus.binary.finding import find_binary
from callboard.bus.nats.local_server import running_url

FLOWS = Path(__file__).resolve().parent / "flows"
FUNCTIONS = FLOWS.with_name("functions.py")
IN_FLIGHT = 200
KEYS = 100


class Node:
    def __init__(self, folder: str, flows: Path, python: str = sys.executable) -> None:
        self.folder = folder
        command = [python, "-m", "callboard", "serve", flows, "--data", folder, "--nats-port", "0"]
        self.process = subprocess.Popen([*command, "--http", "0"], stdout=subprocess.PIPE)
        assert any(b"ready" in line for line in self.process.stdout)

    @property
    def memory_mb(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 2**20

    @property
    def peak_mb(self) -> float:
        return _peak_mb(self.process.pid)

    @property
    def server_mb(self) -> float:
        return self._server.memory_info().rss / 2**20

    @property
    def server_peak_mb(self) -> float:
        return _peak_mb(self._server.pid)

    @property
    def _server(self) -> psutil.Process:
        children = psutil.Process(self.process.pid).children(recursive=True)
        return next(child for child in children if child.name() == "nats-server")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def _peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def slow_fsync(delay_ms: float) -> Iterator[None]:
    """strace holds up each fsync of the servers that nodes start meanwhile."""
    server = find_binary()
    delay = f"-e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit={round(delay_ms * 1000)}"
    with tempfile.TemporaryDirectory() as folder:
        # With -D the server is the node's own child, and so still dies with it.
        command = f'strace -D -f -qq -o /dev/null --seccomp-bpf {delay} {shlex.quote(server)} "$@"'
        (wrapper := Path(folder) / "slow-server").write_text(f"#!/bin/sh\nexec {command}\n")
        wrapper.chmod(0o700)
        with mock.patch.dict(os.environ, CALLBOARD_NATS_SERVER=str(wrapper) if delay_ms else server):
            yield


@asynccontextmanager
async def served(folder: str | None = None, flows: Path = FLOWS) -> AsyncIterator[tuple[Node, callboard.Board]]:
    """It ends by a kill, so that a second node on the folder has to recover."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        node = Node(folder or scratch, flows)
        try:
            async with callboard.connect(data=node.folder) as board:
                yield node, board
        finally:
            node.kill()


async def closed_loop(call: Callable[[int], Awaitable[object]], count: int) -> float:
    """Calls a second."""
    numbers = iter(range(count))

    async def lane() -> None:
        for number in numbers:
            await call(number)

    began = time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(IN_FLIGHT)))
    return count / (time.perf_counter() - began)


def compare(label: str, unit: str, small: float, large: float) -> None:
    print(f"{label}: {small:,.1f} {unit} at a tenth of the size, {large:,.1f} at full size ({large / small:.2f}x)")


async def activities(workflow: str, label: str, expected: Callable[[int], int], flows: Path = FLOWS) -> None:
    costs = []
    for count in (10_000, 100_000):
        async with served(flows=flows) as (_, board):
            began = time.perf_counter()
            assert await board.execute(workflow, {"count": count}) == expected(count)
            costs.append((time.perf_counter() - began) / count * 1e6)
    compare(label, "µs a step", *costs)


async def loop() -> None:
    await activities("sequence", "loop of 100,000 activities", lambda count: count)


async def function() -> None:
    await activities("sequence", "Python run of 100,000 activities", lambda count: count, FUNCTIONS)


async def parallel() -> None:
    await activities("fanout", "parallel loop of 100,000 activities", lambda count: count * (count + 1) // 2)


async def machine() -> None:
    figures = []
    for count in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            async with served(folder) as (node, board):
                run = await board.start("counter", id="counter")
                rate = await closed_loop(lambda _, run=run: run.send("add", {"amount": 1}, topic="counters"), count)
                memory_mb = node.memory_mb
            began = time.perf_counter()
            async with served(folder) as (_, board):
                assert await board.run("counter").request("add_and_tell", {"amount": 0}, topic="counters") == count
                figures.append((1e6 / rate, memory_mb, (time.perf_counter() - began) * 1000))
    labels = (("machine taking 1,000,000 events", "µs an event"), ("  node memory", "MB"), ("  kill to reply", "ms"))
    for (label, unit), small, large in zip(labels, *figures, strict=True):
        compare(label, unit, small, large)


async def sustained() -> None:
    """Long enough that filing the finished runs cannot be put off until afterwards."""
    count = 100_000
    async with served() as (_, board):
        began = time.perf_counter()
        await closed_loop(lambda number: board.execute("steps", {"x": number}, id=f"run-{number}"), count)
        await board.list(state="running")
        print(
            f"100,000 three-step workflows, until all are filed: {count / (time.perf_counter() - began):,.0f} a second"
        )
        began = time.perf_counter()
        assert len(await board.list(workflow="steps", limit=100)) == 100
        print(f"  a page of `list` among them: {(time.perf_counter() - began) * 1000:,.0f} ms")


async def triggers() -> None:
    count = 50_000
    async with served() as (node, board):
        client = await nats.connect(running_url(node.folder))
        stream = client.jetstream()

        def reading(number: int, amount: int = 1) -> dict[str, object]:
            return {"id": f"key-{number % KEYS}", "amount": amount}

        async def ask(number: int, amount: int) -> int:
            body = json.dumps(reading(number, amount)).encode()
            return json.loads((await client.request("callboard.request.counters.add_and_tell", body, timeout=60)).data)

        async def until_applied(label: str, send: Callable[[int], Awaitable[object]], total: int) -> None:
            began = time.perf_counter()
            await closed_loop(send, count)
            for key in range(KEYS):
                while await ask(key, 0) < total // KEYS:
                    await asyncio.sleep(0.005)
            print(f"{label}: {count / (time.perf_counter() - began):,.0f} a second")

        def publish(number: int) -> Awaitable[object]:
            return stream.publish("callboard.events.counters.add", json.dumps(reading(number)).encode(), timeout=60)

        await until_applied("events by JetStream publish, through a trigger", publish, count)
        await until_applied(
            "events by `emit`", lambda number: board.emit("counters", "add", reading(number)), 2 * count
        )
        await until_applied("requests by plain NATS", lambda number: ask(number, 1), 3 * count)
        await client.close()


async def sets() -> None:
    count = 1_000_000
    async with callboard.memory(FLOWS) as board:
        began = time.perf_counter()
        assert await board.execute("sets", {"count": count}) == count
        print(f"`set` tasks in memory: {count / (time.perf_counter() - began):,.0f} a second")


async def startup() -> None:
    times = []
    for _ in range(11):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "callboard", "run", FLOWS / "sets.yaml"], capture_output=True, check=True)
        times.append(time.perf_counter() - began)
    print(f"`callboard run` of a small file: {statistics.median(times):.2f} s")


PARTS = {part.__name__: part for part in (startup, sets, loop, function, parallel, machine, sustained, triggers)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    for name in parser.parse_args().parts or PARTS:
        uvloop.run(PARTS[name]())
