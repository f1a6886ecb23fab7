"""Membership: who is there. It only decides who tries for a partition, and when a holder's attempts are given up.

Every member appends a heartbeat to one list, and follows that list. Silence is counted in the reader's own heartbeats
and not in time, so nobody is taken for gone because the broker was away, or because the reader itself was frozen.
"""

import asyncio
import math
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from msgspec import Struct, structs

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.catalog.misfits import Misfits
from callboard.actors.runtime.catalog.publications import FunctionName
from callboard.actors.runtime.cluster.code import Code
from callboard.actors.runtime.protocol.formats import Unreadable, dump, loader
from callboard.bus.broker import Feed, Item, Keyspace
from callboard.bus.store.store import Store

HEARTBEATS_PER_LEASE = 5

_KEY = "beats"
_LEAVING_SEC = 2
_HEARTBEATS_KEPT = 30
_HEARTBEATS_REMEMBERED = 3600
_HEARTBEATS_TO_BE_SURE = 2
"""After two of a reader's own heartbeats, it has seen each heartbeat that was stored before the first."""
_HEARTBEATS_SURELY_THERE = 3
"""Nobody is given up sooner than this after a heartbeat: five of a reader's own take at least 3.6 intervals."""
_LONGEST_BELIEVED_GAP = 3
"""In intervals, between two heartbeats of the list. A longer one may be a step of the server's clock."""

Role = Literal["node", "worker", "backup"]
Phase = Literal["serving", "leaving", "left", "holding_still"]
"""With the last, a backup asks all partitions to commit nothing."""


class Findings(Fact, frozen=True):
    """Of a node's check of its code against the live runs."""

    unchecked: int = 0
    misfits: dict[FunctionName, Misfits] = {}


class Heartbeat(Fact, frozen=True):
    member: str
    role: Role
    host: str
    pid: int
    started_at_us: int
    phase: Phase = "serving"
    number: int = 0
    sent_at_us: int = 0
    partitions: tuple[int, ...] = ()
    queues: tuple[str, ...] = ()
    attempts: int = 0
    totals: dict[str, int] = {}
    request_group: int = 0
    """See `node/request_group.py`. Workers pass it on too, so that it outlasts a time without nodes."""
    takes_partitions: bool = True
    code: Code = Code()
    findings: Findings = Findings()

    @property
    def in_words(self) -> str:
        return f"the {self.role} {self.member} (pid {self.pid} on {self.host})"


load_heartbeat = loader(Heartbeat)


class Member(Struct):
    heartbeat: Heartbeat | None
    """None for one that is known only by its name."""
    stored_at_us: int = 0
    missed: int = 0
    has_died: bool = False
    listed_at_us: int = 0
    """By the list's own time."""


def first_heartbeat(member: str, role: Role, now_us: int) -> Heartbeat:
    return Heartbeat(member, role, _host(), os.getpid(), now_us)


def _host() -> str:
    return socket.gethostname()


