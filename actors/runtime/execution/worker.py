"""A worker: claims attempts from named queues, up to its limit, and makes them. It owns no partition."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from msgspec import structs

from callboard.actors.runtime.cluster.membership import Heartbeat, Membership, Phase, first_heartbeat
from callboard.actors.runtime.execution.executor import Executor
from callboard.actors.runtime.execution.result_sender import ResultSender, address_of_member, address_of_queue
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.mail import Answer, Claim, Gone, Notice, Offer, load_grant
from callboard.actors.runtime.protocol.partition_records import Delivery
from callboard.actors.runtime.protocol.settings import Settings
from callboard.actors.runtime.run.watchdog import THREAD
from callboard.bus.store.store import Store

_LAST_CLAIMS_SEC = 2


class Worker:
    def __init__(
        self,
        store: Store,
        session: Session,
        executor: Executor,
        queues: Sequence[str],
        concurrency: int,
        settings: Settings,
    ) -> None:
        self.id = os.urandom(6).hex()
        self.result_sender = ResultSender(self.id, store, len(session.mail_senders), executor, lambda: None)
        self.phase: Phase = "serving"
        self._clock = Clock()
        self._heartbeat = structs.replace(
            first_heartbeat(self.id, "worker", self._clock.now_us()), queues=tuple(queues)
        )
        self._session = session
        self._executor = executor
        self._concurrency = concurrency
        self._tenures = Counter[int]()
        self._offers: dict[Offer, None] = {}
        self._claims: dict[Offer, tuple[int, asyncio.Future[Answer]]] = {}
        """Each keeps room for as many attempts as it asks for."""
        self._is_claim_due = False
        self.membership = Membership(store, settings.lease_sec or 1, self._describe, lambda: None)

    def hear(self, notice: Notice) -> None:
        if isinstance(notice, Offer) and notice.partition < len(self._session.mail_senders):
            self._offers[notice] = None
        self._claim_soon()

    async def stop(self, grace_sec: float) -> None:
        self.phase = "leaving"
        if self._claims:
            await asyncio.wait([answer for _, answer in self._claims.values()], timeout=_LAST_CLAIMS_SEC)
        if await self.result_sender.wind_down(grace_sec):
            await self.membership.leave()

    def halt(self) -> None:
        self.phase = "left"
        self.result_sender.abandon()

    def _describe(self) -> Heartbeat:
        attempts, now_us = len(self._executor.attempts), self._clock.now_us()
        return structs.replace(self._heartbeat, phase=self.phase, sent_at_us=now_us, attempts=attempts)

    def _claim_soon(self) -> None:
        """Attempts tend to end together, and one claim serves them all."""
        if not self._is_claim_due:
            self._is_claim_due = True
            asyncio.get_running_loop().call_soon(self._claim)

    def _claim(self) -> None:
        self._is_claim_due = False
        room = self._concurrency - len(self._executor.attempts) - sum(most for most, _ in self._claims.values())
        offers = [offer for offer in self._offers if offer not in self._claims] if self.phase == "serving" else []
        for left, offer in zip(range(len(offers), 0, -1), offers, strict=True):
            if room <= 0:
                return
            most = -(-room // left)
            room -= most
            del self._offers[offer]
            claim = Claim(self._name_at(offer.partition), offer.queue, tuple(self._executor.activities), most)
            answer = self._session.call_partition(offer.partition, claim)
            self._claims[offer] = most, answer
            answer.add_done_callback(partial(self._granted, offer))

    def _name_at(self, partition: int) -> str:
        return f"{self.id}.{self._tenures[partition]}"

    def _granted(self, offer: Offer, answer: asyncio.Future[Answer]) -> None:
        del self._claims[offer]
        if self.phase == "left":
            return
        if answer.cancelled() or answer.exception() is not None:
            # The claim may have been granted all the same, and those attempts would wait for this worker for ever.
            self.result_sender.mail(offer.partition, Gone(self._name_at(offer.partition)))
            self._tenures[offer.partition] += 1
            return
        grant = load_grant(answer.result().value)
        for order in grant.orders:
            self._executor.start(order, self._report)
        if grant.orders and grant.has_more:
            self._offers[offer] = None
        self._claim_soon()

    def _report(self, result: Delivery) -> None:
        self.result_sender.report(result)
        self._claim_soon()


@asynccontextmanager
async def running_worker(
    store: Store, session: Session, executor: Executor, queues: Sequence[str], concurrency: int, settings: Settings
) -> AsyncIterator[Worker]:
    worker = Worker(store, session, executor, queues, concurrency, settings)
    async with AsyncExitStack() as stack:
        stack.enter_context(THREAD.watchdog.watching())
        stack.push_async_callback(executor.close)
        stack.callback(worker.halt)
        stack.push_async_callback(worker.membership.drop_out)
        await worker.membership.join()
        for address in (address_of_member(worker.id), *map(address_of_queue, queues)):
            stack.push_async_callback((await worker.result_sender.listen(address, worker.hear)).stop)
        for queue in queues:  # What waits already is offered again only now and then.
            for partition in range(len(session.mail_senders)):
                worker.hear(Offer(queue, partition))
        stack.push_async_callback(worker.stop, settings.stop_grace_sec or 0)
        yield worker
