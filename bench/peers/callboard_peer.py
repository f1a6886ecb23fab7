"""`callboard serve` with its own NATS server and default settings, and a client in this process."""

import asyncio
import json
import os
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

import harness
import nats
from nats.js import JetStreamContext

import callboard
from callboard.bus.nats.local_server import running_url

BENCH = Path(__file__).resolve().parent.parent
VARIANTS = {"yaml": BENCH / "flows", "python": BENCH / "functions.py"}
SUBJECTS = ("emit", "events")
"""The variants that run the YAML workflows, and send by plain NATS on `callboard.<variant>.>`."""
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
        self.subject = f"callboard.{variant}.counters.add"

    async def send(self, entity: str, amount: int) -> None:
        await self.jetstream.publish(self.subject, json.dumps({"id": entity, "amount": amount}).encode())


@asynccontextmanager
async def start(folder: Path, variant: str, workload: str) -> AsyncIterator[Callboard]:
    (port,) = harness.free_ports(1)
    server = {"CALLBOARD_NATS_SERVER": os.environ.get("CALLBOARD_NATS_SERVER") or shutil.which("nats-server") or ""}
    command = [sys.executable, "-m", "callboard", "serve", VARIANTS[variant], "--data", "data", "--nats-port", port]
    command += ["--http", "127.0.0.1:0"]
    with harness.server(command, folder, port, server):
        while "ready" not in (folder / f"{port}.log").read_text():
            await asyncio.sleep(0.05)
        async with callboard.connect(data=folder / "data") as board:
            if variant in SUBJECTS:
                async with await nats.connect(running_url(folder / "data")) as client:
                    yield PlainPublisher(board, variant, client.jetstream(timeout=60))
            else:
                yield Callboard(board, variant)


if __name__ == "__main__":
    harness.main(start, list(VARIANTS))
