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
from callboard.actors.runtime.driver.broker_reader import BrokerReader
from callboard.actors.runtime.driver.checked_clock import CheckedClock, read_brokers_time_us
from callboard.actors.runtime.driver.checkpoint import Checkpointer
from callboard.actors.runtime.driver.handover import Handover
from callboard.actors.runtime.driver.housekeeper import Housekeeper
from callboard.actors.runtime.driver.loader import Loader
from callboard.actors.runtime.driver.poison import PoisonDetector
from callboard.actors.runtime.driver.services import Services
from callboard.actors.runtime.driver.stream_reader import StreamReader
from callboard.actors.runtime.link.mail_sender import MailSender
from callboard.actors.runtime.partition.capture import Checkpoint
from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.inbox import Arrival
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.partition.ready import Ready
from callboard.actors.runtime.partition.router import Router
from callboard.actors.runtime.protocol.clock import Alarm
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.mail import (
    NEW_OWNER_ADDRESS,
    OWN,
    PARTITION_SENDER,
    ROUTER,
    AnswerBatch,
    MailBatch,
    address_of_owner,
    load_mail,
)
from callboard.actors.runtime.storage.journal import Recovery
from callboard.actors.runtime.storage.run_index import RunIndex
from callboard.actors.runtime.storage.run_store import RunStore
from callboard.actors.runtime.storage.timer_buckets import TimerBuckets
from callboard.bus.broker import Feed, Item, Keyspace, Subscription

_TASKS_UNTENDED = 4000
"""A partition tends its timers and checkpoints before it sleeps, and after this many tasks while it has work."""
_TASKS_PER_TURN = 500
"""A turn counts for at least that many, since it may have waited for the disk."""

_log = logging.getLogger("callboard")
_run_log = logging.getLogger("callboard.runs")


