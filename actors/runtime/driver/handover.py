"""A partition's dealings with other processes about attempts: with workers, earlier owners, and its next owner."""

import time
from collections import deque
from collections.abc import Callable

from callboard.actors.behaviours.messages import Address, Settled
from callboard.actors.runtime.driver.services import Services
from callboard.actors.runtime.execution.result_sender import address_of_member, address_of_queue
from callboard.actors.runtime.partition.attempts import is_given_up
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.partition.remote_attempts import member_of
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import Enquiry, Gone, Holding, Notice, Notification, Offer, Revoke
from callboard.actors.runtime.protocol.records import Delivery


class Handover:
    def __init__(self, services: Services, partition: Partition, wake: Callable[[], None]) -> None:
        self._services = services
        self._partition = partition
        self._wake = wake
        self._uncommitted: deque[Delivery] = deque()
        self._has_let_go = False
        self._tend_at = 0.0

    def report(self, delivery: Delivery) -> None:
        """Takes the end of each attempt that was started in this tenure."""
        if self._has_let_go:
            self._services.result_sender.report(delivery)
            return
        if type(delivery.content) is Settled:
            self._uncommitted.append(delivery)
            self._partition.results.append(delivery)
        else:
            self._partition.prompt(delivery)
        self._wake()

    def committed(self, results: int) -> None:
        for _ in range(results):
            self._uncommitted.popleft()

    def let_go(self) -> None:
        """The attempts go on here, and their results go to whoever owns the partition then."""
        if self._has_let_go:
            return
        self._has_let_go = True
        result_sender, attempts = self._services.result_sender, self._services.executor.attempts
        held = [address for address, attempt in attempts.items() if attempt.report == self.report]
        for delivery in self._uncommitted:
            settled = delivery.content
            assert isinstance(settled, Settled)
            held.append(Address(delivery.run, settled.incarnation, settled.operation, settled.attempt))
        if held or self._partition.fold.state.busy:
            result_sender.mail(self._partition.index, Holding(self._partition.fold.state.owner, tuple(held)))
        while self._uncommitted:
            result_sender.report(self._uncommitted.popleft())

    async def notify(self, batch: Batch) -> None:
        for queue in batch.offers:
            await self._send(address_of_queue(queue), Offer(queue, self._partition.index))
        for member, addresses in batch.revoked.items():
            await self._send(address_of_member(member), Revoke(addresses))

    async def tend(self) -> None:
        """Offer again what nobody has claimed, and give up on holders that have fallen silent."""
        services, index, fold = self._services, self._partition.index, self._partition.fold
        state = fold.state
        if not (state.placements or state.awaited) or time.monotonic() < self._tend_at:
            return
        self._tend_at = time.monotonic() + (services.heartbeat_sec or 1) / 2
        for queue in fold.remote_attempts.queues:
            await self._send(address_of_queue(queue), Offer(queue, index))
        for holder in [*(state.awaited | fold.remote_attempts.by_holder)]:
            gone = Gone(holder, services.silence_sec(member_of(holder)), services.settings.lease_sec or 0)
            kept = (state.placements[address] for address in fold.remote_attempts.by_holder.get(holder, ()))
            is_overdue = holder in state.awaited and gone.silence_sec >= gone.lease_sec
            if is_overdue or (gone.silence_sec and any(is_given_up(placement, gone) for placement in kept)):
                services.result_sender.mail(index, gone)
            elif holder in state.awaited:
                await self._send(address_of_member(member_of(holder)), Enquiry(holder, index))

    async def _send(self, address: str, notice: Notice) -> None:
        await self._services.store.notify(address, dump(Notification(notice)))
