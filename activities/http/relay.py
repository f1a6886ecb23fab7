"""Hands a stream's items to a run as events: in order, and without waiting for each to be stored."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Protocol

from callboard.activities.http.headers import OverHttp
from callboard.activities.secrets.access import masked
from callboard.spec.errors import CallboardError, EventDeliveryError
from callboard.spec.program.activities import ActivityContext, RetryPolicy, Terms

LONG_LIVED = Terms(RetryPolicy(max_attempts=1, timeout_sec=86400, heartbeat_timeout_sec=60, heartbeat_interval_sec=20))

_ITEMS_ON_THEIR_WAY = 2000
_BYTES_ON_THEIR_WAY = 8 * 1024 * 1024


class Relayed(OverHttp, frozen=True, kw_only=True):
    relay_topic: str = "default"
    relay_event_type: str | None = None
    target_workflow_id: str | None = None


class EventSender(Protocol):
    """How the node delivers events."""

    def post(self, route: Relayed, source: str, data: Any, on_answer: Callable[[BaseException | None], None]) -> None:
        """Events arrive in the order of the calls. `on_answer` is told when this one is stored, or why it is not.

        Raises Refused for a route or data that no event can have.
        """


class Relay:
    def __init__(self, route: Relayed, context: ActivityContext, interrupt: Callable[[], None]) -> None:
        self.refusal: BaseException | None = None
        self._route = route
        self._context = context
        self._interrupt = interrupt
        self._items = self._bytes = 0
        self._answered = asyncio.Event()

    def post(self, data: Any, size: int = 0) -> None:
        if self.refusal is not None:  # Nothing may follow a gap.
            return
        try:
            sender = self._context.given(EventSender)  # type: ignore[type-abstract]
            sender.post(
                self._route, self._context.workflow_id, masked(self._context, data), partial(self._settle, size)
            )
        except CallboardError as error:
            self._refuse(error)
        else:
            self._items += 1
            self._bytes += size

    async def room(self) -> None:
        """Waits while the run is far behind, so that the stream is slowed and not piled up here."""
        await self._until(lambda: self._items < _ITEMS_ON_THEIR_WAY and self._bytes < _BYTES_ON_THEIR_WAY)

    async def flush(self) -> None:
        await self._until(lambda: not self._items)

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            self._answered.clear()
            await self._answered.wait()

    def _settle(self, size: int, refusal: BaseException | None) -> None:
        self._items -= 1
        self._bytes -= size
        self._answered.set()
        if refusal is not None:
            self._refuse(refusal)

    def _refuse(self, refusal: BaseException) -> None:
        if self.refusal is None:
            self.refusal = refusal
            self._interrupt()


@asynccontextmanager
async def relaying(route: Relayed, context: ActivityContext) -> AsyncIterator[Relay]:
    """Ends when every item is stored, so they all come before the activity's own end.

    A refused item interrupts the block, however quiet its stream is, with EventDeliveryError.
    """
    is_open = True
    relay = Relay(route, context, lambda: interruption.reschedule(0) if is_open else None)
    try:
        async with asyncio.timeout(None) as interruption:
            try:
                yield relay
            except Exception:
                await relay.flush()
                raise
            await relay.flush()
    except TimeoutError:
        if relay.refusal is None:
            raise
    finally:
        is_open = False
    if relay.refusal is not None:
        raise EventDeliveryError(f"an item could not be relayed: {relay.refusal}")
