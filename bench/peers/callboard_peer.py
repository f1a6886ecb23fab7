"""`callboard serve` with its own NATS server and default settings, and a client in this process."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from importlib.metadata import version
from pathlib import Path

import harness
import nats
from nats.js import JetStreamContext

import callboard
from callboard.bus.binary.finding import find_binary
from callboard.bus.nats.local_server import running_url

BENCH = Path(__file__).resolve().parent.parent
VARIANTS = {"yaml": BENCH / "flows", "python": BENCH / "functions.py"}
SUBJECTS = {"emit": "emit", "events": "events", "cluster": "events"}
"""The variants that run the YAML workflows and send by plain NATS, with their subjects. The last has three servers."""
VARIANTS |= dict.fromkeys(SUBJECTS, VARIANTS["yaml"])


class Callboard:
    version = version("callboard")

    def __init__(self, board: callboard.Board, variant: str) -> None:
        self.name = f"callboard-{variant}"
        self.board = board

    async def steps(self, run: str, x: int) -> int:
        return await self.board.execute("steps", {"x": x}, id=run)

    async def fanout(self, run: str, n: int) -> int:
        return await self.board.execute("fanout", {"count": n}, id=run)

    async def create(self, entity: str) -> None:
        await self.board.start("counter", id=entity)

    async def send(self, entity: str, amount: int) -> None:
        await self.board.run(entity).send("add", {"amount": amount}, topic="counters")

    async def request(self, entity: str, amount: int) -> int:
        return await self.board.run(entity).request("add_and_tell", {"amount": amount}, topic="counters")

    async def park(self, run: str) -> None:
        await self.board.start("waiter", id=run)

    async def wake(self, run: str, x: int) -> int:
        await self.board.run(run).send("wake", x)
        return await self.board.run(run).result()


class PlainPublisher(Callboard):
    def __init__(self, board: callboard.Board, variant: str, jetstream: JetStreamContext) -> None:
        super().__init__(board, variant)
        self.jetstream = jetstream
        self.subject = f"callboard.{SUBJECTS[variant]}.counters.add"

    async def send(self, entity: str, amount: int) -> None:
        await self.jetstream.publish(self.subject, json.dumps({"id": entity, "amount": amount}).encode())


def start_cluster(binary: str, folder: Path, servers: ExitStack) -> str:
    """Gives its address."""
    ports = harness.free_ports(6)
    routes = [f"nats://{harness.HOST}:{port}" for port in ports[3:]]
    for number in range(3):
        configuration = {
            "server_name": f"server-{number}",
            "listen": f"{harness.HOST}:{ports[number]}",
            "jetstream": {"store_dir": str(folder / f"store-{number}"), "sync_interval": "always"},
            "cluster": {"name": "bench", "listen": f"{harness.HOST}:{ports[3 + number]}", "routes": routes},
        }
        (path := folder / f"{number}.conf").write_text(json.dumps(configuration))
        servers.enter_context(harness.server([binary, "-c", path], folder, ports[number]))
    return f"nats://{harness.HOST}:{ports[0]}"


@asynccontextmanager
async def start(folder: Path, variant: str, workload: str) -> AsyncIterator[Callboard]:
    (port,) = harness.free_ports(1)
    binary = find_binary()
    command = [sys.executable, "-m", "callboard", "serve", VARIANTS[variant], "--data", "data"]
    with ExitStack() as servers:
        if url := variant == "cluster" and start_cluster(binary, folder, servers):
            command += ["--nats", url, "--replicas", 3, "--http", f"{harness.HOST}:{port}"]
        else:
            command += ["--nats-port", port, "--http", f"{harness.HOST}:0"]
        servers.enter_context(harness.server(command, folder, port, {"CALLBOARD_NATS_SERVER": binary}))
        while "ready" not in (folder / f"{port}.log").read_text():
            await asyncio.sleep(0.05)
        url = url or running_url(folder / "data")
        async with callboard.connect(url) as board:
            if variant in SUBJECTS:
                async with await nats.connect(url) as client:
                    yield PlainPublisher(board, variant, client.jetstream(timeout=60))
            else:
                yield Callboard(board, variant)


if __name__ == "__main__":
    harness.main(start, list(VARIANTS))
