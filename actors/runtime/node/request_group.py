"""Keeps a node in the queue group that shares plain NATS requests and emitted events, and keeps silent nodes out.

A frozen node cannot leave a group, and the server goes on giving it its share for minutes. So the others leave: the
groups are numbered, and when the member list shows a silent node in the current one, everybody moves on to the next.
NATS gives each group its own copy of a request, and three rules keep two copies from being served:

- A node serves nothing from a group once it has seen a higher number on the member list. Its heartbeats then give that
  number.
- It joins a group only when the heartbeats of all nodes that are there give that group's number.
- While its own heartbeats do not come back, the others may have given it up. It holds a request until a later heartbeat
  is back, and by then it has seen whether the others had moved on.

Between leaving one group and joining the next, which takes two heartbeats sent at once, nobody takes requests.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from callboard.actors.runtime.cluster.membership import Membership
from callboard.bus.broker import Subscription
from callboard.bus.outside import Incoming, Outside, Respond

_HELD_REQUESTS = 10_000
_HELD_BYTES = 64 * 1024 * 1024
_JOIN_SEC = 5


class RequestGroup:
    def __init__(self, outside: Outside, membership: Membership, receive: Callable[[Incoming, Respond], None]) -> None:
        self._outside = outside
        self._membership = membership
        self._receive = receive
        self._group = membership.request_group
        self._subscription: Subscription | None = None
        self._held: deque[tuple[int, Incoming, Respond]] = deque()
        """Each with the number of heartbeats that were sent before it came."""
        self._held_bytes = 0
        self._changed = asyncio.Event()
        self._joined = asyncio.Event()
        self._following = asyncio.create_task(self._follow())
        membership.watchers.add(self._look)

    async def until_joined(self) -> None:
        """Not for long: a node that has just fallen silent holds it up for a lease."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._joined.wait(), _JOIN_SEC)

    async def stop(self) -> None:
        self._following.cancel()
        await asyncio.wait([self._following])
        if self._subscription is not None:
            await self._subscription.stop()
        self._membership.watchers.discard(self._look)

    async def _follow(self) -> None:
        membership = self._membership
        while True:
            self._changed.clear()
            if self._subscription is None and membership.agrees_on_request_group:
                self._group = membership.request_group
                take = partial(self._take, self._group)
                # The connection that a move leaves behind may stay in the group, just as a frozen node does.
                self._subscription = await self._outside.serve_requests(
                    take, self._group, membership.change_request_group
                )
                self._joined.set()
            elif self._subscription is not None and self._group != membership.request_group:
                await self._subscription.stop()
                self._subscription = None
            else:
                await self._changed.wait()

    def _take(self, group: int, incoming: Incoming, respond: Respond) -> None:
        if group != self._membership.request_group:
            return
        if not self._held and self._membership.is_surely_there:
            self._receive(incoming, respond)
        elif len(self._held) < _HELD_REQUESTS and self._held_bytes < _HELD_BYTES:
            # One more goes unanswered: an error from here might overtake another node's response to its copy.
            self._held.append((self._membership.heartbeats_sent, incoming, respond))
            self._held_bytes += len(incoming.data)

    def _look(self) -> None:
        membership, held = self._membership, self._held
        has_moved_on = self._group != membership.request_group
        while held and (has_moved_on or membership.is_surely_there or held[0][0] < membership.heartbeats_back):
            _, incoming, respond = held.popleft()
            self._held_bytes -= len(incoming.data)
            if not has_moved_on:
                self._receive(incoming, respond)
        if has_moved_on or self._subscription is None:
            self._changed.set()
