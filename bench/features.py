"""Times the features that operators and clients use, by each way in, at one size and at ten times that size.

Each part has a `callboard serve` with default settings on a new store. A cell gives the milliseconds that passed, and
in brackets the processor's milliseconds in the client, the node and the server together. A row that says "N" should
grow about tenfold, and any other much less. A command's time includes starting Python.
"""

import argparse
import asyncio
import hmac
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import psutil
import uvloop
from scale import FLOWS, Node, closed_loop, served, slow_fsync

import callboard
from callboard import RunFilter
from callboard.web.address import url_file
from callboard.web.credentials import token_of

CODE = Path(__file__).resolve().with_name("feature_flows.py")
THREADS = 8
FILL_IN_FORMAT_1 = """
import asyncio, sys, callboard

async def fill(board, number):
    run = await board.start("monitor", id=f"monitor-{number}")
    for bar in range(number % 5):
        await run.send("reading", {"bar": bar})
    await board.emit("unheard", "reading", {"number": number})

async def main():
    async with callboard.connect(data=sys.argv[1]) as board:
        for first in range(0, int(sys.argv[2]), 100):
            await asyncio.gather(*(fill(board, number) for number in range(first, first + 100)))

asyncio.run(main())
"""

Table = dict[tuple[str, str], list[str]]
"""A cell for each size, by the feature and the way in."""


def processes_of(node: Node) -> list[psutil.Process]:
    own = psutil.Process(node.process.pid)
    return [own, *own.children(recursive=True)]


def processor_sec_of(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def cell_of(took_sec: float, used_sec: float) -> str:
    return f"{took_sec * 1000:,.0f} ({max(used_sec, 0) * 1000:,.0f})"


class Bench:
    """A node with its clients. `count` is the N of the rows."""

    def __init__(self, table: Table, count: int, node: Node, board: callboard.Board, http: aiohttp.ClientSession):
        self.table, self.count, self.node, self.board, self.http = table, count, node, board, http
        self._processes = processes_of(node)

    def _processor_sec(self) -> float:
        return sum(os.times()[:4]) + processor_sec_of(self._processes)

    @contextmanager
    def row(self, feature: str, way: str) -> Iterator[None]:
        began, used_sec = time.perf_counter(), self._processor_sec()
        yield
        cell = cell_of(time.perf_counter() - began, self._processor_sec() - used_sec)
        self.table.setdefault((feature, way), []).append(cell)

    async def each(self, feature: str, way: str, call: Callable[[int], Awaitable[object]]) -> None:
        with self.row(feature, way):
            await closed_loop(call, self.count)

    async def call(self, method: str, path: str, **options: Any) -> bytes:
        async with self.http.request(method, path, **options) as response:
            body = await response.read()
            assert response.ok, f"{path}: {response.status} {body[:300]}"
            return body

    async def get(self, feature: str, path: str) -> Any:
        is_page = path.startswith("/ui/")
        if is_page:  # The first use of a template compiles it.
            await self.call("GET", path)
        with self.row(feature, "dashboard" if is_page else "HTTP"):
            body = await self.call("GET", path)
        return body if is_page else json.loads(body)

    async def command(self, feature: str, *words: object, folder: str | None = None) -> Any:
        command = [sys.executable, "-m", "callboard", *map(str, words), "--data", folder or self.node.folder]
        with self.row(feature, "command"):
            done = await asyncio.to_thread(subprocess.run, command, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    async def blocking(self, feature: str, use: Callable[[Any], object]) -> Any:
        def connected() -> object:
            with callboard.connect_sync(data=self.node.folder) as board, self.row(feature, "blocking"):
                return use(board)

        return await asyncio.to_thread(connected)

    async def until_listed(self, count: int, **filters: Any) -> None:
        while (await self.board.listing.page(RunFilter(**filters), limit=0)).total < count:
            await asyncio.sleep(0.1)


@asynccontextmanager
async def bench_of(table: Table, count: int) -> AsyncIterator[Bench]:
    async with served(flows=CODE) as (node, board):
        headers = {"Authorization": f"Bearer {token_of(node.folder)}"}
        async with aiohttp.ClientSession(url_file(node.folder).read_text(), headers=headers) as http:
            yield Bench(table, count, node, board, http)


def claim_of(number: int) -> dict[str, Any]:
    chance = random.Random(number)
    lines = [
        {"item": chance.randbytes(12).hex(), "cents": chance.randrange(10_000), "count": chance.randint(1, 5)}
        for _ in range(chance.randint(1, 4))
    ]
    return {"customer": f"customer-{number % 37}", "lines": lines}


async def runs(bench: Bench) -> None:
    """Python runs that have labels and a query, and wait for a person."""
    board, count = bench.board, bench.count
    with bench.row("Start N runs, until each asks a person", "Python"):
        await closed_loop(lambda number: board.start("claim", claim_of(number), id=f"claim-{number}"), count)
        await bench.until_listed(count, asks=("ask",))
    await _lists(bench)

    await bench.each("Query N runs", "Python", lambda number: board.run(f"claim-{number}").query("total"))
    await bench.each("Query N runs", "HTTP", lambda number: bench.call("GET", f"/runs/claim-{number}/queries/total"))

    def in_threads(blocking: Any) -> None:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda number: blocking.run(f"claim-{number}").query("total"), range(count)))

    await bench.blocking(f"Query N runs, from {THREADS} threads", in_threads)
    assert (await bench.command("Replay N runs", "replay", "--workflow", "claim", CODE))["checked"] == count

    with bench.row("Pause N runs in bulk", "Python"):
        assert (await board.bulk.apply("pause", RunFilter(workflow="claim"))).done == count
    assert (await bench.command("Resume N runs in bulk", "resume", "--workflow", "claim", "--yes"))["done"] == count

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        await bench.command("Back up N runs", "backup", f"{scratch}/backup")
        await bench.command("Restore N runs", "restore", f"{scratch}/backup", folder=f"{scratch}/restored")
    await bench.each(
        "Answer N questions", "Python", lambda number: board.inbox.answer(f"claim-{number}", None, {"approved": True})
    )


