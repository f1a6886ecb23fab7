"""What goes wrong, and when."""

import asyncio
import math

from support.format_1 import downgrade

from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store

_STOP_SEC = 100


class Havoc:
    def __init__(self, cluster, faults):
        self._cluster = cluster
        self._dice = cluster.dice
        self._faults = faults
        self._ongoing = []

    async def wreak(self, *, is_gentle, only_kills=False):
        """Gentle havoc only starts and stops processes in order, which must cost nothing at all."""
        dice, server = self._dice, self._cluster.server
        kinds = [self._rolling_restart, self._grow]
        if only_kills:
            kinds = [self._crash, self._crash, self._crash, self._rolling_restart]
        elif not is_gentle:
            server.mishap_rate = dice.choice((0, 0.002, 0.02))
            kinds += [self._crash, self._crash, self._freeze, self._freeze, self._cut_off, self._outage, self._fill]
        for _ in range(dice.randint(2, 8)):
            await asyncio.sleep(dice.expovariate(dice.choice((1, 1, 10))))
            kind = dice.choice(kinds)
            members = [member for member in self._cluster.members if member.process.is_running]
            if members := [member for member in members if not member.process.fuse]:
                self._faults[kind.__name__.strip("_").replace("_", " ")] += 1
                self._ongoing.append(asyncio.create_task(kind(dice.choice(members))))
        await asyncio.gather(*self._ongoing)
        server.mishap_rate = 0

    async def upgrade(self):
        """All crash and leave a store in format 1. So do some of the nodes that come to migrate it."""
        cluster, dice = self._cluster, self._dice
        await asyncio.sleep(dice.uniform(0.5, 6))
        roles = [member.role for member in cluster.members]
        while cluster.members:
            cluster.members.pop().process.freeze()
        await asyncio.sleep(0.1)
        await downgrade(Store(cluster.server.broker), cluster.partitions)
        self._faults["migration"] += 1
        cluster.server.mishap_rate = dice.choice((0, 0.02))
        for _ in range(dice.randint(0, 3)):
            migrator = cluster.start("node")
            marker = await cluster.server.broker.read_last(Keyspace.META, "store")
            while migrator.node is None and await cluster.server.broker.read_last(Keyspace.META, "store") == marker:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await self._between_any_two_steps(migrator, 600)
            self._faults["crash in a migration"] += migrator.node is None
            cluster.members.remove(migrator)
            if dice.random() < 0.5:  # It was only frozen, and wakes while another is at it, or after.
                self._ongoing.append(asyncio.create_task(self._thaw(migrator)))
        nodes = [cluster.start(role) for role in roles if role == "node"]
        while not any(member.node for member in nodes):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        for role in roles[len(nodes) :]:
            cluster.start(role)

    async def _between_any_two_steps(self, member, most=200):
        """Freezes it after a number of its own callbacks, so that busy moments are as likely as they are many."""
        frozen = asyncio.Event()
        member.process.fuse = self._dice.randrange(most), lambda: (member.process.freeze(), frozen.set())
        await frozen.wait()
        self._note_if_at_a_mark(member)

    def _note_if_at_a_mark(self, member):
        if member.node is not None:
            services = member.node._services
            self._cluster.struck_at_a_mark += services.isolation_lock.locked() or services.trial_lock.locked()

    async def _crash(self, member):
        self._cluster.members.remove(member)
        await self._between_any_two_steps(member)
        await asyncio.sleep(self._dice.choice((0, 1, 6)))
        self._cluster.start(member.role)

    async def _freeze(self, member):
        self._cluster.members.remove(member)
        await self._between_any_two_steps(member)
        await self._thaw(member)

    async def _thaw(self, member):
        await asyncio.sleep(self._dice.choice((0.5, 3, 7, 12)))
        member.process.thaw()
        self._cluster.members.append(member)

    async def _rolling_restart(self, member):
        self._cluster.members.remove(member)
        overlaps = self._dice.random() < 0.5
        if overlaps:
            self._cluster.start(member.role)
        member.told_to_stop.set()
        async with asyncio.timeout(_STOP_SEC):
            await asyncio.wait([member.task])
        member.process.freeze()
        if not overlaps:
            self._cluster.start(member.role)

    async def _grow(self, member):
        self._cluster.start(member.role)

    async def black_out(self, seconds):
        self._faults["blackout"] += 1
        await asyncio.gather(*(self._cut_off(member, seconds) for member in self._cluster.members))

    async def _cut_off(self, member, seconds=None):
        member.link.is_cut = True
        await asyncio.sleep(seconds or self._dice.choice((1, 8)))
        self._note_if_at_a_mark(member)
        member.link.is_cut = False

    async def _outage(self, _):
        self._cluster.server.is_down = True
        await asyncio.sleep(self._dice.choice((0.2, 7)))
        self._cluster.server.restart()

    async def step_clocks(self):
        dice, cluster = self._dice, self._cluster
        for _ in range(dice.randint(1, 3)):
            await asyncio.sleep(dice.uniform(0, 2))
            if nodes := self._nodes():
                node = dice.choice(nodes)
                clock = dice.choice((node.clock, cluster.server_clock, cluster.shared_clock))
                is_seen_through = clock is node.clock and cluster.has_checked_its_clock(node)
                # What a clock that misleads has set is late by as much, so those steps are short enough to wait out.
                step_sec = dice.choice((-1, 1, 1)) * dice.choice((3, 15, 3600 if is_seen_through else 30))
                await self._step([clock], step_sec, dice.choice((0.5, 2, 5)), is_seen_through=is_seen_through)

    async def set_own_clocks_ahead(self):
        await asyncio.sleep(self._dice.uniform(0.5, 2))
        clocks = [node.clock for node in self._nodes() if self._cluster.has_checked_its_clock(node)]
        await self._step(clocks, 3600, 5, is_seen_through=True)

    async def set_all_clocks_ahead(self):
        await asyncio.sleep(self._dice.uniform(0, 1))
        await self._step([self._cluster.shared_clock], 30, 2, is_seen_through=False)

    def _nodes(self):
        return [member for member in self._cluster.members if member.role == "node"]

    async def _step(self, clocks, step_sec, for_sec, *, is_seen_through):
        """A node sees through a step of its own clock, once it has compared that with the server's."""
        loop = asyncio.get_running_loop()
        self._faults["step of a clock"] += 1
        spell = [loop.time(), math.inf]
        if not is_seen_through:
            self._cluster.misleading.append(spell)
        for clock in clocks:
            clock.step_sec = step_sec
        await asyncio.sleep(for_sec)
        for clock in clocks:
            clock.step_sec = 0
        spell[1] = loop.time()

    async def _fill(self, _):
        self._cluster.server.is_full = True
        await asyncio.sleep(self._dice.choice((0.2, 7)))
        self._cluster.server.is_full = False
