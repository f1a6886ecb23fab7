"""Simulated nodes, workers and clients on one store, and the things that can be done to them."""

import asyncio
import math
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import structs
from system.simulator.killer import Killer
from system.simulator.loop import Process
from system.simulator.network import Link, Server

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.execution.executor import Executor
from callboard.actors.runtime.execution.worker import running_worker
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.settings import Pace, Settings
from callboard.actors.runtime.storage.store_format import Unmigrated, read_store_format
from callboard.bus.store.store import Store
from callboard.host.connecting import board_on
from callboard.host.hosting import node_on
from callboard.sources.files import Sources
from callboard.spec.program.activities import ActivityType, RetryPolicy, Terms

SKEW_SEC = 0.05
UNSAFE = ("charge", "pay")

_PACES = (
    Pace(),
    Pace(interval_sec=0.3, idle_sec=0),
    Pace(journal_bytes=1, idle_sec=0),
    Pace(journal_bytes=3000),
)


@cache
def _sources():
    return Sources.of([Path(__file__).parent / "flows"])


class _WrongClock(Clock):
    def __init__(self, skew_sec, everybodys):
        self.step_sec = 0
        self._skew_sec, self._everybodys = skew_sec, everybodys

    def now_us(self):
        return self._everybodys.now_us() + round((self._skew_sec + self.step_sec) * 1e6)


class Member:
    def __init__(self, role, process, link, clock):
        self.role, self.process, self.link, self.clock = role, process, link, clock
        self.told_to_stop = asyncio.Event()
        self.node = self.task = None


class Cluster:
    def __init__(self, dice, faults, complain):
        self.dice = dice
        self.shared_clock = _WrongClock(0, Clock())
        """A step of this one moves the server's and every node's, as when all are on one machine."""
        self.server_clock = _WrongClock(0, self.shared_clock)
        self.server = Server(dice, self.server_clock.now_us, dice.choice((2**20, 2**20, 700)), faults)
        self.members = []
        self.processes = []
        self.calls = Counter()
        self.first_called_at = {}
        self.misleading = []
        """From when to when the clocks were wrong in a way that no node can see through."""
        self.struck_at_a_mark = 0
        """How many nodes were lost just while they tried out a run as poison."""
        self.has_workers = dice.random() < 0.5
        self.keep_finished_sec = dice.choice((1e6, 1e6, 15))
        self._complain = complain
        self._activities = {name: self._activity(name) for name in (*UNSAFE, "look_up")}
        self.killer = Killer(self)
        self._activities["convert"] = self.killer.activity

    def add_activity(self, declared):
        self._activities[declared.name] = declared

    def was_misled(self, since, until):
        return any(began <= until and since <= ended for began, ended in self.misleading)

    def has_checked_its_clock(self, member):
        drivers = member.node.drivers.values() if member.node else ()
        return any(driver._clock._check_at == math.inf for driver in drivers)

    def connect(self, name):
        process = Process(f"{name}-{len(self.processes)}")
        self.processes.append(process)
        return process, Link(self.server, process)

    async def deploy(self, partitions):
        self.partitions, store = partitions, Store(self.connect("deployer")[1])
        await read_store_format(store, partitions)
        await Catalog(store, {}).publish(list(_sources().publications.values()))

    def as_client(self, work):
        """Runs `work(board)` in a process of its own."""
        process, link = self.connect("client")

        async def main():
            while True:
                with suppress(Unmigrated):
                    async with board_on(Store(link)) as board:
                        return await work(board)
                await asyncio.sleep(0.5)

        return process.spawn(main())

    def start(self, role):
        clock = _WrongClock(self.dice.uniform(-SKEW_SEC, SKEW_SEC), self.shared_clock)
        member = Member(role, *self.connect(role), clock)
        settings = Settings(
            keep_finished_sec=self.keep_finished_sec,
            pace=self.dice.choice(_PACES),
            memory_bytes=self.dice.choice((0, 10**5, 10**8)),
            routes=(("pay", "far"), ("look_*", "far")) if self.has_workers else (),
        )
        member.task = member.process.spawn((self._node if role == "node" else self._worker)(member, settings))
        member.task.add_done_callback(self._ended)
        self.members.append(member)
        return member

    def _ended(self, task):
        if not task.cancelled() and task.exception() is not None:
            self._complain(task.exception())

    async def _node(self, member, settings):
        store, clock = Store(member.link), member.clock
        async with node_on(store, dict(self._activities), clock, settings, functions=_sources().workflows) as hosted:
            member.node = hosted.node
            hosted.node.failed.add_done_callback(lambda failed: self._complain(failed.result()))
            await member.told_to_stop.wait()
        await store.close()

    async def _worker(self, member, settings):
        store, executor = Store(member.link), Executor(self._activities, None)
        async with (
            board_on(store) as board,
            running_worker(store, board.session, executor, ["far"], self.dice.choice((1, 3, 50)), settings),
        ):
            await member.told_to_stop.wait()
        await store.close()

    def _activity(self, name):
        async def execute(given, _):
            self.calls[given["what"]] += 1
            self.first_called_at.setdefault(given["what"], asyncio.get_running_loop().time())
            await asyncio.sleep(self.dice.choice((0, 0, 0.01, 0.3, 2)))
            return given["what"]

        terms = Terms(structs.replace(RetryPolicy(), max_attempts=1, timeout_sec=None), name in UNSAFE)
        return ActivityType(name=name, fields=None, terms=lambda _: terms, execute=execute)
