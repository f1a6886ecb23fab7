"""What keeps a store's nodes from working, as they tell it to each other and to clients.

A node repeats its notice for as long as the trouble lasts. That a store is full is also stored, for the clients that
have only just connected, or that find no node running.
"""

import asyncio
import time
from contextlib import suppress
from typing import Literal

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.formats import Unreadable, dump, loader
from callboard.bus.broker import Damaged, Keyspace
from callboard.bus.store.store import Store
from callboard.spec.errors import StoreFull

TROUBLE_ADDRESS = "trouble"
ENQUIRY_ADDRESS = "trouble.enquiry"
"""A notice here makes each node that is in trouble say so at once."""
SHORTAGE_KEY = "shortage"

WAIT_FOR_ROOM_SEC = 5.0
"""How long calls wait on a store that has just filled, or is shrinking. Two checkpoints may end the shortage."""

_NOTICE_HOLDS_SEC = 3.0
_POLL_SEC = 0.1

TroubleKind = Literal["full", "frozen", "stalled"]


class Trouble(Fact, frozen=True):
    kind: TroubleKind
    cause: str
    remedy: str
    shrank_at_us: int = 0
    """Of a full store: when it became so, or last gave room back."""

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


class TroubleReport(Fact, frozen=True):
    trouble: Trouble | None
    """None says that the store is no longer full."""


load_report = loader(TroubleReport)


async def stored_shortage(store: Store) -> Trouble | None:
    with suppress(Damaged, Unreadable):  # The node that tends the store's room writes it anew.
        if (item := await store.read_last(Keyspace.META, SHORTAGE_KEY)) is not None:
            return load_report(item.data).trouble
    return None


class TroubleWatch:
    """What one process has heard."""

    def __init__(self, store: Store) -> None:
        self.shortage: Trouble | None = None
        self._store = store
        self._shortage_confirmed_at = 0.0
        self._other: tuple[Trouble, float] | None = None
        self._waiting = asyncio.Lock()

    @property
    def trouble(self) -> Trouble | None:
        if self._other is not None and time.monotonic() - self._other[1] < _NOTICE_HOLDS_SEC:
            return self._other[0]
        return self.shortage

    async def listen(self) -> None:
        """Until the store is closed."""
        await asyncio.gather(self._store.listen(TROUBLE_ADDRESS, self._receive), self.refresh())

    async def enquire(self, patience_sec: float) -> Trouble | None:
        """Ask the nodes, in place of `listen`. It needs no store, and changes nothing."""
        await self._store.listen(TROUBLE_ADDRESS, self._receive)
        await self._store.notify_once(ENQUIRY_ADDRESS, b"?")
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_sec):
                await self.refresh()
                await asyncio.Event().wait()  # Nothing tells how many nodes will answer.
        return self.trouble

    async def refresh(self) -> None:
        asked_at, stored = time.monotonic(), await stored_shortage(self._store)
        if self._shortage_confirmed_at <= asked_at:  # Or else a notice has overtaken the answer.
            self.note(stored)

    async def refresh_if_stale(self) -> None:
        """The notice that a shortage has ended may have been lost."""
        if self.shortage is not None and time.monotonic() - self._shortage_confirmed_at > _NOTICE_HOLDS_SEC:
            await self.refresh()

    def note(self, trouble: Trouble | None) -> None:
        if trouble is None or trouble.kind == "full":
            self.shortage, self._shortage_confirmed_at = trouble, time.monotonic()
        else:
            self._other = trouble, time.monotonic()

    async def report(self, trouble: Trouble | None) -> None:
        self.note(trouble)
        await self._store.notify_once(TROUBLE_ADDRESS, dump(TroubleReport(trouble)))

    async def admit(self) -> None:
        """Call before a new start or event. Raises StoreFull. Callers that wait go on in the order of their calls."""
        if self.shortage is not None or self._waiting.locked():
            async with self._waiting:
                await self._wait_for_room()

    async def _wait_for_room(self) -> None:
        await self.refresh_if_stale()
        while (shortage := self.shortage) is not None:
            if not 0 <= time.time() - shortage.shrank_at_us / 1e6 < WAIT_FOR_ROOM_SEC:
                raise StoreFull(str(shortage))
            await asyncio.sleep(_POLL_SEC)

    def _receive(self, data: bytes) -> None:
        with suppress(Unreadable):
            self.note(load_report(data).trouble)
