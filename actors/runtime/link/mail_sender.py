"""Takes one sender's mail to one partition, in order, packing whatever is waiting into one message.

A client that waits for the answer anyway may hand its batches straight to the owner, which saves a write: the journal
makes them durable. The owner takes one only if no number is missing before it. Until it is answered it may have been
lost, so it goes through the stream too if answers stop coming, and in any case before later mail does.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable

from msgspec import Raw, msgpack

from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import OWN, QUERIES, Envelope, MailBatch, ReadProgress, address_of_owner
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store

_BATCH_BYTES = 256 * 1024
_HANDED_BYTES = 4 * 1024 * 1024
_HANDED_ENVELOPES = 1000
"""So much may be unanswered. More goes through the stream, which the owner reads at its own pace."""
_HANDED_PATIENCE_SEC = 0.1
"""Longer than a busy owner's pauses: under steady load, mail that has once gone through the stream stays there."""
_LONGEST_PATIENCE_SEC = 0.25
_ROOM_FOR_THE_REST = 16 * 1024
"""Of a batch, beside its envelopes."""
_STREAMED = QUERIES - {ReadProgress}
"""That one asks how far the stream has been applied, and must not add to it."""
_encode = msgpack.Encoder().encode


class MailSender:
    def __init__(
        self,
        store: Store,
        sender: str,
        partition: int,
        catalog_sequence: Callable[[], int],
        on_stored: Callable[[int, int], None],
    ) -> None:
        """`on_stored` gets the partition, and the last number of a batch that the broker now holds, or 0."""
        self.partition = partition
        self.confirmed: list[int] = []
        self.last_sequence = 0
        self.hands_in = False
        self.behind: list[MailSender] = []
        """Others, whose mail has to be safe before any more of this one's is sent."""
        self.before_repeating: Callable[[], None] = lambda: None
        self._store = store
        self._sender = sender
        self._catalog_sequence = catalog_sequence
        self._on_stored = on_stored
        self._queue: deque[Envelope | tuple[str, int, int]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._last_sent = self._last_streamed = self._last_stored = self._last_answered = 0
        self._handed: deque[tuple[Envelope, int]] = deque()
        """Not yet known to have been applied, each with its size."""
        self._handed_bytes = 0
        self._handed_confirmations: list[int] = []
        self._patience: asyncio.TimerHandle | None = None
        self._answered_at_last_look = 0
        self._timed: tuple[int, float] | None = None
        self._lag_sec = 0.0
        """How long an answer has lately taken. On a slow disk, giving up early would only add writes."""

    @property
    def is_idle(self) -> bool:
        return self._task is None

    @property
    def last_safe(self) -> int:
        """All mail up to this number has been applied, or lies in the stream."""
        return max(self._last_answered, self._last_stored)

    def signal(self, source: str, *, probe_us: int = 0, tick_us: int = 0) -> None:
        """It goes behind the mail that is waiting."""
        self._queue.append((source, probe_us, tick_us))
        self.send()

    def send(self, envelopes: Iterable[Envelope] = ()) -> None:
        self._queue.extend(envelopes)
        if self._task is None:
            self._task = asyncio.create_task(self._carry())

    def answered(self, number: int) -> None:
        """All up to it has been applied. Queries need no proof, since they are asked again in any case."""
        self._last_answered, handed = max(self._last_answered, number), self._handed
        self._last_sent = max(self._last_sent, number)  # It may have gone by way of the router.
        if self._timed is not None and number >= self._timed[0]:
            self._lag_sec, self._timed = time.monotonic() - self._timed[1], None
        while handed and ((first := handed[0][0]).number <= number or type(first.content) in QUERIES):
            self._handed_bytes -= handed.popleft()[1]
            self._handed_confirmations.clear()

    async def drain(self) -> None:
        """Until all is applied or stored."""
        while self._handed or (self._task is not None and not self._task.done()):
            self._take_back()
            await asyncio.wait(filter(None, [self._task]))

    def abandon(self) -> None:
        self._queue.clear()
        self._handed.clear()
        self._handed_bytes = 0
        if self._task is not None:
            self._task.cancel()
            self._task = None

    def _may_hand_in(self, envelopes: list[Envelope], size: int) -> bool:
        """Not a lone query, which should see what other runs have already mailed."""
        has_room = self._handed_bytes + size < _HANDED_BYTES and len(self._handed) < _HANDED_ENVELOPES
        if not (self.hands_in and envelopes and has_room and self._store.fits(size + _ROOM_FOR_THE_REST)):
            return False
        is_next = self._last_answered >= self._last_streamed and envelopes[0].number == self._last_sent + 1
        return is_next and type(envelopes[0].content) not in _STREAMED

    def _look_at_handed(self) -> None:
        self._patience = None
        self.before_repeating()
        if self._handed and self._last_answered == self._answered_at_last_look:
            self._take_back()
        elif self._handed:
            self._be_patient()

    def _be_patient(self) -> None:
        if self._patience is None:
            self._answered_at_last_look = self._last_answered
            patience_sec = max(_HANDED_PATIENCE_SEC, min(3 * self._lag_sec, _LONGEST_PATIENCE_SEC))
            self._patience = asyncio.get_running_loop().call_later(patience_sec, self._look_at_handed)

    def _take_back(self) -> None:
        if self._handed:
            self._queue.extendleft(envelope for envelope, _ in reversed(self._handed))
            self.confirmed += self._handed_confirmations
            self._handed.clear()
            self._handed_bytes = 0
            self._handed_confirmations.clear()
            self.send()

    async def _carry(self) -> None:
        while True:
            while self.behind:
                await self.behind[0].drain()
                del self.behind[0]
            envelopes: list[Envelope] = []
            encoded: list[Raw] = []
            probes, ticks, size, number = dict[str, int](), dict[str, int](), 0, 0
            while self._queue and size < _BATCH_BYTES:
                envelope = self._queue.popleft()
                if isinstance(envelope, tuple):
                    source, *times_us = envelope
                    for signals, time_us in zip((probes, ticks), times_us, strict=True):
                        if time_us > signals.get(source, 0):
                            signals[source] = time_us
                else:
                    envelopes.append(envelope)
                    encoded.append(raw := Raw(_encode(envelope)))
                    size += len(raw)
                    if envelope.number > number:
                        number = envelope.number
            by_hand = self._may_hand_in(envelopes, size)
            if self._handed and not by_hand:
                self._queue.extendleft(reversed(envelopes))
                self._take_back()
                continue
            signals_us = probes.pop(OWN, 0), ticks.pop(OWN, 0), 0, probes, ticks
            # Raw stands for the envelopes, which had to be encoded one by one to be measured.
            batch = MailBatch(self._sender, encoded, self._catalog_sequence(), tuple(self.confirmed), *signals_us)  # type: ignore[arg-type]
            self.confirmed, self._last_sent = [], max(self._last_sent, number)
            if by_hand:
                self._handed.extend(zip(envelopes, map(len, encoded), strict=True))
                self._handed_bytes += size
                self._handed_confirmations += batch.confirmed
                self._timed = self._timed or (envelopes[0].number, time.monotonic())
                self._be_patient()
                await self._store.notify_once(address_of_owner(self.partition), dump(batch))
            else:
                self._last_streamed = max(self._last_streamed, number)
                self.last_sequence = await self._store.append(Keyspace.MAIL, str(self.partition), dump(batch))
                self._last_stored = max(self._last_stored, number)
            is_last = not self._queue
            if is_last:
                self._task = None
            if not by_hand:
                self._on_stored(self.partition, number)
            if is_last:
                return
