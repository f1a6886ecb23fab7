"""A node: owns its share of a store's partitions, and executes their activities."""

import asyncio
import logging
import math
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any

from msgspec import structs

from callboard.actors.behaviours.world import NOBODY, Observer
from callboard.actors.runtime.catalog.activity_offers import add_workers_offers
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Functions
from callboard.actors.runtime.cluster.code import Code
from callboard.actors.runtime.cluster.eligibility import candidates, eligible, standard_among, why_it_stands_by
from callboard.actors.runtime.cluster.membership import Findings, Heartbeat, Membership, Phase, first_heartbeat
from callboard.actors.runtime.driver.broker_reader import ReadBroker, read_no_broker
from callboard.actors.runtime.driver.checked_clock import CheckedClock
from callboard.actors.runtime.driver.driver import Driver
from callboard.actors.runtime.driver.services import Counters, Services
from callboard.actors.runtime.execution.executor import Executor
from callboard.actors.runtime.execution.result_sender import ResultSender, address_of_member
from callboard.actors.runtime.link.mail_sender import MailSender
from callboard.actors.runtime.migration.migration import migrated
from callboard.actors.runtime.node.breaker_reporter import report_breakers
from callboard.actors.runtime.node.ownership import Ownership
from callboard.actors.runtime.node.store_monitor import StoreMonitor
from callboard.actors.runtime.protocol.clock import Clock, SkippingClock
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import ROUTER, AnswerBatch, Enquiry, Notice, partition_of
from callboard.actors.runtime.protocol.partition_records import StoreFormat
from callboard.actors.runtime.protocol.settings import DEFAULT_LEASE_SEC, Settings
from callboard.actors.runtime.protocol.status import RunStatus
from callboard.actors.runtime.protocol.trouble import Trouble
from callboard.actors.runtime.run.watchdog import THREAD
from callboard.actors.runtime.storage.store_format import read_store_format
from callboard.bus.store.store import Store
from callboard.spec.errors import Refused, Unavailable
from callboard.spec.program.activities import ActivityType

_LAST_CHECKPOINT_SEC = 10
_PAUSE_CHECK_SEC = 0.5
_SWEEP_INTERVAL_SEC = 3600
_ORPHAN_AGE_SEC = 86400
_RELIEF_CHECK_SEC = 0.02

_log = logging.getLogger("callboard")


