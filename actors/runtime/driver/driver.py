"""The I/O around one partition: read mail, store each batch, and then let its effects out."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.runtime.driver.announcing import announce
from callboard.actors.runtime.driver.checked_clock import CheckedClock, checked_clock, read_brokers_time_us
from callboard.actors.runtime.driver.checkpoint import Checkpoint, Checkpointer
from callboard.actors.runtime.driver.eviction import Evictor
from callboard.actors.runtime.driver.handover import Handover
from callboard.actors.runtime.driver.housekeeper import Housekeeper
from callboard.actors.runtime.driver.loader import Loader
from callboard.actors.runtime.driver.poison import PoisonDetector
from callboard.actors.runtime.driver.services import Services
from callboard.actors.runtime.driver.stream_reader import StreamReader
from callboard.actors.runtime.driver.timekeeper import Timekeeper
from callboard.actors.runtime.link.mail_sender import MailSender
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.dispatcher import Dispatcher
from callboard.actors.runtime.partition.partition import Arrival, Partition
from callboard.actors.runtime.partition.router import Router
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.mail import (
    NEW_OWNER_ADDRESS,
    PARTITION_SENDER,
    ROUTER,
    AnswerBatch,
    MailBatch,
    address_of_owner,
    load_mail,
)
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.run_index import RunIndex
from callboard.actors.runtime.storage.run_store import RunStore
from callboard.bus.broker import Feed, Item, Keyspace, Subscription

_HANDED_WAITING = 256

_log = logging.getLogger("callboard")


class Driver:
    def __init__(self, services: Services, index: int, journal: Journal, pack_store: PackStore) -> None:
        store, catalog, settings = services.store, services.catalog, services.settings
        clock = self._clock = checked_clock(store, services.clock, is_suspect=services.heartbeat_sec is not None)
        fold, outside = journal.fold, services.store.outside
        self._services = services
        self._journal = journal
        self._woken = asyncio.Event()
        wake = self._woken.set
        router = Router(fold.state, catalog, outside.events_stream if outside else None) if index == ROUTER else None
        dispatcher = Dispatcher(
            fold, catalog, pack_store.place_of, os.urandom, services.observer_of, services.queue_of, settings.dedupe_sec
        )
        dispatcher.stepper.step_listeners = services.step_listeners
        partition = self.partition = Partition(index, services.partitions, fold.state.owner, fold, dispatcher, router)
        partition.clock_skips = dispatcher.stepper.clock_skips = services.clock.skips
        partition.is_short_of_room = services.is_short_of_room
        mail_senders = self.mail_senders = [
            MailSender(store, f"{PARTITION_SENDER}{index}", receiver, lambda: catalog.sequence, self._mail_stored)
            for receiver in range(services.partitions)
        ]
        run_store = RunStore(store, pack_store, settings.keep_finished_sec)
        run_index = RunIndex(store, index, journal, settings.keep_finished_sec)
        checkpointer = Checkpointer(store, run_store, pack_store, journal, partition, run_index, settings.pace)
        self._housekeeper = Housekeeper(
            partition, checkpointer, run_index, settings.pace, services.compacting, self._checkpointed
        )
        self._evictor = Evictor(partition, settings.pace)
        self._loader = Loader(partition, run_store, catalog, clock, self._spawn, wake)
        self._timekeeper = Timekeeper(
            partition, clock, mail_senders[ROUTER], mail_senders[index], settings.timer_grace_sec, wake
        )
        self._reader = StreamReader(outside, router, fold.state, catalog, clock, wake) if router and outside else None
        self._handover = Handover(services, partition, wake)
        self._poison_detector = PoisonDetector(partition, journal, self._loader, services)
        self._confirmed_at = time.monotonic()
        self._is_asleep = False
        self._feed: Feed | None = None
        self._counter: Subscription | None = None
        """Where clients hand mail in."""
        self._unconsumed: deque[Item] = deque()
        self._newest_mail_is_blank = not fold.state.mail_cursor
        self._catalog_needed = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._housekeeping: asyncio.Task[None] | None = None
        self._polling: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None
        self._may_finish = False

    @property
    def is_asleep(self) -> bool:
        return self._is_asleep and not self._woken.is_set()

    @property
    def is_quiet(self) -> bool:
        return self.is_asleep and not self._tasks and not self._timekeeper.is_waiting

    @property
    def has_timers(self) -> bool:
        state = self.partition.fold.state
        return bool(state.timers or state.buckets)

    async def run(self) -> None:
        """Until `finish` is called. Raises Deposed if another node takes the partition."""
        store, partition = self._services.store, self.partition
        state = partition.fold.state
        pulse = asyncio.create_task(self._pulse())
        try:
            for receiver, envelopes in state.outbox.items():
                if envelopes:
                    self.mail_senders[receiver].send(envelopes)
            if partition.is_isolating:
                self._housekeeping = self._spawn(self._poison_detector.last())
                await self._poison_detector.retry_suspect(self._take_turn)
            if self._reader is not None:
                await self._take_turn()  # Its readings begin before any mail is taken.
            self._feed = await store.follow(Keyspace.MAIL, str(partition.index), state.mail_cursor, self._receive)
            if partition.router is not None:
                # Until this comes back, there may be older events in its mail than any in its streams.
                self.mail_senders[ROUTER].signal(tick_us=1)
            if self._services.heartbeat_sec is not None:
                self._counter = await store.listen(address_of_owner(partition.index), self._take_by_hand)
            await store.notify(NEW_OWNER_ADDRESS, str(partition.index).encode())
            while not self._may_finish:
                await self._go_round()
            self._handover.let_go()
            await self._finish()
        finally:
            self._handover.let_go()
            for task in (pulse, *self._tasks):
                task.cancel()
            for mail_sender in self.mail_senders:
                mail_sender.abandon()
            self._timekeeper.stop()
            await asyncio.gather(
                *(part.stop() for part in (self._feed, self._counter, self._reader) if part is not None)
            )

    def wake(self) -> None:
        self._woken.set()

    def finish(self) -> None:
        self._may_finish = True
        self._woken.set()

    async def _go_round(self) -> None:
        services, partition = self._services, self.partition
        self._woken.clear()
        if self._failure is not None:
            raise self._failure
        if services.backup.holds_still:
            await self._woken.wait()
            return
        await self._check_clock()
        if not partition.is_isolating:
            self._evictor.tend(self._clock.now_us())
        if self._housekeeping is None:
            may_prune = not (services.backup.is_running or partition.is_paused)
            if job := self._housekeeper.next_job(self._clock.now_us(), may_prune=may_prune):
                self._housekeeping = self._spawn(job)
        elif not partition.is_isolating and self._housekeeper.checkpointer.is_far_behind:
            await asyncio.wait([self._housekeeping])  # Or the journal, and the time to recover, would have no bound.
        self._loader.start()
        self._tend_time()
        await self._handover.tend()
        if services.heartbeat_sec is not None and time.monotonic() - self._confirmed_at > services.heartbeat_sec:
            await self._confirm()  # An idle owner has no other way to learn that it is deposed.
        services.wakeup.set()
        if partition.is_isolating and await self._poison_detector.step_one(self._take_turn):
            return
        if not partition.has_work:
            self._is_asleep = True
            await self._woken.wait()
            self._is_asleep = False
        if not partition.has_work or self._may_finish or services.backup.holds_still:
            return
        if self._loader.workers and partition.inbox:
            await self._loader.wait_a_little()
        await self._take_turn()

    async def _take_turn(self) -> None:
        services, partition, reader = self._services, self.partition, self._reader
        await self._check_clock()
        if reader is not None:
            await reader.before_turn()
        while services.catalog.sequence < self._catalog_needed:
            self._catalog_needed = 0
            await services.catalog.refresh()
        results = len(partition.results)
        batch = partition.turn(self._clock.now_us(), self._consumed)
        results -= len(partition.results)
        if batch.must_be_stored:
            # Store first: a crash after the append only delays the effects, whereas one after an early release
            # would leave a charge that no run remembers making.
            began = time.monotonic()
            await self._journal.append(batch.record)
            self._confirmed_at = time.monotonic()
            services.counters.count(batch, self._confirmed_at - began)
        elif batch.replies and services.heartbeat_sec is not None:
            await self._confirm()  # What a deposed owner knows of a run is out of date.
        else:
            await asyncio.sleep(0)
        self._handover.committed(results)
        await self._release(batch)
        if batch.started:
            self._housekeeper.checkpointer.passivated_runs.note(batch.record, batch.now_us)
        if batch.attempts and partition.has_work:
            # So that the results of quick ones share the next commit, and do not need their own.
            await asyncio.sleep(0)
        if reader is not None and batch.record.catalog is not None:
            await reader.follow_readings()

    async def _check_clock(self) -> None:
        if isinstance(self._clock, CheckedClock) and self._clock.needs_check:
            await self._clock.check(lambda: read_brokers_time_us(self._services.store, self.partition.index))

    async def _confirm(self) -> None:
        await self._journal.confirm()
        self._confirmed_at = time.monotonic()

    async def _release(self, batch: Batch) -> None:
        services = self._services
        for once_stored in batch.afterwards:
            try:
                once_stored()
            except Exception:  # A log or a trace must not cost the batch its effects.
                _log.exception("a witness of a step failed")
        for attempt in batch.attempts:
            if type(attempt) is StartAttempt:
                services.executor.start(attempt, self._handover.report)
            else:
                services.executor.cancel(attempt.address)
        for receiver, envelopes in batch.record.mail.items():
            self.mail_senders[receiver].send(envelopes)
        for client, answers in batch.replies.items():
            await services.answer(client, AnswerBatch(self.partition.index, answers))
        if batch.offers or batch.revoked:
            await self._handover.notify(batch)
        if batch.stopped and (outside := services.store.outside) is not None:
            await announce(outside, batch)

    def _tend_time(self) -> None:
        router = self.partition.router
        self.partition.note_time(self._clock.now_us())
        if router is not None:
            for partition, tick_us in router.ticks_due().items():
                self.mail_senders[partition].signal(tick_us=tick_us)
            if self._reader is not None and self._polling is None and self._reader.should_poll:
                self._polling = self._spawn(self._reader.poll())
        is_free = self._housekeeping is None and not self.partition.is_forgetting
        self._timekeeper.tend(self._housekeeper.checkpointer.buckets.next_fetch_us if is_free else None)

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
        elif task is self._polling:
            self._polling = None
        self._woken.set()

    def _receive(self, item: Item) -> None:
        mail: MailBatch | str
        stored_at_us = item.stored_at_us
        try:
            mail = load_mail(item.data)
            self._catalog_needed = max(self._catalog_needed, mail.catalog)
            stored_at_us = mail.stored_at_us or stored_at_us
        except Unreadable as error:
            mail = str(error)
        if item.sequence:
            self._unconsumed.append(item)
            self._newest_mail_is_blank = isinstance(mail, MailBatch) and not mail.envelopes
        self.partition.receive(Arrival(item.sequence, stored_at_us, len(item.data), mail))
        self._loader.start()
        self._woken.set()

    def _take_by_hand(self, data: bytes) -> None:
        if len(self.partition.inbox) < _HANDED_WAITING:
            self._receive(Item(0, data, self._clock.now_us()))

    def _consumed(self) -> None:
        assert self._feed is not None
        self._feed.consumed(self._unconsumed.popleft())

    def _mail_stored(self, receiver: int, number: int) -> None:
        if number:
            self.partition.fold.mail_stored(receiver, number)
        self._woken.set()

    async def _checkpointed(self, checkpoint: Checkpoint) -> None:
        if not self._newest_mail_is_blank:  # It is never trimmed, and users' data must not stay for good.
            self.mail_senders[self.partition.index].send()
        if self._reader is not None:
            await self._reader.trim(checkpoint.sources)

    async def _pulse(self) -> None:
        while True:
            await asyncio.sleep(min(max(self._services.settings.pace.interval_sec / 2, 0.01), 1))
            self._woken.set()

    async def _finish(self) -> None:
        if self.partition.is_isolating:
            return
        if self._housekeeping is not None:
            await self._housekeeping
        if self._failure is not None:
            raise self._failure
        with suppress(TimeoutError):
            async with asyncio.timeout(1):  # What is left stays in the outbox, for the next owner.
                for mail_sender in self.mail_senders:
                    await mail_sender.drain()
        await self._housekeeper.finish(self._clock.now_us())
