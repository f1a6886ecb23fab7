"""A partition's dealings with other processes about attempts: with workers, earlier owners, and its next owner."""

import time
from collections.abc import Callable

from callboard.actors.behaviours.messages import Address, Settled
from callboard.actors.runtime.driver.services import Services
from callboard.actors.runtime.execution.result_sender import address_of_member, address_of_queue
from callboard.actors.runtime.partition.attempts import has_run_out
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.partition.ready import Ready
from callboard.actors.runtime.partition.remote_attempts import member_of
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import Enquiry, Gone, Holding, Notice, Notification, Offer, Revoke
from callboard.actors.runtime.protocol.partition_records import Delivery


class Handover:
    def __init__(
        self, services: Services, index: int, owner: str, partition: Partition, wake: Callable[[], None]
    ) -> None:
        self._services = services
        self._partition = partition
        self._wake = wake
        self._index = index
        self._owner = owner
        self._has_let_go = False
        self._tend_at = 0.0

    def report(self, delivery: Delivery) -> None:
        """Takes the end of each attempt that was started in this tenure."""
        if self._has_let_go:
            self._services.result_sender.report(delivery)
        else:
            self._partition.attempt_ended(delivery)
            self._wake()

    def let_go(self) -> None:
        """The attempts go on here, and their results go to whoever owns the partition then."""
        if self._has_let_go:
            return
        self._has_let_go = True
        result_sender, attempts = self._services.result_sender, self._services.executor.attempts
        held = [address for address, attempt in attempts.items() if attempt.report == self.report]
        results = self._partition.uncommitted_results()
        for delivery in results:
            settled = delivery.content
            assert isinstance(settled, Settled)
            held.append(Address(delivery.run, settled.incarnation, settled.operation, settled.attempt))
        if held or self._partition.has_busy_runs:
            result_sender.mail(self._index, Holding(self._owner, tuple(held)))
        for delivery in results:
            result_sender.report(delivery)

    async def notify(self, ready: Ready) -> None:
        for queue in ready.offers:
            await self._send(address_of_queue(queue), Offer(queue, self._index))
        for member, addresses in ready.revoked.items():
            await self._send(address_of_member(member), Revoke(addresses))

    async def tend(self) -> None:
        """Offer again what nobody has claimed, and give up on holders that have fallen silent."""
        services, index = self._services, self._index
        if time.monotonic() < self._tend_at:
            return
        queues, holders = self._partition.waiting_queues(), self._partition.holders()
        if queues or holders:
            self._tend_at = time.monotonic() + (services.heartbeat_sec or 1) / 2
        for queue in queues:
            await self._send(address_of_queue(queue), Offer(queue, index))
        for holder in holders:
            member = member_of(holder.name)
            gone = Gone(
                holder.name, services.silence_sec(member), services.settings.lease_sec or 0, services.has_left(member)
            )
            is_overdue = holder.is_awaited and gone.silence_sec >= gone.lease_sec
            if is_overdue or (gone.silence_sec and any(has_run_out(each, gone) for each in holder.patiences_sec)):
                services.result_sender.mail(index, gone)
            elif holder.is_awaited:
                await self._send(address_of_member(member), Enquiry(holder.name, index))

    async def _send(self, address: str, notice: Notice) -> None:
        await self._services.store.notify(address, dump(Notification(notice)))