class Node:
    def __init__(
        self,
        store: Store,
        activities: dict[str, ActivityType],
        functions: Functions,
        store_format: StoreFormat,
        clock: Clock,
        settings: Settings,
        monitor: StoreMonitor | None,
    ) -> None:
        self.id = os.urandom(6).hex()
        self.store = store
        self.monitor = monitor
        self.clock = clock
        self.partitions = store_format.partitions
        self.catalog = Catalog(store, activities, functions)
        self.executor = Executor(activities, store.outside)
        self.executor.logs_failures = settings.lease_sec is not None  # Or else whoever started the run is watching it.
        self.counters = Counters()
        self.wakeup = asyncio.Event()
        self.observer: Observer = NOBODY
        """Sees every run at work."""
        self.failed: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        """Set, with the cause, if the node cannot go on."""
        self.phase: Phase = "serving"
        self.read_code: Callable[[], Code] = Code
        """Gives what it has loaded by now."""
        self.read_broker: ReadBroker = read_no_broker
        self.stands_by = False
        """Whether it leaves the partitions to nodes that have code which it lacks."""
        self.on_eligible: Callable[[], None] = lambda: None
        """Called when it stops standing by."""
        self._activities = activities
        self._settings = settings
        self._result_sender = ResultSender(self.id, store, self.partitions, self.executor, self.wakeup.set)
        self._local_clients: dict[str, tuple[Callable[[AnswerBatch], None], list[MailSender]]] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._workers: set[str] = set()
        has_one_clock = clock.skips or store.outside is None  # A broker in memory has none of its own.
        self._services = Services(
            partitions=self.partitions,
            store=store,
            catalog=self.catalog,
            executor=self.executor,
            result_sender=self._result_sender,
            clock=clock if has_one_clock else CheckedClock(clock, is_suspect=settings.lease_sec is not None),
            settings=settings,
            observer=lambda: self.observer,
            queue_of=(lambda _: None) if settings.lease_sec is None else self._queue_of,
            silence_sec=lambda member: math.inf if self.membership is None else self.membership.silence_sec(member),
            brokers_time_us=lambda: None if self.membership is None else self.membership.brokers_time_us(),
            has_left=lambda member: self.membership is not None and self.membership.has_left(member),
            answer=self._answer,
            wakeup=self.wakeup,
            counters=self.counters,
            read_broker=lambda source, feed: self.read_broker(source, feed),
            is_short_of_room=lambda: monitor is not None and monitor.watch.shortage is not None,
        )
        self.step_listeners = self._services.step_listeners
        self._ownership = Ownership(self._services, self._share_changed, self.fail)
        self._ownership.is_paused = store_format.is_paused
        if monitor is not None:
            monitor.is_in_charge = lambda: ROUTER in self.drivers
        self._heartbeat = structs.replace(
            first_heartbeat(self.id, "node", clock.now_us()), takes_partitions=settings.takes_partitions
        )
        self.membership: Membership | None = None
        if settings.lease_sec is not None:
            self.membership = Membership(store, settings.lease_sec, self._describe, self._look_around)

    def attach(self, client: str, receive: Callable[[AnswerBatch], None], mail_senders: list[MailSender]) -> None:
        """A client in this process gets its answers without the broker, and its mail counts for `is_quiet`."""
        self._local_clients[client] = receive, mail_senders

    @property
    def drivers(self) -> dict[int, Driver]:
        """Of the partitions that it owns now."""
        return self._ownership.drivers

    @property
    def runs_in_memory(self) -> int:
        return sum(driver.partition.runs_in_memory for driver in self.drivers.values())

    def peek(self, run_id: str) -> RunStatus | None:
        """As `Partition.peek`. None, too, if another node has the run."""
        driver = self.drivers.get(partition_of(run_id, self.partitions))
        return None if driver is None else driver.partition.peek(run_id)

    @property
    def trouble(self) -> Trouble | None:
        return None if self.monitor is None else self.monitor.trouble

    @property
    def has_successors(self) -> bool:
        return self.membership is not None and bool(candidates(self.membership.others("node")))

    @property
    def nodes(self) -> list[Heartbeat]:
        """Itself, and the others that are there."""
        return [self._heartbeat, *(self.membership.others("node") if self.membership else ())]

    @property
    def is_paused(self) -> bool:
        return self._ownership.is_paused

    @property
    def is_working(self) -> bool:
        return self.executor.is_busy or any(driver.partition.is_computing for driver in self.drivers.values())

    @property
    def is_quiet(self) -> bool:
        """Asked only of a node that is on its own."""
        drivers = self.drivers
        if self.executor.is_busy or len(drivers) < self.partitions:
            return False
        if not all(driver.is_quiet for driver in drivers.values()):
            return False
        groups = [self._result_sender.mail_senders, *(driver.mail_senders for driver in drivers.values())]
        groups += [mail_senders for _, mail_senders in self._local_clients.values()]
        return all(
            mail_sender.is_idle and mail_sender.last_sequence <= drivers[mail_sender.partition].partition.mail_cursor
            for group in groups
            for mail_sender in group
        )

    @property
    def is_at_rest(self) -> bool:
        """Nothing will happen until a client calls."""
        return self.is_quiet and not any(driver.has_timers for driver in self.drivers.values())

    async def start(self) -> None:
        """Returns when it has the partitions that were free. Others come as their owners hand them over."""
        await self.catalog.follow()
        if self.membership is not None:
            await self._result_sender.listen(address_of_member(self.id), self._hear)
            await self.membership.join()
        self._look_around()
        await self._relieve_those_that_lack_code()
        await self._ownership.settle()
        if self.failed.done():
            raise self.failed.result()
        if self.monitor is not None:
            await self.monitor.look()  # The store may have filled, or room been made, while no node was running.
        self.begin(self._sweep_now_and_then())
        self.begin(report_breakers(self.catalog))
        if self.is_paused:
            self.begin(self._wait_for_resume())
        if isinstance(self.clock, SkippingClock):
            self.begin(self.clock.keep_time(self))

    async def hand_over(self) -> None:
        """Give up its partitions. Its attempts go on, and its clients are answered by other nodes."""
        if self.phase == "serving":
            self.phase = "leaving"
            self._share_changed()
            await self._ownership.give_up_all(_LAST_CHECKPOINT_SEC)

    async def stop(self, grace_sec: float) -> None:
        await self.hand_over()
        if await self._result_sender.wind_down(grace_sec) and self.membership is not None:
            await self.membership.leave()

    def report(self, findings: Findings) -> None:
        """Its heartbeats carry them from now on."""
        is_news = findings.misfits.keys() != self._heartbeat.findings.misfits.keys() or not findings.unchecked
        self._heartbeat = structs.replace(self._heartbeat, findings=findings)
        if is_news:
            self._share_changed()

    def fail(self, cause: BaseException) -> None:
        if not self.failed.done():
            self.failed.set_result(cause)

    async def halt(self) -> None:
        """Stop at once, saving nothing. The journal has all that was acknowledged."""
        self.phase = "left"
        for chore in self._chores:
            chore.cancel()
        self.executor.cancel_all()
        await self._ownership.halt()
        self._result_sender.abandon()
        if self.membership is not None:
            await self.membership.drop_out()
        await self.executor.close()

    async def _relieve_those_that_lack_code(self) -> None:
        """Or else a run that is started as soon as this node is ready could be parked by one of them."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_CHECKPOINT_SEC):
                while self._is_relieving():  # noqa: ASYNC110 - other processes change it.
                    await asyncio.sleep(_RELIEF_CHECK_SEC)

    def _is_relieving(self) -> bool:
        able = {node.member for node in eligible(self.nodes)}
        return self.id in able and any(node.partitions and node.member not in able for node in candidates(self.nodes))

    def _describe(self) -> Heartbeat:
        if (code := self.read_code()) != self._heartbeat.code:
            self._heartbeat = structs.replace(self._heartbeat, code=code)
            self._code_arrived()
        return structs.replace(
            self._heartbeat,
            phase=self.phase,
            sent_at_us=self.clock.now_us(),
            partitions=tuple(sorted(self._ownership.claimed)),
            attempts=len(self.executor.attempts),
            totals=self.counters.totals(),
        )

    def _look_around(self) -> None:
        membership, backup = self.membership, self._services.backup
        if self.phase != "serving" or self.failed.done():
            return
        if membership is None:
            self._ownership.rebalance([], {self.id})
            return
        backups = membership.others("backup")
        backup.is_running, backup.holds_still = (
            bool(backups),
            any(heartbeat.phase == "holding_still" for heartbeat in backups),
        )
        workers = {heartbeat.member for heartbeat in membership.others("worker")}
        if workers - self._workers:
            self.begin(self._meet_workers())
        self._workers = workers
        nodes = self.nodes
        self.catalog.misfits = {name: found for node in nodes for name, found in node.findings.misfits.items()}
        self._ownership.rebalance(nodes[1:], {node.member for node in eligible(nodes)})
        if self._settings.takes_partitions and (standard := standard_among(nodes)) is not None:
            self._note_standing(why_it_stands_by(self._heartbeat.code, standard))
        for driver in self.drivers.values():
            driver.wake()

    def _note_standing(self, reason: str | None) -> None:
        stood_by, self.stands_by = self.stands_by, reason is not None
        if self.stands_by and not stood_by:
            _log.warning("this node owns no partitions while others have more code: %s", reason)
        elif stood_by and not self.stands_by:
            _log.warning("this node takes partitions now, as it lacks no code that their owners have")
            self.on_eligible()

    def _share_changed(self) -> None:
        """The heartbeat comes back by the member list, and then it looks around."""
        if self.membership is not None:
            self.membership.heartbeat_soon()

    def _hear(self, notice: Notice) -> None:
        if isinstance(notice, Enquiry) and notice.partition < self.partitions:
            self._ownership.answer(notice)

    def _queue_of(self, activity_type: str) -> str | None:
        for pattern, queue in self._settings.routes:
            if fnmatchcase(activity_type, pattern):
                return queue
        declared = self._activities.get(activity_type)
        return None if declared is None else declared.queue

    async def _answer(self, client: str, answers: AnswerBatch) -> None:
        if (local := self._local_clients.get(client)) is not None:
            local[0](answers)
        else:
            await self.store.notify(client, dump(answers))

    def begin(self, chore: Coroutine[Any, Any, None]) -> None:
        """Work in the background, which ends with the node at the latest."""
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    async def _meet_workers(self) -> None:
        await add_workers_offers(self.store, self._activities)
        self._code_arrived()

    def _code_arrived(self) -> None:
        for driver in self.drivers.values():
            driver.partition.code_arrived()
            driver.wake()

    async def _wait_for_resume(self) -> None:
        while (await read_store_format(self.store)).is_paused:  # noqa: ASYNC110 - another process changes it.
            await asyncio.sleep(_PAUSE_CHECK_SEC)
        self._ownership.unpause()

    async def _sweep_now_and_then(self) -> None:
        """A crash between writing a large value and the record that points to it leaves the value behind."""
        with suppress(Unavailable):
            while True:
                await self.store.sweep(_ORPHAN_AGE_SEC)
                await asyncio.sleep(_SWEEP_INTERVAL_SEC)


async def new_node(
    store: Store,
    activities: dict[str, ActivityType],
    functions: Functions,
    clock: Clock,
    settings: Settings,
    monitor: StoreMonitor | None = None,
) -> Node:
    store_format = await migrated(
        store,
        settings.partitions or settings.partitions_if_new,
        settings.lease_sec or DEFAULT_LEASE_SEC,
        clock.now_us(),
    )
    if settings.partitions not in (None, store_format.partitions):
        raise Refused(
            f"the store was made with {store_format.partitions} partitions; leave --partitions out, "
            "or make another store with `callboard backup` and `callboard restore --partitions`"
        )
    await store.provision_partitions(store_format.partitions)
    return Node(store, activities, functions, store_format, clock, settings, monitor)


@asynccontextmanager
async def running(node: Node, grace_sec: float | None) -> AsyncIterator[None]:
    with THREAD.watchdog.watching():
        try:
            await node.start()
            try:
                yield
            finally:
                if grace_sec is not None and not node.failed.done():
                    await node.stop(grace_sec)
        finally:
            await node.halt()
