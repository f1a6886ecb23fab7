"""Takes one sender's mail to one partition, in order, packing whatever is waiting into one message."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable

from msgspec import Raw, msgpack

from callboard.actors.runtime.formats import dump
from callboard.actors.runtime.mail import Envelope, MailBatch
from callboard.bus.broker import Shelf
from callboard.bus.store import Store

_BATCH_BYTES = 256 * 1024
_encode = msgpack.Encoder().encode


class Courier:
    def __init__(
        self,
        store: Store,
        sender: str,
        partition: int,
        catalog: Callable[[], int],
        on_stored: Callable[[int, int], None],
    ) -> None:
        """`on_stored` gets the partition, and the last number of a batch that the broker now holds, or 0."""
        self.partition = partition
        self.confirmed: list[int] = []
        self.last_sequence = 0
        self._store = store
        self._sender = sender
        self._catalog = catalog
        self._on_stored = on_stored
        self._queue: deque[Envelope | tuple[int, int]] = deque()
        self._task: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._task is None

    def signal(self, *, probe_us: int = 0, tick_us: int = 0) -> None:
        """It goes behind the mail that is waiting."""
        self._queue.append((probe_us, tick_us))
        self.send()

    def send(self, envelopes: Iterable[Envelope] = ()) -> None:
        self._queue.extend(envelopes)
        if self._task is None:
            self._task = asyncio.create_task(self._carry())

    async def drain(self) -> None:
        if self._task is not None:
            await asyncio.wait([self._task])

    def abandon(self) -> None:
        self._queue.clear()
        if self._task is not None:
            self._task.cancel()
            self._task = None

    async def _carry(self) -> None:
        while True:
            encoded: list[Raw] = []
            size = number = probe_us = tick_us = 0
            while self._queue and size < _BATCH_BYTES:
                envelope = self._queue.popleft()
                if isinstance(envelope, tuple):
                    probe_us, tick_us = max(probe_us, envelope[0]), max(tick_us, envelope[1])
                else:
                    encoded.append(Raw(_encode(envelope)))
                    size, number = size + len(encoded[-1]), max(number, envelope.number)
            # Raw stands for the envelopes, which had to be encoded one by one to be measured.
            batch = MailBatch(self._sender, encoded, self._catalog(), tuple(self.confirmed), probe_us, tick_us)  # type: ignore[arg-type]
            self.confirmed = []
            self.last_sequence = await self._store.append(Shelf.MAIL, str(self.partition), dump(batch))
            is_last = not self._queue
            if is_last:
                self._task = None
            self._on_stored(self.partition, number)
            if is_last:
                return
