"""Times the matcher at 100,000 records a side, and an upsert in a small table and in a large one.

Both are steps workflows on `callboard serve` with default settings. A match is timed from the client's call to its
having the pairs, while another process keeps running a small workflow and notes its longest wait.
"""

import asyncio
import json
import multiprocessing
import random
import statistics
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import psutil
import uvloop
from scale import Node, closed_loop, served

import callboard
from callboard.activities.steps.tables import Tables

RECORDS = 100_000
UPSERTS = 2000
MATCHES = {
    "unique keys": {"matchOn": ["ref"]},
    "50 keys, and the amount": {"matchOn": ["vendor"], "tolerance": 0.5},
    "only the amount": {"matchOn": [], "tolerance": 50},
    "only the date": {"matchOn": [], "dateWindowDays": 3},
    "amount and date": {"matchOn": [], "tolerance": 50, "dateWindowDays": 3},
}
TABLE_SIZES = {"small": 1000, "large": 100_000}


def workflow(name: str, step_type: str, **properties: object) -> dict[str, object]:
    return {"name": name, "definition": {"actions": [{"type": step_type, "properties": properties}]}}


def write_files(folder: Path) -> None:
    sides = {"left": "@input.left", "right": "@input.right"}
    files = [workflow(f"match-{n}", "matcher", **sides, **settings) for n, settings in enumerate(MATCHES.values())]
    columns = [{"name": "ref", "type": "integer", "required": True}, {"name": "state", "type": "text"}]
    upsert = {"operation": "upsert", "keys": ["ref"], "values": ["@input.ref"], "fields": {"state": "@now"}}
    for table in TABLE_SIZES:
        files += {"name": table, "fields": columns}, workflow(f"upsert-{table}", "custom-table", table=table, **upsert)
    for file in files:
        (folder / f"{file['name']}.json").write_text(json.dumps(file))


def ledgers() -> dict[str, object]:
    """The right side is the left in another order, with one record in ten unlike any there."""
    chance = random.Random(1)
    days = [str(date(2031, 1, 1) + timedelta(number)) for number in range(365)]

    def record(number: int) -> dict[str, object]:
        vendor, amount = f"v{chance.randrange(50)}", chance.randrange(10**6) / 100
        return {"ref": f"r{number}", "vendor": vendor, "amount": amount, "date": chance.choice(days)}

    left = [record(number) for number in range(RECORDS)]
    right = [record(RECORDS + number) if number % 10 == 0 else known for number, known in enumerate(left)]
    chance.shuffle(right)
    return json.loads(json.dumps({"left": left, "right": right}))  # Laid out in memory as if read from a file.


def stand_by(folder: str, longest_sec) -> None:
    async def keep_running() -> None:
        async with callboard.connect(data=folder) as board:
            while True:
                began = time.perf_counter()
                await board.execute("match-0", {"left": [], "right": []})
                longest_sec.value = max(longest_sec.value, time.perf_counter() - began)
                await asyncio.sleep(0.02)

    uvloop.run(keep_running())


def processor_sec(node: Node) -> float:
    return sum(psutil.Process(node.process.pid).cpu_times()[:2])


async def matches(node: Node, board: callboard.Board) -> None:
    given, processes = ledgers(), multiprocessing.get_context("spawn")
    longest_sec = processes.Value("d", 0.0)
    bystander = processes.Process(target=stand_by, args=(node.folder, longest_sec), daemon=True)
    bystander.start()
    while not longest_sec.value and bystander.is_alive():
        await asyncio.sleep(0.05)
    for number, name in enumerate(MATCHES):
        longest_sec.value, began, used_sec = 0.0, time.perf_counter(), processor_sec(node)
        pairs = len((await board.execute(f"match-{number}", given))["matched"])
        taken_sec = time.perf_counter() - began
        await asyncio.sleep(1)  # Filing the finished run may hold others up too.
        print(
            f"match, {name}: {pairs:,} pairs in {taken_sec:.2f} s; the node computed for "
            f"{processor_sec(node) - used_sec:.2f} s; another run took at most {longest_sec.value * 1000:.0f} ms"
        )
    bystander.kill()


async def upserts(node: Node, board: callboard.Board, table: str, size: int) -> None:
    await Tables.of(board.store).insert(table, [{"ref": number} for number in range(size)])

    async def upsert(number: int) -> float:
        began = time.perf_counter()
        await board.execute(f"upsert-{table}", {"ref": number * 7919 % size})
        return time.perf_counter() - began

    opening_sec = await upsert(0)
    median_sec = statistics.median([await upsert(number) for number in range(200)])
    used_sec = processor_sec(node)
    rate = await closed_loop(upsert, UPSERTS)
    print(
        f"upsert, {size:,} rows: {median_sec * 1000:.2f} ms one at a time; {rate:,.0f} a second at once, with "
        f"{(processor_sec(node) - used_sec) / UPSERTS * 1e6:.0f} µs of the node's processor each; "
        f"the first took {opening_sec * 1000:.0f} ms"
    )


async def main() -> None:
    with tempfile.TemporaryDirectory() as flows:
        write_files(Path(flows))
        # Each on a new store, so that none waits for the filing of another's runs.
        async with served(flows=Path(flows)) as (node, board):
            await matches(node, board)
        for table, size in TABLE_SIZES.items():
            async with served(flows=Path(flows)) as (node, board):
                await upserts(node, board, table, size)


if __name__ == "__main__":
    uvloop.run(main())
