"""A node: owns the partitions of a store, and executes their activities."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from callboard.actors.behaviours.world import NOBODY, Observer
from callboard.actors.runtime.clock import Clock, SkippingClock
from callboard.actors.runtime.courier import Courier
from callboard.actors.runtime.driver import Driver, Services
from callboard.actors.runtime.executor import Executor
from callboard.actors.runtime.formats import FORMAT, Unreadable, dump
from callboard.actors.runtime.journal import Journal, StoreDamaged
from callboard.actors.runtime.library import Functions, Library
from callboard.actors.runtime.mail import AnswerBatch
from callboard.actors.runtime.records import StoreFormat, load_store_format
from callboard.actors.runtime.settings import DEFAULT_PARTITIONS, Settings
from callboard.actors.runtime.watchdog import THREAD
from callboard.bus.broker import Conflict, Damaged, Shelf
from callboard.bus.store import Store
from callboard.spec.activities import Activities
from callboard.spec.errors import Refused

_LAST_CHECKPOINT_SEC = 20
_SWEEP_INTERVAL_SEC = 3600
_ORPHAN_AGE_SEC = 86400


async def read_store_format(store: Store, partitions_if_new: int = DEFAULT_PARTITIONS) -> StoreFormat:
    while True:
        try:
            item = await store.read_last(Shelf.META, "store")
            if item is None:
                await store.append(Shelf.META, "store", dump(StoreFormat(partitions_if_new)), after=0)
            elif item.data[:1] > bytes([FORMAT]):
                raise Refused(f"the store is in format {item.data[0]}, which needs a newer release of Callboard")
            else:
                return load_store_format(item.data)
        except Conflict:
            continue
        except (Damaged, Unreadable) as error:
            raise StoreDamaged(f"the store's format cannot be read: {error}") from None


class Node:
    def __init__(
        self,
        store: Store,
        activities: Activities,
        functions: Functions,
        partitions: int,
        clock: Clock,
        settings: Settings,
    ) -> None:
        self.store = store
        self.clock = clock
        self.partitions = partitions
        self.library = Library(store, activities, functions)
        self.stirred = asyncio.Event()
        self.observer_of: Callable[[str], Observer] = lambda _: NOBODY
        self.failed: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        """Set, with the cause, if the node cannot go on."""
        self.drivers: list[Driver] = []
        self.executor = Executor(activities, store.outside)
        self._local_clients: dict[str, tuple[Callable[[AnswerBatch], None], list[Courier]]] = {}
        self._running: list[asyncio.Task[None]] = []
        self._services = Services(
            node_id=os.urandom(6).hex(),
            partitions=partitions,
            store=store,
            library=self.library,
            executor=self.executor,
            clock=clock,
            settings=settings,
            observer_of=lambda run_id: self.observer_of(run_id),
            answer=self._answer,
            stirred=self.stirred,
        )
        self.witnesses = self._services.witnesses

    def attach(self, client: str, receive: Callable[[AnswerBatch], None], couriers: list[Courier]) -> None:
        """A client in this process gets its answers without the broker, and its mail counts for `is_quiet`."""
        self._local_clients[client] = receive, couriers

    @property
    def is_working(self) -> bool:
        return self.executor.is_busy or any(driver.partition.is_computing for driver in self.drivers)

    @property
    def is_quiet(self) -> bool:
        if self.executor.is_busy or not all(driver.is_quiet for driver in self.drivers):
            return False
        cursors = [driver.partition.fold.state.mail_cursor for driver in self.drivers]
        fleets = [driver.couriers for driver in self.drivers] + [
            couriers for _, couriers in self._local_clients.values()
        ]
        return all(
            courier.is_idle and courier.last_sequence <= cursors[courier.partition]
            for fleet in fleets
            for courier in fleet
        )

    @property
    def is_at_rest(self) -> bool:
        """Nothing will happen until a client calls."""
        return self.is_quiet and not any(driver.has_timers for driver in self.drivers)

    async def start(self) -> None:
        services = self._services
        takeovers = (Journal.take_over(self.store, index, services.node_id) for index in range(self.partitions))
        journals = await asyncio.gather(*takeovers)
        await self.library.follow()  # After the takeovers, so that it holds all that the last owners used.
        self.drivers = [Driver(services, index, journal) for index, journal in enumerate(journals)]
        self._running = [asyncio.create_task(driver.run()) for driver in self.drivers]
        for task in self._running:
            task.add_done_callback(self._driver_ended)

    async def stop(self, grace_sec: float) -> None:
        """Let attempts in flight finish, then save every run."""
        for driver in self.drivers:
            driver.begin_stopping()
        deadline = asyncio.get_running_loop().time() + grace_sec
        while asyncio.get_running_loop().time() < deadline and not self.failed.done():
            if not self.executor.attempts and all(driver.is_asleep for driver in self.drivers):
                break
            await asyncio.sleep(0.002)
        for driver in self.drivers:
            driver.finish()
        await asyncio.wait(self._running, timeout=_LAST_CHECKPOINT_SEC)

    def fail(self, cause: BaseException) -> None:
        if not self.failed.done():
            self.failed.set_result(cause)

    async def halt(self) -> None:
        """Stop at once, saving nothing. The journal has all that was acknowledged."""
        for task in self._running:
            task.cancel()
        await self.executor.close()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _driver_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) is not None:
            self.fail(error)

    async def _answer(self, client: str, answers: AnswerBatch) -> None:
        if (local := self._local_clients.get(client)) is not None:
            local[0](answers)
        else:
            await self.store.notify(client, dump(answers))


@asynccontextmanager
async def running_node(
    store: Store, activities: Activities, functions: Functions, clock: Clock, settings: Settings
) -> AsyncIterator[Node]:
    partitions = (await read_store_format(store, settings.partitions or DEFAULT_PARTITIONS)).partitions
    if settings.partitions not in (None, partitions):
        raise Refused(f"the store was made with {partitions} partitions, which is fixed; leave --partitions out")
    node = Node(store, activities, functions, partitions, clock, settings)
    helpers: list[asyncio.Task[None]] = []
    with THREAD.watchdog.watching():
        try:
            await node.start()
            helpers.append(asyncio.create_task(_sweep_now_and_then(store)))
            if isinstance(clock, SkippingClock):
                helpers.append(asyncio.create_task(clock.keep_time(node)))
            try:
                yield node
            finally:
                for helper in helpers:
                    helper.cancel()
                if settings.stop_grace_sec is not None and not node.failed.done():
                    await node.stop(settings.stop_grace_sec)
        finally:
            await node.halt()


async def _sweep_now_and_then(store: Store) -> None:
    """A crash between writing a large value and the record that points to it leaves the value behind."""
    while True:
        await store.sweep(_ORPHAN_AGE_SEC)
        await asyncio.sleep(_SWEEP_INTERVAL_SEC)
