"""Real nodes and workers on a real server or cluster, and the faults that can befall them."""

import asyncio
import json
import math
import os
import signal
import time
from contextlib import suppress
from itertools import count, cycle
from pathlib import Path
from typing import NamedTuple

import nats.errors
from support.fork_server import new_interpreter
from support.own_server import NatsServer
from system.faults import wrong_clock
from system.faults.load import HoldUp
from system.faults.nats_cluster import NatsCluster
from system.faults.network import DIRECTIONS, Network

FLOWS = Path(__file__).parent / "flows"
STORE_BYTES = 256 * 2**20

_CATCHING_UP_SEC = 30


class Terms(NamedTuple):
    lease_sec: float
    outage_sec: float = 0
    """The least that a leader stays away, so that what goes wrong only after a while is seen."""
    clock_step_sec: float = 0
    has_splits: bool = False


LONG = Terms(lease_sec=5, outage_sec=12, clock_step_sec=20, has_splits=True)


class Fleet:
    """Each fault returns when what it stopped has been started again. The loss of a leader gives its `HoldUp`."""

    def __init__(self, folder, dice, terms, *, is_clustered, fork_servers=()):
        """Without fork servers, each process is a new interpreter."""
        self.dice = dice
        self.running = {"node": [], "worker": []}
        self._folder = Path(folder).resolve()
        self._terms = terms
        self._lease_sec = terms.lease_sec
        self._numbers = count()
        self._popens = cycle([server.popen for server in fork_servers] or [new_interpreter])
        self._everybody = []
        self._links = {}
        self._clock_errors = {}
        self._network = Network() if terms.has_splits else None
        self._cluster = NatsCluster(folder, self._network) if is_clustered else None
        self._server = NatsServer(self._folder, "", f"sync_interval: always\nmax_file_store: {STORE_BYTES}")

    @property
    def url(self):
        return (self._cluster or self._server).url

    @property
    def faults(self):
        faults = [self.kill_a_node, self.freeze_a_node, self.kill_a_worker, self.freeze_a_worker, self.restart_nats]
        faults += [self.kill_the_leader, self.freeze_the_leader] if self._cluster else [self.fill_the_store]
        if self._terms.clock_step_sec:
            faults += [self.step_a_clock_ahead, self.step_a_clock_back]
        if self._network:
            faults += [self.cut_off_a_node, self.cut_off_a_worker]
        if self._network and self._cluster:
            faults += [self.drop_a_link, self.cut_off_the_leader, self.cut_off_the_leader_one_way]
        return faults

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
        if self._network:
            self._network.close()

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
        url, links = self.url, []
        if self._network and self._cluster:
            links = [self._network.link_to(server.port) for server in self._cluster.servers]
            url = ",".join(map(self._cluster.url_at, links))
        elif self._network:
            links = [self._network.link_to(self._server.port)]
            url = f"nats://127.0.0.1:{links[0]}"
        clock_error = wrong_clock.ClockError(log.with_suffix(".clock"))
        command = ["-P", wrong_clock.__file__, *map(str, (log.with_suffix(".clock"), *arguments))]
        settings = {"CALLBOARD_NATS": url, "CALLBOARD_LEASE": str(self._lease_sec), "no_proxy": "127.0.0.1"}
        with log.open("wb") as out, Path(os.devnull).open("rb") as nothing:  # noqa: ASYNC230
            streams = {"stdin": nothing, "stdout": out, "stderr": out}
            process = next(self._popens)(command, cwd=self._folder, env=os.environ | settings, **streams)
        self._links[process], self._clock_errors[process] = links, clock_error
        self._everybody.append(process)
        while "ready" not in log.read_text():
            assert process.poll() is None, log.read_text()
            await asyncio.sleep(0.05)
        self.running[role].append(process)

    async def restart_in_order(self, load):
        for role, processes in self.running.items():
            for process in processes.copy():
                await load.until_all_go_on()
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
        return await self._do_without_a_server(load, leader.start)

    async def freeze_the_leader(self, load):
        leader = await self._leader()
        leader.freeze()
        return await self._do_without_a_server(load, leader.thaw)

    async def cut_off_the_leader(self, load):
        self._cluster.cut_off(await self._leader())
        return await self._do_without_a_server(load, self._network.heal)

    async def cut_off_the_leader_one_way(self, load):
        self._cluster.cut_off(await self._leader(), **{self.dice.choice(("can_send", "can_hear")): True})
        return await self._do_without_a_server(load, self._network.heal)

    async def drop_a_link(self, load):
        """Between a node and a server that it uses. It can reach the others."""
        links = self._links[self.dice.choice(self.running["node"])]
        self._network.drop(max(links, key=self._network.connections), self._some_directions())
        await load.until_all_go_on()
        await asyncio.sleep(self._lease_sec)
        self._network.heal()

    async def cut_off_a_node(self, load):
        await self._cut_off("node", load)

    async def cut_off_a_worker(self, load):
        await self._cut_off("worker", load)

    async def step_a_clock_ahead(self, load):
        await self._step_a_clock(self._terms.clock_step_sec, load)

    async def step_a_clock_back(self, load):
        await self._step_a_clock(-self._terms.clock_step_sec, load)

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

    async def _do_without_a_server(self, load, bring_back):
        load.longest_hold_up, began = HoldUp(0.0, ""), time.time()
        await asyncio.gather(load.until_all_answer(), asyncio.sleep(self._terms.outage_sec))
        await load.until_all_go_on()
        hold_up = load.longest_hold_up._replace(elections_sec=self._cluster.last_election() - began)
        await asyncio.to_thread(bring_back)
        await self._heal(load)
        return hold_up

    async def _cut_off(self, role, load):
        """From every server, until the others have taken its work over."""
        directions = self._some_directions()
        for link in self._links[self.dice.choice(self.running[role])]:
            self._network.drop(link, directions)
        await asyncio.sleep(self._lease_sec * self.dice.uniform(1.2, 1.6))
        await load.until_all_answer()
        self._network.heal()

    def _some_directions(self):
        return self.dice.sample(DIRECTIONS, self.dice.choice((1, 1, 2)))

    async def _step_a_clock(self, seconds, load):
        clock_error = self._clock_errors[self.dice.choice(self.running["node"])]
        load.clocks_right_since = math.inf
        clock_error.set(seconds)
        await asyncio.sleep(self._lease_sec * self.dice.uniform(0.3, 0.6))
        await load.until_all_answer()
        clock_error.set(0)
        load.clocks_right_since = time.monotonic()
        await asyncio.gather(*(load.nap() for _ in range(20)))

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
