"""A node at the ends of its range: a large run, very many rules or triggers, a slow disk, a soak."""

import argparse
import asyncio
import json
import os
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from unittest import mock

import nats
import uvloop
from scale import KEYS, Node, closed_loop, served, slow_fsync

import callboard
from callboard.bus.nats.local_server import running_url

TELL = {"event_type": "tell", "action": {"emit_event": {"reply_to": "{{ event }}", "data": "{{ count }}"}}}
COUNT = {"set": [{"count": "{{ count + 1 }}"}]}


@asynccontextmanager
async def serving(
    name: str, metadata: dict | None = None, **body: object
) -> AsyncIterator[tuple[Node, callboard.Board]]:
    with tempfile.TemporaryDirectory() as folder:
        header = {"schema_version": "2.0.0", "workflow_name": name, "metadata": metadata or {}}
        (flow := Path(folder) / f"{name}.yaml").write_text(json.dumps({"header": header, **body}))
        async with served(flows=flow) as node_and_board:
            yield node_and_board


def machine(*triggers: dict) -> dict:
    states, transitions = [{"name": "open"}], [{"trigger": trigger} for trigger in (*triggers, TELL)]
    return {"state_machine": {"initial_state": "open", "states": states, "transitions": transitions}}


async def median_ms(call: Callable[[int], Awaitable[object]], count: int = 200) -> float:
    times = []
    for number in range(count):
        began = time.perf_counter()
        await call(number)
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


async def context(_: float) -> None:
    for size in (1, 100_000):
        rows = [{"id": number, "text": "x" * 85} for number in range(size)]
        main = machine({"event_type": "add", "action": COUNT})
        async with serving("heavy", input={"rows": []}, context={"count": 0}, main=main) as (_, board):
            run = await board.start("heavy", {"rows": rows})
            rate = await closed_loop(lambda _, run=run: run.send("add"), 100_000)
            latency_ms = await median_ms(lambda _, run=run: run.request("tell"))
            print(
                f"one run with {size / 10_000:.0f} MB of context: {rate:,.0f} events/s; a request {latency_ms:.2f} ms"
            )


async def rules(_: float) -> None:
    for count in (10, 1000):
        written = [
            {
                "id": f"rule-{n}",
                "if": {"with_facts": [f"f{n}"], "expression": f"{{{{ f{n} > 0 }}}}"},
                "then": {"actions": [COUNT]},
            }
            for n in range(count)
        ]
        written.append(
            {
                "id": "end",
                "if": {"with_facts": ["stop"], "expression": "{{ stop }}"},
                "then": {"set_facts": [{"over": True}]},
            }
        )
        main = {"rules_engine": {"input": {"keep_alive": True, "terminate_facts": ["over"]}, "rules": written}}
        async with serving("watch", context={"count": 0}, output="{{ count }}", main=main) as (_, board):
            run = await board.start("watch")
            rate = await closed_loop(
                lambda n, run=run, count=count: run.send("set_facts", {f"f{n % count}": n + 1}), 30_000
            )
            await run.send("set_facts", {"stop": True})
            assert await run.result() == 30_000
            print(f"{count:,} rules, one of which each fact concerns: {rate:,.0f} facts a second")


async def triggers(_: float) -> None:
    ways = {
        "by event type": lambda n: {"event_type": f"add.{n}"},
        "by match_expression": lambda n: {"match_expression": f'{{{{ event["data"] == {n} }}}}'},
    }
    for (way, selector), count in ((way, count) for way in ways.items() for count in (10, 1000)):
        action = {"topic": "default", "action": "start_or_deliver"}
        written = [action | selector(n) | {"workflow_id": f"key-{n % 10}"} for n in range(count)]
        main = machine(*({"event_type": f"add.{n}", "action": COUNT} for n in range(count)))
        async with serving("sink", {"triggers": written}, context={"count": 0}, main=main) as (_, board):
            began, events = time.perf_counter(), 5000
            await closed_loop(lambda n, count=count: board.emit("default", f"add.{n % count}", n % count), events)
            await board.list()
            while sum([await board.run(f"key-{n}").request("tell") for n in range(10)]) < events:
                await asyncio.sleep(0.01)
            print(
                f"{count:,} triggers on one topic, {way}: {events / (time.perf_counter() - began):,.0f} events a second"
            )


async def slow_disk(_: float) -> None:
    with slow_fsync(5):
        async with served() as (_, board):
            alone_ms = await median_ms(lambda number: board.execute("steps", {"x": number}), 50)
            rate = await closed_loop(lambda number: board.execute("steps", {"x": number}, id=f"run-{number}"), 20_000)
            print(f"with an fsync of 5 ms: {rate:,.0f} workflows a second; one at a time {alone_ms:.0f} ms")
            runs = [await board.start("counter") for _ in range(KEYS)]
            rate = await closed_loop(lambda n: runs[n % KEYS].send("add", {"amount": 1}, topic="counters"), 50_000)
            print(f"  {rate:,.0f} events a second")
            rate = await closed_loop(lambda _: board.start("waiter"), 20_000)
            print(f"  {rate:,.0f} starts a second of runs that go on to wait")


async def soak(scale: float) -> None:
    """Short workflows and events to long-lived runs, flat out, with what has ended kept for 30 s."""
    with mock.patch.dict(os.environ, CALLBOARD_KEEP_FINISHED="30s"):
        async with served() as (node, board):
            client = await nats.connect(running_url(node.folder))
            runs, done = [await board.start("counter") for _ in range(KEYS)], 0

            async def work(number: int) -> None:
                nonlocal done
                await board.execute("steps", {"x": number}, id=f"run-{number}")
                await runs[number % KEYS].send("add", {"amount": 1}, topic="counters")
                done += 1

            load = asyncio.create_task(closed_loop(work, 10**12))
            for minute in range(1, round(10 * scale) + 1):
                await asyncio.sleep(60)
                stored_mb = (await client.jetstream().account_info()).storage / 2**20
                memory = f"node {node.memory_mb:.0f} MB, NATS {node.server_mb:.0f} MB"
                print(
                    f"minute {minute}: {done:,} workflows and events; {memory}, stored {stored_mb:.0f} MB", flush=True
                )
            load.cancel()
            await client.close()


PARTS = {part.__name__: part for part in (context, rules, triggers, slow_disk, soak)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="of the soak")
    options = parser.parse_args()
    for name in options.parts or PARTS:
        uvloop.run(PARTS[name](options.scale))
