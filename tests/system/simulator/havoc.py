"""What goes wrong, and when."""

import asyncio
import math

_STOP_SEC = 100


class Havoc:
    def __init__(self, cluster, faults):
        self._cluster = cluster
        self._dice = cluster.dice
        self._faults = faults
        self._ongoing = []

    async def wreak(self, *, is_gentle):
        """Gentle havoc only starts and stops processes in order, which must cost nothing at all."""
        dice, server = self._dice, self._cluster.server
        kinds = [self._rolling_restart, self._grow]
        if not is_gentle:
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

    async def _between_any_two_steps(self, member):
        """Freezes it after a number of its own callbacks, so that busy moments are as likely as they are many."""
        frozen = asyncio.Event()
        member.process.fuse = self._dice.randrange(200), lambda: (member.process.freeze(), frozen.set())
        await frozen.wait()
        self._note_if_at_a_mark(member)

    def _note_if_at_a_mark(self, member):
        self._cluster.struck_at_a_mark += member.node is not None and member.node._services.isolation_lock.locked()

    async def _crash(self, member):
        self._cluster.members.remove(member)
        await self._between_any_two_steps(member)
        await asyncio.sleep(self._dice.choice((0, 1, 6)))
        self._cluster.start(member.role)

    async def _freeze(self, member):
        self._cluster.members.remove(member)
        await self._between_any_two_steps(member)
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

    async def _cut_off(self, member):
        member.link.is_cut = True
        await asyncio.sleep(self._dice.choice((1, 8)))
        self._note_if_at_a_mark(member)
        member.link.is_cut = False

    async def _outage(self, _):
        self._cluster.server.is_down = True
        await asyncio.sleep(self._dice.choice((0.2, 7)))
        self._cluster.server.restart()

    async def step_clocks(self):
        for _ in range(self._dice.randint(1, 3)):
            await asyncio.sleep(self._dice.uniform(0, 2))
            if nodes := [member for member in self._cluster.members if member.role == "node"]:
                self._faults["step of a clock"] += 1
                await self._step_a_clock(self._dice.choice(nodes))

    async def _step_a_clock(self, member):
        """A node sees through a step of its own clock, once it has compared that with the server's."""
        dice, cluster, loop = self._dice, self._cluster, asyncio.get_running_loop()
        clock = dice.choice((member.clock, cluster.server_clock, cluster.shared_clock))
        is_seen_through = clock is member.clock and cluster.has_checked_its_clock(member)
        spell = [loop.time(), math.inf]
        if not is_seen_through:
            cluster.misleading.append(spell)
        # What is set by a clock that misleads is late by as much, so those steps are short enough to be waited out.
        clock.step_sec = dice.choice((-1, 1, 1)) * dice.choice((3, 15, 3600 if is_seen_through else 30))
        await asyncio.sleep(dice.choice((0.5, 2, 5)))
        clock.step_sec = 0
        spell[1] = loop.time()

    async def _fill(self, _):
        self._cluster.server.is_full = True
        await asyncio.sleep(self._dice.choice((0.2, 7)))
        self._cluster.server.is_full = False