def _process_is_gone(heartbeat: Heartbeat) -> bool:
    """Spares a restart on the same machine the wait for a lease."""
    if heartbeat.host != _host():
        return False
    if heartbeat.pid == os.getpid():  # In a container each start has the same one.
        return heartbeat.member not in Membership.in_this_process
    try:
        os.kill(heartbeat.pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


async def last_heartbeats(store: Store) -> list[Heartbeat]:
    """For an outsider: each member's latest, of the last half minute that anybody was there."""
    heartbeats: dict[str, Heartbeat] = {}
    async for _, item in store.scan(Keyspace.MEMBERS, _KEY):
        with suppress(Unreadable):
            heartbeat = load_heartbeat(item.data)
            heartbeats[heartbeat.member] = heartbeat
    return [
        heartbeat for heartbeat in heartbeats.values() if heartbeat.phase != "left" and not _process_is_gone(heartbeat)
    ]


class Membership:
    in_this_process: set[str] = set()

    def __init__(
        self, store: Store, lease_sec: float, describe: Callable[[], Heartbeat], on_change: Callable[[], None]
    ):
        self.me = describe().member
        self.request_group = 0
        self.watchers: set[Callable[[], None]] = set()
        self._store = store
        self._lease_sec = lease_sec
        self._interval_sec = lease_sec / HEARTBEATS_PER_LEASE
        self._describe = describe
        self._on_change = on_change
        self._members: dict[str, Member] = {}
        self._last_stored_at_us = self._list_time_us = 0
        """The second runs with the server's clock from one heartbeat to the next, but never jumps or goes back."""
        self._own_sequences: deque[int] = deque()
        self.heartbeats_sent = self.heartbeats_back = 0
        self._sent_at: deque[tuple[int, float, float]] = deque(maxlen=_HEARTBEATS_KEPT)
        """The number of each heartbeat on its way, and both clocks: the steady one stands still while a machine
        sleeps."""
        self._sure_until = self._sure_until_by_wall = -math.inf
        self._brokers_lead_us: int | None = None
        """Of the broker's clock over the steady one."""
        self._stored_request_group = 0
        self._wants_new_request_group = False
        self._heard_back = asyncio.Event()
        self._hurry = asyncio.Event()
        self._feed: Feed | None = None
        self._beating: asyncio.Task[None] | None = None

    async def join(self) -> None:
        self.in_this_process.add(self.me)
        self._feed = await self._store.follow(Keyspace.MEMBERS, _KEY, 0, self._receive)
        self._beating = asyncio.create_task(self._keep_beating())
        await self._heard_back.wait()

    def heartbeat_soon(self) -> None:
        self._hurry.set()

    @property
    def is_surely_there(self) -> bool:
        """Whether one of its heartbeats is so fresh that nobody can have given it up."""
        return time.monotonic() < self._sure_until and time.time() < self._sure_until_by_wall

    @property
    def agrees_on_request_group(self) -> bool:
        groups = {self._stored_request_group, *(heartbeat.request_group for heartbeat in self.others("node"))}
        return groups == {self.request_group}

    def brokers_time_us(self) -> int | None:
        """As the timestamps of its heartbeats show it, and if anything a little behind."""
        return None if self._brokers_lead_us is None else self._brokers_lead_us + round(time.monotonic() * 1e6)

    def change_request_group(self) -> None:
        """Once its next heartbeat is back: nobody could join the new group while the member list takes no
        heartbeats."""
        self._wants_new_request_group = True
        self.heartbeat_soon()

    async def leave(self) -> None:
        """Only once all its mail is stored: whatever it has not reported by then counts as lost."""
        await self.drop_out()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LEAVING_SEC):
                await self._send(structs.replace(self._describe(), phase="left", partitions=()))

    async def drop_out(self) -> None:
        self.in_this_process.discard(self.me)
        if self._beating is not None:
            self._beating.cancel()
        if self._feed is not None:
            await self._feed.stop()

    def others(self, role: Role) -> list[Heartbeat]:
        """Those that are there."""
        return [
            heartbeat
            for name, member in self._members.items()
            if (heartbeat := member.heartbeat) is not None and heartbeat.role == role and name != self.me
            if not member.has_died and member.missed < HEARTBEATS_PER_LEASE
        ]

    def silence_sec(self, name: str) -> float:
        """Infinite for one that will never be heard again."""
        member = self._members.setdefault(name, Member(None))
        if member.has_died or (member.heartbeat is None and member.missed >= _HEARTBEATS_TO_BE_SURE):
            return math.inf
        # The first may have come just after its own.
        return 0.0 if member.missed < _HEARTBEATS_TO_BE_SURE else member.missed / HEARTBEATS_PER_LEASE * self._lease_sec

    def has_left(self, name: str) -> bool:
        member = self._members.get(name)
        return member is not None and member.heartbeat is not None and member.heartbeat.phase == "left"

    async def _keep_beating(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._hurry.clear()
            due = loop.call_later(self._interval_sec, self._hurry.set)
            try:
                await self._send(self._describe())
                if len(self._own_sequences) >= 2 * _HEARTBEATS_KEPT:
                    oldest = [self._own_sequences.popleft() for _ in range(_HEARTBEATS_KEPT)]
                    await self._store.trim(Keyspace.MEMBERS, _KEY, oldest[-1])
                await self._hurry.wait()
            finally:
                due.cancel()

    async def _send(self, heartbeat: Heartbeat) -> None:
        self.heartbeats_sent += 1
        self._sent_at.append((self.heartbeats_sent, time.monotonic(), time.time()))
        heartbeat = structs.replace(heartbeat, number=self.heartbeats_sent, request_group=self.request_group)
        await self._store.append(Keyspace.MEMBERS, _KEY, dump(heartbeat))

    def _receive(self, item: Item) -> None:
        if self._feed is not None:  # Or else the next item says so for both.
            self._feed.consumed(item)
        try:
            heartbeat = load_heartbeat(item.data)
        except Unreadable:
            return
        known = self._members.get(heartbeat.member)
        if known is not None and known.heartbeat is not None and known.heartbeat.number >= heartbeat.number:
            return  # A write that had timed out.
        gap_us, self._last_stored_at_us = item.stored_at_us - self._last_stored_at_us, item.stored_at_us
        self._list_time_us += min(max(gap_us, 0), math.ceil(_LONGEST_BELIEVED_GAP * 1e6 * self._interval_sec))
        if heartbeat.member != self.me:
            has_left = heartbeat.phase == "left"
            self._members[heartbeat.member] = Member(heartbeat, item.stored_at_us, 0, has_left, self._list_time_us)
        elif known is None:
            self._members[self.me] = Member(heartbeat, item.stored_at_us, listed_at_us=self._list_time_us)
            self._assess_members()
        elif abs(item.stored_at_us - known.stored_at_us) >= 0.9e6 * self._interval_sec:
            # Hurried heartbeats do not count. The server's clock may have been set back.
            known.heartbeat, known.stored_at_us = heartbeat, item.stored_at_us
            self._own_sequences.append(item.sequence)
            self._count_silence()
        self._choose_request_group(heartbeat)
        if heartbeat.member == self.me:
            self._note_own(heartbeat, item.stored_at_us)
        if self._heard_back.is_set():
            self._on_change()
            for watcher in self.watchers:
                watcher()

    def _note_own(self, heartbeat: Heartbeat, stored_at_us: int) -> None:
        self._stored_request_group = max(self._stored_request_group, heartbeat.request_group)
        self.heartbeats_back = max(self.heartbeats_back, heartbeat.number)
        sure_sec = _HEARTBEATS_SURELY_THERE * self._interval_sec
        while self._sent_at and self._sent_at[0][0] <= heartbeat.number:
            _, steady, wall = self._sent_at.popleft()
            self._sure_until, self._sure_until_by_wall = steady + sure_sec, wall + sure_sec
            # It was stored between its sending and now. An earlier, closer estimate holds unless that rules it out.
            least_us, most_us = (stored_at_us - round(at * 1e6) for at in (time.monotonic(), steady))
            if self._brokers_lead_us is None or not least_us <= self._brokers_lead_us <= most_us:
                self._brokers_lead_us = least_us

    def _choose_request_group(self, heartbeat: Heartbeat) -> None:
        group = max(self.request_group, heartbeat.request_group)
        if group > self.request_group:
            self._wants_new_request_group = False
        elif heartbeat.member == self.me and (self._wants_new_request_group or self._has_silent_node_in(group)):
            group, self._wants_new_request_group = group + 1, False
        if group != self.request_group:
            self.request_group = group
            self.heartbeat_soon()

    def _has_silent_node_in(self, group: int) -> bool:
        """The server has already dropped one that is known to have died."""
        return any(
            heartbeat.role == "node" and heartbeat.request_group == group and not member.has_died
            for name, member in self._members.items()
            if (heartbeat := member.heartbeat) is not None and name != self.me and member.missed >= HEARTBEATS_PER_LEASE
        )

    def _assess_members(self) -> None:
        for member in self._members.values():
            member.missed = int((self._list_time_us - member.listed_at_us) / 1e6 / self._interval_sec)
            member.has_died |= member.heartbeat is not None and _process_is_gone(member.heartbeat)
        self._heard_back.set()

    def _count_silence(self) -> None:
        for name, member in list(self._members.items()):
            if name != self.me:
                member.missed += 1
                if member.heartbeat is not None and member.missed >= _HEARTBEATS_TO_BE_SURE:
                    member.has_died = member.has_died or _process_is_gone(member.heartbeat)
                if member.missed > _HEARTBEATS_REMEMBERED:
                    del self._members[name]
