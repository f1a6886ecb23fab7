"""Takes a client's events to the router, and keeps its other calls in order with them.

An event reaches its run in two hops and a call in one, so a call would overtake it. So after an event, all calls go by
way of the router too. They go straight to a partition again once it has answered the last that was forwarded. A client
that emits nothing pays nothing for this.

A busy client always has a later call on its way. So when the first answer shows that the events have arrived, it
forwards one query, and holds further calls back until that is answered.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from msgspec import Struct

from callboard.actors.runtime.link.mail_sender import MailSender
from callboard.actors.runtime.protocol.clock import steady_sec
from callboard.actors.runtime.protocol.mail import (
    QUERIES,
    RETRY_WINDOW_US,
    ROUTER,
    ROUTER_SUFFIX,
    Answer,
    Envelope,
    Forward,
    Route,
)
from callboard.bus.store.store import Store


class _Detour(Struct):
    """Of the calls to one partition. The numbers are those calls' own."""

    last_direct: int
    first_after_events: int = 0
    last: int = 0
    held: list[Envelope] | None = None


class Forwarder:
    def __init__(
        self,
        store: Store,
        client: str,
        direct: list[MailSender],
        catalog_sequence: Callable[[], int],
        on_stored: Callable[[], None],
    ) -> None:
        # Under a name of its own, since the router's partition also gets forwarded calls, with the client's numbers.
        self.mail_sender = MailSender(store, client + ROUTER_SUFFIX, ROUTER, catalog_sequence, self._stored)
        self.detours: dict[int, _Detour] = {}
        self._client = client
        self._direct = direct
        self._on_stored = on_stored
        self._number = self._last_change = self._last_repeat = 0
        self._emits: deque[tuple[int, asyncio.Future[Answer]]] = deque()
        self._in_touch_at = 0.0

    @property
    def has_stored_all(self) -> bool:
        return self.mail_sender.last_safe >= self._number and not any(way.held for way in self.detours.values())

    @property
    def may_repeat(self) -> bool:
        return self.mail_sender.last_safe >= self._last_repeat

    @property
    def is_cut_off(self) -> bool:
        """For so long that the router may have forgotten this client, and would take a second copy for new mail."""
        is_unstored = self.mail_sender.last_safe < self._last_change
        return is_unstored and steady_sec() - self._in_touch_at > RETRY_WINDOW_US / 1e6

    def follow_events(self, last_numbers: list[int]) -> None:
        """Later calls are to come behind all that the router has passed on, or has in its mail."""
        for partition, number in enumerate(last_numbers):
            if (detour := self.detours.get(partition)) is None:
                self.detours[partition] = _Detour(number)
                if self._direct[partition].last_safe < number:
                    self.mail_sender.behind.append(self._direct[partition])
            elif detour.first_after_events:
                self._release(partition, detour)
                detour.first_after_events = 0

    def emit(self, route: Route) -> asyncio.Future[Answer]:
        """Call `follow_events` first. It is answered once it is stored."""
        answer = asyncio.get_running_loop().create_future()
        self._send(route)
        self._last_change = self._number
        self._emits.append((self._number, answer))
        return answer

    def forward(self, partition: int, call: Envelope) -> None:
        detour = self.detours[partition]
        if detour.held is not None:
            detour.held.append(call)
            return
        detour.first_after_events, detour.last = detour.first_after_events or call.number, call.number
        self._send(self._wrapped(partition, call, is_repeat=False))
        if type(call.content) not in QUERIES:
            self._last_change = self._number

    def repeat(self, partition: int, call: Envelope) -> None:
        """One that is held back has not been sent at all."""
        if call.number <= self.detours[partition].last:
            self._send(self._wrapped(partition, call, is_repeat=True))
            self._last_repeat = self._number

    def answered(self, partition: int, number: int) -> bool:
        """Whether it is time for the query that ends the detour. If so, forward one and call `hold_back`."""
        detour = self.detours[partition]
        if not 0 < detour.first_after_events <= number:
            return False
        if number < detour.last:
            return detour.held is None
        del self.detours[partition]
        if detour.held:
            self._direct[partition].send(detour.held)
        return False

    def hold_back(self, partition: int) -> None:
        self.detours[partition].held = []

    async def drain(self) -> None:
        """Until all is stored."""
        for partition, detour in self.detours.items():
            self._release(partition, detour)
        await self.mail_sender.drain()

    def give_up(self, failure: BaseException) -> None:
        self.mail_sender.abandon()
        self._last_change = self._last_repeat = 0
        for detour in self.detours.values():
            detour.first_after_events, detour.held = 0, None
        while self._emits:
            fail(self._emits.popleft()[1], failure)

    def _release(self, partition: int, detour: _Detour) -> None:
        held, detour.held = detour.held, None
        for call in held or ():
            self.forward(partition, call)

    def _wrapped(self, partition: int, call: Envelope, *, is_repeat: bool) -> Forward:
        direct = self._direct[partition]
        confirmed, direct.confirmed = tuple(direct.confirmed), []
        return Forward(self._client, partition, call, confirmed, is_repeat)

    def _send(self, content: Route | Forward) -> None:
        if self.mail_sender.last_safe >= self._last_change:
            self._in_touch_at = steady_sec()
        self._number += 1
        self.mail_sender.send((Envelope(self._number, "", content),))

    def _stored(self, _: int, number: int) -> None:
        while self._emits and self._emits[0][0] <= number:
            emitted, answer = self._emits.popleft()
            if not answer.done():
                answer.set_result(Answer(emitted))
        self._on_stored()
        self._in_touch_at = steady_sec()


def fail(answer: asyncio.Future[Answer], failure: BaseException) -> None:
    if not answer.done():
        answer.set_exception(failure)
        answer.exception()  # Nobody may be waiting any more, and that is no fault.
