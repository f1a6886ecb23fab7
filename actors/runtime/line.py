"""A client's line to the partitions: numbers its calls, sends them again until they are answered, and confirms."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from callboard.actors.runtime.courier import Courier
from callboard.actors.runtime.formats import Unreadable
from callboard.actors.runtime.mail import (
    QUERIES,
    RETRY_WINDOW_US,
    Answer,
    AnswerBatch,
    Content,
    Envelope,
    load_answers,
    partition_of,
)
from callboard.bus.store import Store
from callboard.spec.errors import Unavailable

_FIRST_REPEAT_SEC = 2.0
_LONGEST_REPEAT_SEC = 30.0


class _Call(Struct, gc=False):
    envelope: Envelope
    answer: asyncio.Future[Answer]
    repeat_at: float
    patience_sec: float = _FIRST_REPEAT_SEC


class Line:
    def __init__(self, store: Store, partitions: int, catalog: Callable[[], int]) -> None:
        self.name = os.urandom(8).hex()
        self.couriers = [Courier(store, self.name, index, catalog, self._stored) for index in range(partitions)]
        self.on_stored: Callable[[], None] = lambda: None
        self._numbers = [0] * partitions
        self._calls: list[dict[int, _Call]] = [{} for _ in range(partitions)]
        self._in_touch_at = [0.0] * partitions
        self._loop = asyncio.get_running_loop()
        self._repeater = asyncio.create_task(self._repeat_unanswered())
        self._failure: BaseException | None = None

    def next_number(self, run_id: str) -> int:
        """The number that the next call about that run will have."""
        return self._numbers[partition_of(run_id, len(self._numbers))] + 1

    def call(self, run_id: str, content: Content) -> asyncio.Future[Answer]:
        """Calls reach a run in the order in which they are made. Cancelling one does not withdraw it."""
        if self._failure is not None:
            raise self._failure
        partition = partition_of(run_id, len(self._numbers))
        number = self._numbers[partition] = self._numbers[partition] + 1
        now, calls = time.time(), self._calls[partition]
        if not calls:
            self._in_touch_at[partition] = now
        call = calls[number] = _Call(
            Envelope(number, run_id, content), self._loop.create_future(), now + _FIRST_REPEAT_SEC
        )
        self.couriers[partition].send((call.envelope,))
        return call.answer

    def receive_bytes(self, data: bytes) -> None:
        with suppress(Unreadable):  # Whatever it answered will be asked again.
            self.receive(load_answers(data))

    def receive(self, batch: AnswerBatch) -> None:
        calls, confirmed = self._calls[batch.partition], self.couriers[batch.partition].confirmed
        for answer in batch.answers:
            confirmed.append(answer.number)
            call = calls.pop(answer.number, None)
            if call is not None and not call.answer.done():
                call.answer.set_result(answer)

    def fail(self, failure: BaseException) -> None:
        """End all calls, now and later, with this."""
        self._failure = self._failure or failure
        self._repeater.cancel()
        for partition in range(len(self._calls)):
            self._give_up(partition, failure)

    async def hang_up(self) -> None:
        """Confirm the last answers, so that the partitions need not keep them."""
        self._repeater.cancel()
        for courier in self.couriers:
            if courier.confirmed and self._failure is None:
                courier.send()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                for courier in self.couriers:
                    await courier.drain()
        self.fail(Unavailable("the connection is closed"))

    def _stored(self, partition: int, _: int) -> None:
        self._in_touch_at[partition] = time.time()
        self.on_stored()

    def _give_up(self, partition: int, failure: BaseException) -> None:
        self.couriers[partition].abandon()
        calls, self._calls[partition] = self._calls[partition], {}
        for call in calls.values():
            if not call.answer.done():
                call.answer.set_exception(failure)
                call.answer.exception()  # Nobody may be waiting any more, and that is no fault.

    async def _repeat_unanswered(self) -> None:
        while True:
            await asyncio.sleep(_FIRST_REPEAT_SEC / 4)
            now = time.time()
            for partition, calls in enumerate(self._calls):
                for number in [number for number, call in calls.items() if call.answer.done()]:
                    del calls[number]
                is_cut_off = now - self._in_touch_at[partition] > RETRY_WINDOW_US / 1e6
                if is_cut_off and not all(isinstance(call.envelope.content, QUERIES) for call in calls.values()):
                    # The partition may soon forget this client, and would then take a repeat for a new call.
                    self._give_up(
                        partition, Unavailable("the server has been out of reach; the call may have taken effect")
                    )
                elif self.couriers[partition].is_idle:
                    self._repeat(partition, now)

    def _repeat(self, partition: int, now: float) -> None:
        overdue = [call for call in self._calls[partition].values() if call.repeat_at <= now]
        for call in overdue:
            call.patience_sec = min(2 * call.patience_sec, _LONGEST_REPEAT_SEC)
            call.repeat_at = now + call.patience_sec
        if overdue:
            self.couriers[partition].send(call.envelope for call in overdue)
