"""Sees a process's connections through the loss of one of a cluster's servers.

NATS takes 4 to 9 s to elect a new leader, and what is sent to the old one meanwhile is lost without a word. A request
that waited out its whole timeout would add seconds to that. So for a while after a sign of trouble, requests are given
up quickly, and their callers try again. A reply that comes after all shows that the server is only slow, and then
requests get more time, until it is enough. Meanwhile each connection looks for a better server (`server_probe.py`).

Time is counted in looks, so that a blocked event loop is no sign of trouble.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from typing import TYPE_CHECKING

from callboard.bus.nats.server_probe import ServerProbe

if TYPE_CHECKING:
    from callboard.bus.nats.connection import Connection

LOOK_SEC = 0.1
_LOOKS_BEFORE_PROBING = 10
_LOOKS_BEFORE_HASTE = 20
_LOOKS_OF_HASTE = 100
_HASTY_LOOKS = 3
_GROWTH = 3
_LOOKS_REMEMBERED = 50


class Failover:
    """One for each connection. It does nothing while only one server is known."""

    def __init__(self, connection: "Connection", beside: "Failover | None") -> None:
        self._connection = connection
        self._siblings: list[Failover] = beside._siblings if beside else []
        """An idle connection would otherwise learn of trouble only when it is needed."""
        self._siblings.append(self)
        self._requests_by_look: deque[int] = deque(maxlen=_LOOKS_REMEMBERED)
        self._looks = 0
        self._hasty_until = 0
        self._patience = _HASTY_LOOKS
        self._patient_until = 0
        self._grown_after_request = 0
        self._watching: asyncio.Task[None] | None = None
        self._probing: asyncio.Task[None] | None = None

    @property
    def is_hasty(self) -> bool:
        return self._looks < self._hasty_until

    def watch_if_clustered(self) -> None:
        if self._watching is None and len(self._connection.client.servers) > 1:
            self._watching = self._connection.in_background(self._watch())

    def note_trouble(self) -> None:
        for sibling in self._siblings:
            if sibling._watching is not None:
                sibling._hasty_until = sibling._looks + _LOOKS_OF_HASTE

    def note_late_reply(self, request: int) -> None:
        lag = len(self._requests_by_look) - bisect_left(self._requests_by_look, request)
        if lag < self._patience:
            return  # Its caller gave it up, or the patience has grown since.
        self._patient_until = max(self._patient_until, self._looks + 3 * lag)
        # Step by step: a new leader answers at once much that the election held up, and that is no sign of slowness.
        if request > self._grown_after_request:
            self._patience = min(_GROWTH * self._patience, lag + lag // 2 + 1)
            self._grown_after_request = self._connection.replies.requests_made

    def stop(self) -> None:
        for task in (self._watching, self._probing):
            if task is not None:
                task.cancel()

    async def _watch(self) -> None:
        connection = self._connection
        while True:
            await asyncio.sleep(LOOK_SEC)
            self._looks += 1
            if self._looks > self._patient_until:
                self._patience = _HASTY_LOOKS
            if (
                connection.replies.awaits_any_up_to(self._made_before(_LOOKS_BEFORE_HASTE))
                or not connection.client.is_connected
            ):
                self.note_trouble()
            if self.is_hasty:
                connection.time_out_up_to(self._made_before(self._patience))
            should_probe = self.is_hasty or connection.replies.awaits_any_up_to(
                self._made_before(_LOOKS_BEFORE_PROBING)
            )
            if should_probe and (self._probing is None or self._probing.done()):
                self._probing = connection.in_background(self._move_if_better())
            self._requests_by_look.append(connection.replies.requests_made)

    def _made_before(self, looks: int) -> int:
        """The number of the last request that is at least that old."""
        return self._requests_by_look[-looks] if looks <= len(self._requests_by_look) else 0

    async def _move_if_better(self) -> None:
        if url := await ServerProbe(self._connection).better_url():
            self.note_trouble()
            await self._connection.move_to(url)
