"""Takes one sender's mail to one partition, in order, packing whatever is waiting into one message.

A client that waits for the answer anyway may hand a batch straight to the owner, which saves a write: the journal makes
it durable. The owner takes it only if no number is missing before it. Until it is answered it may have been lost, so it
goes through the stream too if that takes long, and in any case before later mail does.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable

from msgspec import Raw, msgpack

from callboard.actors.runtime.formats import dump
from callboard.actors.runtime.mail import QUERIES, Envelope, MailBatch, Route, address_of_owner
from callboard.bus.broker import Shelf
from callboard.bus.store import Store

_BATCH_BYTES = 256 * 1024
_HANDED_BYTES = 32 * 1024
_HANDED_PATIENCE_SEC = 0.025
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
        self._handed: list[Envelope] = []
        self._handed_confirmations: tuple[int, ...] = ()
        self._patience: asyncio.TimerHandle | None = None

    @property
    def is_idle(self) -> bool:
        return self._task is None

    def signal(self, *, probe_us: int = 0, tick_us: int = 0) -> None:
        """It goes behind the mail that is waiting."""
        self._queue.append((probe_us, tick_us))
        self.send()

    def send(self, envelopes: Iterable[Envelope] = (), *, by_hand: bool = False) -> None:
        if self._handed:
            self._queue.extend(self._handed)
            self.confirmed += self._handed_confirmations
            self._forget_handed()
            by_hand = False
        self._queue.extend(envelopes)
        if self._task is None:
            self._task = asyncio.create_task(self._carry(by_hand))

    def answered(self, number: int) -> None:
        """All up to it has been applied. Queries need no proof, since they are asked again in any case."""
        handed = self._handed
        if handed and all(sent.number <= number or isinstance(sent.content, QUERIES) for sent in handed):
            self._forget_handed()

    async def drain(self) -> None:
        while self._handed or (self._task is not None and not self._task.done()):
            if self._task is None:
                self.send()
            await asyncio.wait(filter(None, [self._task]))

    def abandon(self) -> None:
        self._queue.clear()
        self._forget_handed()
        if self._task is not None:
            self._task.cancel()
            self._task = None

    def _forget_handed(self) -> None:
        self._handed = []
        if self._patience is not None:
            self._patience.cancel()

    async def _carry(self, by_hand: bool) -> None:
        while True:
            envelopes: list[Envelope] = []
            encoded: list[Raw] = []
            size = number = probe_us = tick_us = 0
            while self._queue and size < _BATCH_BYTES:
                envelope = self._queue.popleft()
                if isinstance(envelope, tuple):
                    probe_us, tick_us = max(probe_us, envelope[0]), max(tick_us, envelope[1])
                else:
                    envelopes.append(envelope)
                    encoded.append(Raw(_encode(envelope)))
                    size, number = size + len(encoded[-1]), max(number, envelope.number)
            # Raw stands for the envelopes, which had to be encoded one by one to be measured.
            batch = MailBatch(self._sender, encoded, self._catalog(), tuple(self.confirmed), probe_us, tick_us)  # type: ignore[arg-type]
            self.confirmed = []
            if by_hand and size < _HANDED_BYTES and not any(type(sent.content) is Route for sent in envelopes):
                self._handed, self._handed_confirmations, self._task = envelopes, batch.confirmed, None
                self._patience = asyncio.get_running_loop().call_later(_HANDED_PATIENCE_SEC, self.send)
                await self._store.notify_once(address_of_owner(self.partition), dump(batch))
                return
            self.last_sequence = await self._store.append(Shelf.MAIL, str(self.partition), dump(batch))
            by_hand, is_last = False, not self._queue
            if is_last:
                self._task = None
            self._on_stored(self.partition, number)
            if is_last:
                return
