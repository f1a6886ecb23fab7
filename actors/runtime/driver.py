"""The I/O around one partition: read mail, load runs, store each batch, and then let its effects out."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from msgspec import Struct

from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.behaviours.world import Observer
from callboard.actors.runtime.archive import Archive
from callboard.actors.runtime.batch import Batch
from callboard.actors.runtime.checkpoint import Checkpointer, Pace
from callboard.actors.runtime.clock import Alarm, Clock
from callboard.actors.runtime.courier import Courier
from callboard.actors.runtime.executor import Executor
from callboard.actors.runtime.formats import Unreadable
from callboard.actors.runtime.journal import Journal
from callboard.actors.runtime.library import Library
from callboard.actors.runtime.mail import PARTITION_SENDER, AnswerBatch, MailBatch, load_mail
from callboard.actors.runtime.partition import Arrival, Partition
from callboard.actors.runtime.records import Delivery, LogChunk
from callboard.actors.runtime.residents import Residents
from callboard.bus.broker import Feed, Item, Shelf
from callboard.bus.store import Store

_LOADS_AT_ONCE = 64
_LOAD_PATIENCE_SEC = 0.02
"""How long a turn waits for the runs that its mail needs. After that their mail is journaled, to wait for them."""
_HEAVY_BACKLOG = 8


class Services(Struct, frozen=True):
    """What the partitions of one node share."""

    node_id: str
    partitions: int
    store: Store
    library: Library
    executor: Executor
    clock: Clock
    pace: Pace
    observer_of: Callable[[str], Observer]
    answer: Callable[[str, AnswerBatch], Awaitable[None]]
    stirred: asyncio.Event


class Driver:
    def __init__(self, services: Services, index: int, journal: Journal) -> None:
        self._services = services
        self._journal = journal
        self._archive = Archive(services.store)
        residents = Residents(services.library, os.urandom, services.observer_of)
        self.partition = Partition(index, services.partitions, services.node_id, journal.fold, residents)
        self._checkpointer = Checkpointer(services.store, self._archive, journal, self.partition, services.pace)
        self.couriers = [
            Courier(services.store, f"{PARTITION_SENDER}{index}", receiver, self._catalog, self._mail_stored)
            for receiver in range(services.partitions)
        ]
        self._woken = asyncio.Event()
        self._is_asleep = False
        self._feed: Feed | None = None
        self._unconsumed: deque[Item] = deque()
        self._catalog_needed = 0
        self._loading: set[str] = set()
        self._loaders = 0
        self._loads_done: asyncio.Future[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._housekeeping: asyncio.Task[None] | None = None
        self._timers_fetched = False
        self._swept_at = time.monotonic()
        self._alarm: Alarm | None = None
        self._alarm_us: int | None = None
        self._ticked_us = 0
        self._failure: BaseException | None = None
        self._may_finish = False

    @property
    def is_asleep(self) -> bool:
        return self._is_asleep and not self._woken.is_set()

    @property
    def is_quiet(self) -> bool:
        return self.is_asleep and not self._loaders and self._housekeeping is None

    @property
    def has_timers(self) -> bool:
        state = self.partition.fold.state
        return bool(state.timers or state.buckets)

    async def run(self) -> None:
        """Until `finish` is called. Raises Deposed if another node takes the partition."""
        services, partition = self._services, self.partition
        state = partition.fold.state
        pulse = asyncio.create_task(self._pulse())
        try:
            self._feed = await services.store.follow(Shelf.MAIL, str(partition.index), state.mail_cursor, self._receive)
            for receiver, envelopes in state.outbox.items():
                if envelopes:
                    self.couriers[receiver].send(envelopes)
            while not self._may_finish or partition.has_work:
                await self._go_round()
            await self._last_checkpoint()
        finally:
            for task in (pulse, *self._tasks):
                task.cancel()
            for courier in self.couriers:
                courier.abandon()
            if self._alarm is not None:
                self._alarm.cancel()
            if self._feed is not None:
                await self._feed.stop()

    def begin_stopping(self) -> None:
        self.partition.begin_stopping()
        self._woken.set()

    def finish(self) -> None:
        self._may_finish = True
        self._woken.set()

    async def _go_round(self) -> None:
        services, partition = self._services, self.partition
        self._woken.clear()
        if self._failure is not None:
            raise self._failure
        self._start_loading()
        await self._keep_house()
        if not partition.has_work:
            self._set_alarm()
            self._is_asleep = True
            services.stirred.set()
            await self._woken.wait()
            self._is_asleep = False
            return
        if self._loaders and partition.inbox:
            await self._wait_for_loads()
        while services.library.sequence < self._catalog_needed:
            self._catalog_needed = 0
            await services.library.refresh()
        batch = partition.turn(services.clock.now_us(), self._consumed)
        if batch.changes_anything:
            # Store first: a crash after the append only delays the effects, whereas one after an early release
            # would leave a charge that no run remembers making.
            await self._journal.append(batch.record)
        await self._release(batch)
        if partition.has_work:
            self._set_alarm()
            services.stirred.set()
            await asyncio.sleep(0)  # In memory nothing above need wait, and other partitions must have their turn.

    async def _release(self, batch: Batch) -> None:
        services = self._services
        for attempt in batch.attempts:
            if type(attempt) is StartAttempt:
                services.executor.start(attempt, self._prompt)
            else:
                services.executor.cancel(attempt.address)
        for receiver, envelopes in batch.record.mail.items():
            self.couriers[receiver].send(envelopes)
        for client, answers in batch.replies.items():
            await services.answer(client, AnswerBatch(self.partition.index, answers))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception() is not None:
            self._failure = task.exception()
        if task is self._housekeeping:
            self._housekeeping = None
        self._woken.set()

    # Mail and results

    def _receive(self, item: Item) -> None:
        mail: MailBatch | str
        try:
            mail = load_mail(item.data)
            self._catalog_needed = max(self._catalog_needed, mail.catalog)
        except Unreadable as error:
            mail = str(error)
        self._unconsumed.append(item)
        self.partition.receive(Arrival(item.sequence, item.stored_at_us, len(item.data), mail))
        self._start_loading()
        self._woken.set()

    def _consumed(self) -> None:
        assert self._feed is not None
        self._feed.consumed(self._unconsumed.popleft())

    def _prompt(self, delivery: Delivery) -> None:
        self.partition.prompt(delivery)
        self._woken.set()

    def _catalog(self) -> int:
        return self._services.library.sequence

    def _mail_stored(self, receiver: int, number: int) -> None:
        if number:
            self.partition.fold.mail_stored(receiver, number)
        self._woken.set()

    # Loading

    def _start_loading(self) -> None:
        if self.partition.wanted and not self.partition.is_stopping:
            for _ in range(min(len(self.partition.wanted), _LOADS_AT_ONCE - self._loaders)):
                self._loaders += 1
                self._spawn(self._load_wanted())

    async def _load_wanted(self) -> None:
        services, partition = self._services, self.partition
        try:
            while partition.wanted:
                run_id, _ = partition.wanted.popitem(last=False)
                if run_id in self._loading or run_id in partition.residents.slots:
                    continue
                self._loading.add(run_id)
                # Copied now: a checkpoint may file it, and forget it, between two of the reads.
                tail = partition.fold.tails.get(run_id)
                slot = await self._archive.load(
                    run_id, tail and LogChunk(tail.previous, [*tail.entries]), services.library
                )
                self._loading.remove(run_id)
                partition.loaded(slot, services.clock.now_us())
                self._woken.set()
        finally:
            self._loaders -= 1
            if not self._loaders:
                self._stop_waiting_for_loads()

    async def _wait_for_loads(self) -> None:
        loop = asyncio.get_running_loop()
        self._loads_done = loop.create_future()
        patience = loop.call_later(_LOAD_PATIENCE_SEC, self._stop_waiting_for_loads)
        await self._loads_done
        patience.cancel()

    def _stop_waiting_for_loads(self) -> None:
        if self._loads_done is not None and not self._loads_done.done():
            self._loads_done.set_result(None)

    # Timers

    def _set_alarm(self) -> None:
        due_us = self.partition.fold.next_due_us()
        if due_us is not None and due_us <= self._ticked_us and self._tick_is_on_its_way():
            due_us = None
        fetch_us = self._checkpointer.buckets.next_fetch_us if self._housekeeping is None else None
        if due_us is None or (fetch_us is not None and fetch_us < due_us):
            due_us = fetch_us
        if (
            due_us is not None
            and not self.partition.is_stopping
            and (self._alarm_us is None or due_us < self._alarm_us)
        ):
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm, self._alarm_us = self._services.clock.alarm(due_us, self._ring), due_us

    def _tick_is_on_its_way(self) -> bool:
        courier = self.couriers[self.partition.index]
        return not courier.is_idle or courier.last_sequence > self.partition.fold.state.mail_cursor

    def _ring(self) -> None:
        self._alarm = self._alarm_us = None
        now_us, due_us = self._services.clock.now_us(), self.partition.fold.next_due_us()
        if due_us is not None and due_us <= now_us:
            self._ticked_us = now_us
            self.couriers[self.partition.index].send(tick_us=now_us)
        self._woken.set()

    # Checkpoints

    async def _pulse(self) -> None:
        while True:
            await asyncio.sleep(max(self._services.pace.interval_sec / 2, 0.01))
            if self._checkpointer.has_anything or self.partition.residents.slots:
                self._woken.set()

    async def _keep_house(self) -> None:
        checkpointer, services = self._checkpointer, self._services
        if self._housekeeping is not None:
            if checkpointer.backlog > _HEAVY_BACKLOG:  # Or the journal, and the time to recover, would have no bound.
                await asyncio.wait([self._housekeeping])
            return
        now_us = services.clock.now_us()
        if time.monotonic() - self._swept_at >= services.pace.interval_sec:
            self._swept_at = time.monotonic()
            checkpointer.drop_idle_runs(now_us)
        if self._timers_fetched or checkpointer.is_due:
            self._timers_fetched = False
            self._housekeeping = self._spawn(checkpointer.write(checkpointer.capture(now_us)))
        elif (fetch_us := checkpointer.buckets.next_fetch_us) is not None and fetch_us <= now_us:
            self._timers_fetched = True
            self._housekeeping = self._spawn(checkpointer.buckets.fetch(now_us, self.partition.residents.slots))

    async def _last_checkpoint(self) -> None:
        if self._housekeeping is not None:
            await self._housekeeping
        if self._failure is not None:
            raise self._failure
        with suppress(TimeoutError):
            async with asyncio.timeout(1):  # What is left stays in the outbox, for the next owner.
                for courier in self.couriers:
                    await courier.drain()
        if self._checkpointer.has_anything or self._timers_fetched:
            await self._checkpointer.write(self._checkpointer.capture(self._services.clock.now_us(), is_last=True))