async def _lists(bench: Bench) -> None:
    board, count, by_label = bench.board, bench.count, "A page of runs by a label"
    with bench.row(by_label, "Python"):
        assert await board.list(labels={"customer": "customer-7"}, limit=20)
    await bench.call("GET", "/runs?limit=1")  # The node reads the index.
    assert await bench.get(by_label, "/runs?label=customer=customer-7&limit=20")
    await bench.get(by_label, "/ui/runs?label=customer=customer-7")
    assert await bench.command(by_label, "list", "--label", "customer=customer-7", "--limit", 20)
    assert len(await bench.command("List N runs", "list", "--limit", 0)) == count
    await bench.get("The overview", "/ui/")
    with bench.row("A page of the inbox", "Python"):
        assert (await board.inbox.page(limit=20)).total == count
    await bench.get("A page of the inbox", "/inbox?limit=20")
    await bench.get("A page of the inbox", "/ui/inbox")
    assert len(await bench.command("List N questions", "inbox", "list", "--timeout", 0)) == count


async def limits(bench: Bench) -> None:
    board, count = bench.board, bench.count
    with bench.row("N runs through one queue", "Python"):
        started = await asyncio.gather(*(board.start("export", number, priority=number % 3) for number in range(count)))
        await asyncio.gather(*(run.result() for run in started))
    with bench.row("N calls under a concurrency limit", "Python"):
        assert await board.execute("album", count) == count
    await bench.each("Queue N runs under N/10 keys", "Python", lambda n: board.start("sync", {"tenant": n // 10}))
    assert len(await bench.get("List N/10 queues", "/queues")) == count // 10
    await bench.get("List N/10 queues", "/ui/queues")


async def events(bench: Bench) -> None:
    board, count = bench.board, bench.count
    with bench.row("N events into batches of 50", "Python"):
        await closed_loop(lambda n: board.emit("comments", "posted", {"thread": n % (count // 50), "text": n}), count)
        await bench.until_listed(count // 50, workflow="digest", state="completed")
    with bench.row("An event to each of N new entities", "Python"):
        await closed_loop(lambda number: board.emit("meters", "reading", {"id": number}), count)
        await bench.until_listed(count, id="meter:*")

    await board.secrets.put("METERS", secret := os.urandom(16).hex())

    def deliver(number: int) -> Awaitable[bytes]:
        body = json.dumps({"type": "reading", "id": number, "site": claim_of(number)}).encode()
        signature = hmac.digest(secret.encode(), body, "sha256").hex()
        return bench.call("POST", "/hooks/meters", data=body, headers={"X-Signature": signature})

    await bench.each("N signed webhooks", "HTTP", deliver)
    await board.listing.catch_up()
    assert await board.run(f"meter:{count - 1}").request("count") == 2

    await board.pause_triggers("parcel")
    await closed_loop(lambda number: board.emit("parcels", "scanned", claim_of(number)), count)
    with bench.row("Resume a trigger that kept N events", "Python"):
        await board.resume_triggers("parcel")
    await bench.until_listed(count, workflow="parcel")


async def dead_letters(bench: Bench) -> None:
    board, count, letters = bench.board, bench.count, bench.board.dead_letters
    await closed_loop(lambda number: board.emit("meters", "reading", claim_of(number)), count)  # These have no id.
    assert await letters.count(fresh=True) == count
    assert await bench.get("A page of dead letters", "/dead-letters?limit=50")
    await bench.get("A page of dead letters", "/ui/dead-letters")
    assert len(await bench.command("List N dead letters", "dead-letters", "list", "--timeout", 0)) == count
    with bench.row("Resend N dead letters that fail again", "Python"):
        assert all((await letters.resend()).values())
    with bench.row("Resend N dead letters", "HTTP"):
        await bench.call("POST", "/dead-letters/resend", json={"ids": None, "data": {"id": 1}})
    await closed_loop(lambda number: board.emit("meters", "reading", claim_of(number)), count)
    assert (await bench.command("Purge N dead letters", "dead-letters", "purge", "--all"))["purged"] == count


async def history(bench: Bench) -> None:
    board, count, whole = bench.board, bench.count, "The history of N events"
    await closed_loop(lambda number: board.emit("meters", "reading", {"id": 1, "site": claim_of(number)}), count)
    run = board.run("meter:1")
    assert await run.request("count") == count
    await bench.get("A page of history", "/runs/meter:1/history?limit=200")
    await bench.get("A page of history", "/ui/run?id=meter:1")
    with bench.row(f"{whole}, page by page", "Python"):
        page = await run.history_page()
        while page.before is not None:
            page = await run.history_page(before=page.before)
    with bench.row(whole, "Python"):
        items = len([item async for item in run.history()])
    assert await bench.blocking(whole, lambda blocking: len(list(blocking.run(run.id).history()))) == items
    assert len(await bench.command(whole, "history", run.id)) == items


async def people(bench: Bench) -> None:
    board, count = bench.board, bench.count // 10
    with bench.row("Create N/10 tokens", "Python"):
        made = await asyncio.gather(*(board.tokens.create(f"user-{number}", "viewer") for number in range(count)))
    await bench.each(
        "N calls with N/10 tokens",
        "HTTP",
        lambda number: bench.call("GET", "/me", headers={"Authorization": f"Bearer {made[number % count].token}"}),
    )
    assert len(await bench.get("List N/10 tokens", "/tokens")) == count
    with tempfile.TemporaryDirectory() as folder:
        text = (FLOWS / "monitor.yaml").read_text()
        for number in range(count):
            Path(folder, f"monitor{number}.yaml").write_text(text.replace("name: monitor", f"name: monitor{number}"))
        assert len(await bench.command("Deploy N/10 workflows", "deploy", folder)) == count
    await bench.get("List N/10 workflows", "/ui/workflows")
    assert len(await bench.get("A page of the audit log", "/audit?limit=20")) == 20


PARTS = {part.__name__: part for part in (runs, limits, events, dead_letters, history, people)}


async def measure(name: str, sizes: list[int]) -> None:
    table: Table = {}
    for count in sizes:
        async with bench_of(table, count) as bench:
            await PARTS[name](bench)
    for (feature, way), cells in table.items():
        print(f"| {feature} | {way} | {' | '.join(cells)} |", flush=True)


def migrate(old_python: str, sizes: list[int]) -> None:
    cells = []
    for count in sizes:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            old = Node(folder, FLOWS / "monitor.yaml", old_python)
            try:
                subprocess.run([old_python, "-P", "-c", FILL_IN_FORMAT_1, folder, str(count)], check=True)
            finally:
                old.process.terminate()
                old.process.wait()
            began = time.perf_counter()
            node = Node(folder, FLOWS / "monitor.yaml")
            cells.append(cell_of(time.perf_counter() - began, processor_sec_of(processes_of(node))))
            node.kill()
    print(f"| Start a node that migrates N monitors and N dead letters | command | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000], help="multiples of 100")
    parser.add_argument("--fsync-ms", type=float, default=0, help="added to each fsync of the server")
    parser.add_argument("--old-python", help="one with Callboard 0.1.0 installed, to time the migration of its store")
    given = parser.parse_args()
    print(f"| Feature | Way in | {' | '.join(f'N = {count:,}' for count in given.sizes)} |")
    print("|---|---|" + "---|" * len(given.sizes))
    with slow_fsync(given.fsync_ms):
        for name in given.parts or PARTS:
            uvloop.run(measure(name, given.sizes))
        if given.old_python:
            migrate(given.old_python, given.sizes)


if __name__ == "__main__":
    main()
