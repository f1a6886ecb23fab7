"""A large fleet of monitors: its events a second, its memory, its recovery, its timers, and the size of its store."""

import argparse
import asyncio
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import nats
import uvloop
from extremes import serving
from scale import FLOWS, Node, closed_loop, served, slow_fsync

import callboard
from callboard.bus.nats.local_server import running_url

LANGUAGES = {"yaml": FLOWS, "python": FLOWS.with_name("entity_flows.py")}


class Fleet:
    """Each reading sets its monitor's timer anew."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.sent = 0
        self._dice = random.Random(0)
        self._sampled = Counter(dict.fromkeys(range(0, size, size // 64), 0))

    async def start(self, board: callboard.Board) -> float:
        return await closed_loop(lambda number: board.start("monitor", id=f"monitor-{number}"), self.size)

    async def report_in_turn(self, board: callboard.Board, events: int) -> float:
        return await closed_loop(lambda number: self._report(board, number % self.size), events)

    async def report_at_random(self, board: callboard.Board, events: int) -> float:
        return await closed_loop(lambda _: self._report(board, self._dice.randrange(self.size)), events)

    async def check(self, board: callboard.Board) -> None:
        counts = await asyncio.gather(*(board.run(f"monitor-{number}").request("count") for number in self._sampled))
        assert counts == list(self._sampled.values())

    async def _report(self, board: callboard.Board, number: int) -> None:
        await board.run(f"monitor-{number}").send("reading", {"bar": round(self._dice.uniform(1, 9), 2)})
        self.sent += 1
        if number in self._sampled:
            self._sampled[number] += 1


def peaks(node: Node) -> str:
    return f"at most {node.peak_mb:.0f} MB in the node and {node.server_peak_mb:.0f} MB in NATS"


async def monitors(options: argparse.Namespace) -> None:
    fleet, flows = Fleet(round(1_000_000 * options.scale)), LANGUAGES[options.language]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        async with served(folder, flows) as (node, board):
            print(f"{fleet.size:,} monitors, started at {await fleet.start(board):,.0f} a second; {peaks(node)}")
            rate = await fleet.report_in_turn(board, fleet.size)
            print(f"  an event to each in turn: {rate:,.0f} a second; {peaks(node)}")
            rate = await fleet.report_at_random(board, fleet.size // 2)
            print(f"  events to any at random: {rate:,.0f} a second; {peaks(node)}")
        began = time.perf_counter()
        async with served(folder, flows) as (node, board):
            await fleet.check(board)
            print(f"  from a kill of the node, and so of its server, to replies: {time.perf_counter() - began:.1f} s")
            rate = await fleet.report_at_random(board, fleet.size // 10)
            print(f"  events at random just after that: {rate:,.0f} a second; {peaks(node)}")


async def timers(options: argparse.Namespace) -> None:
    """A run's `now()` is when its timer was due, so lateness is read from the time of its end."""
    count = round(100_000 * options.scale)
    wait = {"wait_for": {"timeout_sec": "{{ due - now().timestamp() }}"}}
    async with serving("alarm", input={"due": 0}, main=wait) as (node, board):
        due = time.time() + 5 + count / 4000
        await closed_loop(lambda n: board.start("alarm", {"due": due + n / count}, id=f"alarm-{n}"), count)
        assert time.time() < due, "starting them took too long"
        await asyncio.sleep(due + 1 - time.time())
        await asyncio.gather(*(board.run(f"alarm-{count - 1 - number}").result() for number in range(32)))
        sampled = range(count - 1, 0, -count // 500)
        late = [(await board.run(f"alarm-{n}").status()).ended_at.timestamp() - due - n / count for n in sampled]
        print(f"{count:,} timers due in one second: late by {statistics.median(late):.1f} s, at most {max(late):.1f} s")
        print(f"  {peaks(node)}")


async def soak(options: argparse.Namespace) -> None:
    """History is kept for a minute. Events come flat out."""
    fleet = Fleet(round(1_000_000 * options.scale))
    with mock.patch.dict(os.environ, CALLBOARD_KEEP_FINISHED="60s"):
        async with served(flows=LANGUAGES[options.language]) as (node, board):
            await fleet.start(board)
            load = asyncio.create_task(fleet.report_at_random(board, 10**12))
            async with await nats.connect(running_url(Path(node.folder))) as client:
                for minute in range(1, options.minutes + 1):
                    assert not (await asyncio.wait([load], timeout=60))[0], load.exception()
                    stored_mb = (await client.jetstream().account_info()).storage / 2**20
                    memory = f"node {node.memory_mb:.0f} MB, NATS {node.server_mb:.0f} MB"
                    print(f"minute {minute}: {fleet.sent:,} events; {memory}, stored {stored_mb:.0f} MB", flush=True)
            load.cancel()


PARTS = {part.__name__: part for part in (monitors, timers, soak)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="of the number of monitors and timers")
    parser.add_argument("--language", choices=LANGUAGES, default="yaml", help="of the monitors")
    parser.add_argument("--fsync-ms", type=float, default=1, help="added to each fsync of the server")
    parser.add_argument("--minutes", type=int, default=20, help="of the soak")
    options = parser.parse_args()
    with slow_fsync(options.fsync_ms):
        for name in options.parts or PARTS:
            uvloop.run(PARTS[name](options))