class Driver:
    def __init__(self, services: Services, index: int, recovery: Recovery, run_store: RunStore) -> None:
        store, catalog, settings, clock = services.store, services.catalog, services.settings, services.clock
        (journal, fold), outside = recovery, store.outside
        self._services = services
        self._index = index
        self._clock = clock
        self._journal = journal
        self._woken = asyncio.Event()
        wake, storage, owner = self._woken.set, run_store.state, fold.state.owner
        router = Router(index, services.partitions, fold.state, catalog, outside.events_stream if outside else None)
        environment = _environment(services, index, run_store)
        partition = self.partition = Partition(environment, fold, router, time.monotonic())
        self.mail_senders = [
            MailSender(store, f"{PARTITION_SENDER}{index}", receiver, lambda: catalog.sequence, self._mail_stored)
            for receiver in range(services.partitions)
        ]
        run_index = RunIndex(store, index, journal, storage, settings.keep_finished_sec, run_store.reader.rows)
        buckets = TimerBuckets(store, index, storage.buckets, run_store.confirm)
        checkpointer = Checkpointer(store, partition, journal, run_store, run_index, buckets, settings.pace)
        self._housekeeper = Housekeeper(
            partition,
            checkpointer,
            run_index,
            buckets,
            run_store.cleaner,
            settings.pace,
            services.compacting,
            self._checkpointed,
        )
        self._loader = Loader(partition, run_store.reader, clock, self._spawn, wake)
        brokers = self._brokers = BrokerReader(router, services.read_broker, clock, wake)
        self._reader = StreamReader(outside, router, catalog, clock, wake, brokers) if outside else None
        self._handover = Handover(services, index, owner, partition, wake)
        self._poison_detector = PoisonDetector(partition, journal, self._loader, services, self._spawn, wake)
        self._alarm: tuple[int, Alarm] | None = None
        self._confirmed_at = time.monotonic()
        self._is_asleep = False
        self._tasks_untended = 0
        self._feed: Feed | None = None
        self._handed_mail: Subscription | None = None
        """Where clients hand mail in."""
        self._unconsumed: deque[Item] = deque()
        self._newest_mail_is_blank = not partition.mail_cursor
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
        return self.is_asleep and not self._tasks and not self.partition.awaits_tick

    @property
    def has_timers(self) -> bool:
        return self.partition.has_timers or self._housekeeper.next_fetch_us is not None

    async def run(self) -> None:
        """Until `finish` is called. Raises Deposed if another node takes the partition."""
        store, partition = self._services.store, self.partition
        waking = asyncio.create_task(self._wake_regularly())
        try:
            for receiver, envelopes in partition.unsent_mail().items():
                self.mail_senders[receiver].send(envelopes)
            if partition.isolation_sec:
                self._housekeeping = self._spawn(self._poison_detector.last())
                await self._poison_detector.retry_suspect(self._take_turn)
            if self._reader is not None and self._reader.has_streams:
                await self._take_turn()  # Its readings begin before any mail is taken.
            self._feed = await store.follow(Keyspace.MAIL, str(self._index), partition.mail_cursor, self._receive)
            if self._index == ROUTER:
                # Until this comes back, there may be older events in its mail than any in its streams.
                self.mail_senders[ROUTER].signal(OWN, tick_us=1)
            if self._services.heartbeat_sec is not None:
                self._handed_mail = await store.listen(address_of_owner(self._index), self._take_by_hand)
            await store.notify(NEW_OWNER_ADDRESS, str(self._index).encode())
            while not self._may_finish:
                await self._go_round()
            self._handover.let_go()
            await self._finish()
        finally:
            self._handover.let_go()
            for task in (waking, *self._tasks):
                task.cancel()
            for mail_sender in self.mail_senders:
                mail_sender.abandon()
            self._set_alarm(None)
            await asyncio.gather(
                *(part.stop() for part in (self._feed, self._handed_mail, self._reader) if part is not None)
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
        if not (0 < self._tasks_untended < _TASKS_UNTENDED and partition.has_work) or partition.isolation_sec:
            await self._tend()
            if partition.isolation_sec and await self._poison_detector.step_one(self._take_turn):
                return
            if not partition.has_work:
                self._is_asleep = True
                await self._woken.wait()
                self._is_asleep = False
                if not partition.has_work:
                    return
        if self._may_finish or services.backup.holds_still:
            return
        if self._loader.workers and partition.has_mail:
            await self._loader.wait_a_little()
        await self._take_turn()

    async def _tend(self) -> None:
        services, partition = self._services, self.partition
        self._tasks_untended = 0
        now_us = await self._checked_now_us()
        if self._housekeeping is None:
            may_prune = not (services.backup.is_running or partition.is_paused)
            if job := self._housekeeper.next_job(now_us, may_prune=may_prune):
                self._housekeeping = self._spawn(job)
        elif not partition.isolation_sec and self._housekeeper.is_far_behind:
            await asyncio.wait([self._housekeeping])  # Or the journal, and the time to recover, would have no bound.
        self._loader.start()
        self._poison_detector.tend()
        self._tend_time()
        await self._handover.tend()
        if services.heartbeat_sec is not None and time.monotonic() - self._confirmed_at > services.heartbeat_sec:
            await self._confirm()  # An idle owner has no other way to learn that it is deposed.
        services.wakeup.set()

    async def _take_turn(self) -> None:
        services, partition, reader = self._services, self.partition, self._reader
        now_us = await self._checked_now_us()
        if reader is not None and reader.has_pending:
            await reader.before_turn()
            now_us = self._clock.now_us()
        while services.catalog.sequence < self._catalog_needed:
            self._catalog_needed = 0
            await services.catalog.refresh()
            now_us = self._clock.now_us()
        ready = partition.turn(now_us, time.monotonic())
        if ready.mail_consumed:
            self._consume(ready.mail_consumed)
        self._tasks_untended += max(ready.cost, _TASKS_PER_TURN)
        if ready.record is not None:
            # Store first: a crash after the append only delays the effects, whereas one after an early release
            # would leave a charge that no run remembers making.
            began = time.monotonic()
            await self._journal.append(ready.record)
            self._confirmed_at = time.monotonic()
            services.counters.count(ready, self._confirmed_at - began)
        elif ready.replies and services.heartbeat_sec is not None:
            await self._confirm()  # What a deposed owner knows of a run is out of date.
        else:
            await asyncio.sleep(0)
        partition.committed(ready)
        self._brokers.commit()
        await self._release(ready)
        self._loader.start()
        if ready.attempts:
            # So that the results of quick ones share the next commit, and do not need their own.
            await asyncio.sleep(0)
        if reader is not None and ready.readings_changed:
            await reader.follow_readings()

    async def _checked_now_us(self) -> int:
        clock = self._clock
        now_us = clock.now_us()
        if type(clock) is not CheckedClock or not clock.needs_check:
            return now_us
        await clock.check(lambda: read_brokers_time_us(self._services.store, self._index))
        return clock.now_us()

    async def _confirm(self) -> None:
        await self._journal.confirm()
        self._confirmed_at = time.monotonic()

    async def _release(self, ready: Ready) -> None:
        services = self._services
        if ready.steps or ready.stopped:
            self._report(ready)
        for attempt in ready.attempts:
            if type(attempt) is StartAttempt:
                services.executor.start(attempt, self._handover.report)
            else:
                services.executor.cancel(attempt.address)
        for receiver, envelopes in ready.mail.items():
            self.mail_senders[receiver].send(envelopes)
        for client, answers in ready.replies.items():
            await services.answer(client, AnswerBatch(self._index, answers))
        if ready.offers or ready.revoked:
            await self._handover.notify(ready)
        if ready.stopped and (outside := services.store.outside) is not None:
            await announce(outside, ready)

    def _report(self, ready: Ready) -> None:
        for step in ready.steps:
            for listener in self._services.step_listeners:
                try:
                    listener(step)
                except Exception:  # A log or a trace must not cost the batch its effects.
                    _log.exception("a listener for steps failed")
        for run in ready.stopped:
            if run.state == "parked":
                is_watched = run.about.workflow is not None and self._services.heartbeat_sec is None
                level = logging.INFO if is_watched else logging.WARNING
                _run_log.log(level, "parked: %s", run.reason, extra={"run_id": run.run_id})

    def _tend_time(self) -> None:
        agenda = self.partition.tend(self._clock.now_us(), time.monotonic())
        for signal in agenda.signals:
            self.mail_senders[signal.receiver].signal(signal.source, probe_us=signal.probe_us, tick_us=signal.tick_us)
        self._brokers.ask_for_marks()
        if self._reader is not None and self._polling is None and self._reader.should_poll:
            self._polling = self._spawn(self._reader.poll())
        is_free = self._housekeeping is None and not self.partition.is_forgetting
        for at_us in (agenda.alarm_us, self._housekeeper.next_fetch_us if is_free else None):
            if at_us is not None and (self._alarm is None or at_us < self._alarm[0]):
                self._set_alarm(at_us)

    def _set_alarm(self, at_us: int | None) -> None:
        if self._alarm is not None:
            self._alarm[1].cancel()
        self._alarm = None if at_us is None else (at_us, self._clock.alarm(at_us, self._ring))

    def _ring(self) -> None:
        self._alarm = None
        self.partition.alarm_rang(self._clock.now_us(), time.monotonic())
        self._woken.set()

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
        self.partition.mail_arrived(Arrival(item.sequence, stored_at_us, len(item.data), mail))
        self._loader.start()
        self._woken.set()

    def _take_by_hand(self, data: bytes) -> None:
        self._receive(Item(0, data, self._clock.now_us()))

    def _consume(self, count: int) -> None:
        for _ in range(count):
            assert self._feed is not None
            self._feed.consumed(self._unconsumed.popleft())

    def _mail_stored(self, receiver: int, number: int) -> None:
        if number:
            self.partition.mail_stored(receiver, number)
        self._woken.set()

    async def _checkpointed(self, checkpoint: Checkpoint) -> None:
        if not self._newest_mail_is_blank:  # It is never trimmed, and users' data must not stay for good.
            self.mail_senders[self._index].send()
        if self._reader is not None:
            await self._reader.trim(checkpoint.sources)

    async def _wake_regularly(self) -> None:
        while True:
            await asyncio.sleep(min(max(self._services.settings.pace.interval_sec / 2, 0.01), 1))
            self._woken.set()

    async def _finish(self) -> None:
        if self.partition.isolation_sec:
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


def _environment(services: Services, index: int, run_store: RunStore) -> Environment:
    return Environment(
        index=index,
        partitions=services.partitions,
        settings=services.settings,
        catalog=services.catalog,
        random_bytes=os.urandom,
        filed_runs=run_store.reader,
        room_for_runs=run_store.room_for_live_runs,
        queue_of=services.queue_of,
        observer=services.observer,
        reports_steps=lambda: bool(services.step_listeners),
        is_short_of_room=services.is_short_of_room,
        brokers_time_us=services.brokers_time_us,
        clock_skips=services.clock.skips,
    )
