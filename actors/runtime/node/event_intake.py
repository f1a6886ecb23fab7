"""Takes the events on `<prefix>.emit.>` to the router's mail, many to a write, and answers as JetStream would.

The server syncs each message that is published to a stream. Here the events that come during one write share the next.
An event is acknowledged once it lies in the mail stream, so that stream gives the order, whichever node took it.
"""

import asyncio
from collections.abc import Callable

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.partition.router import as_mail
from callboard.actors.runtime.protocol.mail import ROUTER
from callboard.actors.runtime.protocol.trouble import TroubleWatch
from callboard.bus.outside import Incoming, Refusal, Respond, acknowledgement
from callboard.spec.errors import StoreFull, Unavailable

_WAITING_EVENTS = 100_000
_WAITING_BYTES = 64 * 1024 * 1024
_DRAIN_SEC = 2

_Taken = tuple[Incoming, Respond]


def _size_of(incoming: Incoming) -> int:
    headers = incoming.headers
    in_headers = sum(map(len, headers)) + sum(map(len, headers.values())) if headers else 0
    return len(incoming.subject) + in_headers + len(incoming.data)


class EventIntake:
    def __init__(
        self, prefix: str, catalog: Catalog, troubles: TroubleWatch, on_dropped: Callable[[str], None]
    ) -> None:
        """`on_dropped` gets the cause for each refused event whose publisher asked for no answer."""
        self._stream = f"{prefix}_emit"
        self._catalog = catalog
        self._on_dropped = on_dropped
        # Of its own, so that the node's calls need not follow these events through the router. It calls no partition.
        self._session = Session(catalog.store, 0, lambda: catalog.sequence, troubles)
        self._gathering: list[_Taken] | None = None
        self._admitting = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._taken = self._waiting = self._waiting_bytes = 0

    def receive(self, incoming: Incoming, respond: Respond) -> None:
        if self._waiting >= _WAITING_EVENTS or self._waiting_bytes >= _WAITING_BYTES:
            cause = f"{self._waiting:,} events are waiting to be stored; this one is not stored, and may be sent again"
            self._own(asyncio.create_task(self._refuse([(incoming, respond)], Refusal.TOO_MANY, cause)))
            return
        self._waiting += 1
        self._waiting_bytes += _size_of(incoming)
        if self._gathering is None:
            self._gathering = []
            self._own(asyncio.create_task(self._store(self._gathering)))
        self._gathering.append((incoming, respond))

    async def drain(self) -> None:
        """Call when no more events come. Those that wait get a moment to be stored, and the rest are told why not."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_DRAIN_SEC)
        for task in self._tasks:
            task.cancel()
        self._session.fail(Unavailable("the node is stopping"))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_DRAIN_SEC)

    def _own(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _store(self, events: list[_Taken]) -> None:
        session, answered = self._session, 0
        try:
            async with self._admitting:
                self._gathering = None
                await session.troubles.admit()
                # An event that is published after a deployment has returned must meet that deployment's triggers.
                await self._catalog.refresh()
                first, self._taken = self._taken + 1, self._taken + len(events)
                receipts = [
                    session.call_partition(ROUTER, as_mail(incoming, f"{session.name}:{number}"))
                    for number, (incoming, _) in enumerate(events, first)
                ]
            for receipt, (_, respond) in zip(receipts, events, strict=True):
                await receipt
                await respond(acknowledgement(self._stream, first + answered), {})
                answered += 1
        except StoreFull as full:
            await self._refuse(events, Refusal.FULL, str(full))
        except (Exception, asyncio.CancelledError) as error:  # Each publisher is told, and the next get another try.
            cause = f"{str(error) or 'the node is stopping'}; the event may have been stored"
            await self._refuse(events[answered:], Refusal.UNAVAILABLE, cause)
        finally:
            self._waiting -= len(events)
            self._waiting_bytes -= sum(_size_of(incoming) for incoming, _ in events)

    async def _refuse(self, events: list[_Taken], refusal: Refusal, cause: str) -> None:
        body = refusal.because(cause)
        for _, respond in events:
            if not await respond(body, {}):
                self._on_dropped(cause)
