"""Takes and gives up partitions, so that this node has its share."""

import asyncio
import logging
from collections.abc import Callable
from itertools import count

from callboard.actors.runtime.cluster.assignment import fair_assignment
from callboard.actors.runtime.cluster.membership import Heartbeat
from callboard.actors.runtime.driver.driver import Driver
from callboard.actors.runtime.driver.services import Services
from callboard.actors.runtime.protocol.mail import Enquiry, Holding
from callboard.actors.runtime.storage.journal import Deposed, Journal
from callboard.actors.runtime.storage.run_store import RunStore

_log = logging.getLogger("callboard")


class Ownership:
    def __init__(self, services: Services, on_change: Callable[[], None], fail: Callable[[BaseException], None]):
        self.drivers: dict[int, Driver] = {}
        self.claimed: dict[int, str] = {}
        """The partitions that it has or is taking, each with the name of that tenure."""
        self.is_paused = False
        self._services = services
        self._on_change = on_change
        self._fail = fail
        self._tenures: dict[int, asyncio.Task[None]] = {}
        self._numbers = count()

    def rebalance(self, others: list[Heartbeat], eligible: set[str]) -> None:
        """A partition that another node claims is left until that has let go, or has fallen silent."""
        me = self._services.result_sender.member
        claims = {**{heartbeat.member: heartbeat.partitions for heartbeat in others}, me: tuple(self.claimed)}
        assignment = fair_assignment(self._services.partitions, {node: claims[node] for node in eligible})
        share = assignment.get(me, set())
        for index in self.drivers.keys() - share:
            self.drivers[index].finish()
        for index in sorted(share.difference(self._tenures, *(heartbeat.partitions for heartbeat in others))):
            self.claimed[index] = f"{me}.{next(self._numbers)}"
            self._tenures[index] = asyncio.create_task(self._own(index))

    async def settle(self) -> None:
        """Until it has those that it is taking, or has failed to get one."""
        while self.claimed.keys() - self.drivers.keys():
            self._services.wakeup.clear()
            await self._services.wakeup.wait()

    def answer(self, enquiry: Enquiry) -> None:
        """If it held anything, it has said so, and this comes behind that."""
        if self.claimed.get(enquiry.partition) != enquiry.holder:
            self._services.result_sender.mail(enquiry.partition, Holding(enquiry.holder))

    def unpause(self) -> None:
        self.is_paused = False
        for driver in self.drivers.values():
            driver.partition.set_paused(False)
            driver.wake()

    async def give_up_all(self, patience_sec: float) -> None:
        """Each saves its runs first, if it can in that time. The journal has them in any case."""
        for index, tenure in self._tenures.items():
            if index in self.drivers:
                self.drivers[index].finish()
            else:
                tenure.cancel()
        if self._tenures:
            await asyncio.wait(self._tenures.values(), timeout=patience_sec)
        await self.halt()

    async def halt(self) -> None:
        for tenure in self._tenures.values():
            tenure.cancel()
        await asyncio.gather(*self._tenures.values(), return_exceptions=True)

    async def _own(self, index: int) -> None:
        try:
            try:
                await self._drive(index)
            finally:
                del self.claimed[index]
                self.drivers.pop(index, None)
                self._services.wakeup.set()
        except Deposed as deposed:
            if self._services.heartbeat_sec is None:
                self._fail(deposed)
            else:
                _log.warning("%s", deposed)
                self._on_change()
                await asyncio.sleep(self._services.heartbeat_sec)  # What it knows of the member list may be as stale.
        except Exception as error:
            self._fail(error)
        finally:
            del self._tenures[index]
        self._on_change()

    def _memory_for_each(self) -> int:
        return self._services.settings.memory_bytes // max(len(self.claimed), 1)

    async def _drive(self, index: int) -> None:
        services = self._services
        self._on_change()
        recovery = await Journal.take_over(services.store, index, self.claimed[index])
        keep_sec = services.settings.keep_finished_sec
        run_store = RunStore(services.store, index, recovery, services.catalog, keep_sec, self._memory_for_each)
        # After the takeover, so that they hold all that the last owner used.
        await asyncio.gather(services.catalog.refresh(), run_store.open())
        services.counters.takeovers += 1
        driver = self.drivers[index] = Driver(services, index, recovery, run_store)
        driver.partition.set_paused(self.is_paused)
        services.wakeup.set()
        await driver.run()
