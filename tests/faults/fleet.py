"""Real nodes and workers on a real server or cluster, and the faults that can befall them."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import nats.errors
from faults.nats_cluster import NatsCluster
from own_server import NatsServer

FLOWS = Path(__file__).parent / "flows"
STORE_BYTES = 256 * 2**20

_CATCHING_UP_SEC = 30


class Fleet:
    """Each fault returns when what it stopped has been started again."""

    def __init__(self, folder, dice, *, is_clustered, lease_sec):
        self.dice = dice
        self.running = {"node": [], "worker": []}
        self._folder = Path(folder)
        self._lease_sec = lease_sec
        self._numbers = count()
        self._everybody = []
        self._cluster = NatsCluster(folder) if is_clustered else None
        self._server = NatsServer(self._folder, "", f"sync_interval: always\nmax_file_store: {STORE_BYTES}")

    @property
    def url(self):
        return (self._cluster or self._server).url

    @property
    def faults(self):
        common = [self.kill_a_node, self.freeze_a_node, self.kill_a_worker, self.freeze_a_worker, self.restart_nats]
        return common + ([self.kill_the_leader, self.freeze_the_leader] if self._cluster else [self.fill_the_store])

    async def __aenter__(self):
        try:
            await asyncio.to_thread((self._cluster or self._server).start)
            await self.start("node")
            await asyncio.gather(self.start("node"), self.start("worker"), self.start("worker"))
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_):
        for process in self._everybody:
            process.kill()
            process.wait()
        (self._cluster or self._server).kill()

    def check(self):
        """None has ended by itself, or has met what it did not expect."""
        for log in self._folder.glob("*.out"):
            assert "Traceback" not in log.read_text(), log.read_text()
        assert all(process.poll() is None for processes in self.running.values() for process in processes)

    async def start(self, role):
        replicas = ("--replicas", "3") if self._cluster else ()
        node = ("serve", FLOWS, "--http", "off", "--route", "nats.*=far", *replicas)
        arguments = node if role == "node" else ("worker", FLOWS / "chores.py", "--queue", "far")
        log = self._folder / f"{role}-{next(self._numbers)}.out"
        settings = {"CALLBOARD_NATS": self.url, "CALLBOARD_LEASE": str(self._lease_sec), "no_proxy": "127.0.0.1"}
        with log.open("wb") as out:
            process = subprocess.Popen(  # noqa: ASYNC220
                [sys.executable, "-m", "callboard", *arguments], env=os.environ | settings, stdout=out, stderr=out
            )
        self._everybody.append(process)
        while "ready" not in log.read_text():
            assert process.poll() is None, log.read_text()
            await asyncio.sleep(0.05)
        self.running[role].append(process)

    async def restart_in_order(self):
        for role, processes in self.running.items():
            for process in processes.copy():
                processes.remove(process)
                process.terminate()
                assert await asyncio.to_thread(process.wait) == 0
                await self.start(role)

    async def kill_a_node(self, _):
        await self._kill("node")

    async def kill_a_worker(self, _):
        await self._kill("worker")

    async def freeze_a_node(self, _):
        await self._freeze("node")

    async def freeze_a_worker(self, _):
        await self._freeze("worker")

    async def restart_nats(self, load):
        servers = self._cluster.servers if self._cluster else [self._server]
        for server in servers:
            server.kill()
        await asyncio.sleep(self.dice.random())
        for server in servers:
            await asyncio.to_thread(server.start)
        if self._cluster:
            await self._heal(load)

    async def _heal(self, load):
        """Now and then a 2.10 server never catches up after a fault. Work must go on all the same. The server is then
        restarted, as an operator would, for the next fault would take the cluster's majority away."""
        await load.until_all_answer()
        deadline = time.monotonic() + _CATCHING_UP_SEC
        while laggards := await asyncio.to_thread(self._cluster.laggards):
            if time.monotonic() > deadline:
                print(
                    f"{laggards[0].name} has not caught up: {laggards[0].report('/healthz?details=true')}", flush=True
                )
                laggards[0].kill()
                await asyncio.to_thread(laggards[0].start)
                deadline = time.monotonic() + _CATCHING_UP_SEC
            await asyncio.sleep(0.1)
        await asyncio.to_thread(self._cluster.check_replicas)

    async def kill_the_leader(self, load):
        leader = await self._leader()
        leader.kill()
        await load.until_all_answer()  # From the two that are left.
        await asyncio.to_thread(leader.start)
        await self._heal(load)

    async def freeze_the_leader(self, load):
        leader = await self._leader()
        leader.freeze()
        await load.until_all_answer()
        leader.thaw()
        await self._heal(load)

    async def fill_the_store(self, load):
        """Another tenant of the server takes all the room there is, for a while."""
        await load.nats.request("$JS.API.STREAM.CREATE.BALLAST", json.dumps({"name": "BALLAST"}).encode(), timeout=30)
        stream = load.nats.jetstream(timeout=30)
        for size in (2**19, 2**12):
            with suppress(nats.errors.Error):
                for _ in range(2 * STORE_BYTES // size):
                    await stream.publish("BALLAST", bytes(size))
                raise AssertionError("the store never filled")
        await asyncio.sleep(1 + self.dice.random())
        await load.nats.request("$JS.API.STREAM.DELETE.BALLAST", timeout=30)

    async def _leader(self):
        stream = self.dice.choice(
            ("callboard_journal_0", "callboard_journal_1", "callboard_mail_0", "KV_callboard_runs")
        )
        return await asyncio.to_thread(self._cluster.leader, stream)

    async def _kill(self, role):
        process = self.running[role].pop(self.dice.randrange(len(self.running[role])))
        process.kill()
        process.wait()
        await asyncio.sleep(self.dice.random())
        await self.start(role)

    async def _freeze(self, role):
        process = self.dice.choice(self.running[role])
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(self._lease_sec * self.dice.uniform(1.2, 1.6))
        process.send_signal(signal.SIGCONT)
