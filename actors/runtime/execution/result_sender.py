"""A process as the holder of attempts whose partitions are elsewhere: it mails their results, and hears of cancels."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from callboard.actors.runtime.execution.executor import Executor
from callboard.actors.runtime.link.mail_sender import MailSender
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.mail import (
    HOLDER_SENDER,
    Content,
    Envelope,
    Notice,
    Revoke,
    load_notice,
    partition_of,
)
from callboard.actors.runtime.protocol.partition_records import Delivery
from callboard.bus.broker import Subscription
from callboard.bus.store.store import Store

SAFE_GRACE_SEC = 10
_STORING_SEC = 5
_CHECK_SEC = 0.005


def address_of_member(member: str) -> str:
    return f"member.{member}"


def address_of_queue(queue: str) -> str:
    return f"queue.{queue}"


class ResultSender:
    """Its mail needs no answer: a mail sender tries until it is stored, and then it will be applied."""

    def __init__(self, member: str, store: Store, partitions: int, executor: Executor, on_stored: Callable[[], None]):
        self.member = member
        self.mail_senders = [
            MailSender(store, HOLDER_SENDER + member, index, lambda: 0, lambda *_: on_stored())
            for index in range(partitions)
        ]
        self._store = store
        self._executor = executor
        self._numbers = [0] * partitions

    def mail(self, partition: int, content: Content, run_id: str = "") -> None:
        self._numbers[partition] += 1
        self.mail_senders[partition].send((Envelope(self._numbers[partition], run_id, content),))

    def report(self, result: Delivery) -> None:
        self.mail(partition_of(result.run, len(self.mail_senders)), result.content, result.run)  # type: ignore[arg-type]

    async def listen(self, address: str, receive: Callable[[Notice], None]) -> Subscription:
        def take(data: bytes) -> None:
            with suppress(Unreadable):
                notice = load_notice(data).notice
                if isinstance(notice, Revoke):
                    for attempt in notice.attempts:
                        self._executor.cancel(attempt)
                receive(notice)

        return await self._store.listen(address, take)

    async def wind_down(self, grace_sec: float) -> bool:
        """Let its attempts finish. Safe ones get less time, since they can be made again. True if all is stored."""
        attempts, loop = self._executor.attempts, asyncio.get_running_loop()
        began = loop.time()
        while attempts and (waited_sec := loop.time() - began) < grace_sec:
            if waited_sec > SAFE_GRACE_SEC and not any(attempt.order.unsafe_to_repeat for attempt in attempts.values()):
                break
            await asyncio.sleep(_CHECK_SEC)
        self._executor.cancel_all()
        with suppress(TimeoutError):
            async with asyncio.timeout(_STORING_SEC):
                for mail_sender in self.mail_senders:
                    await mail_sender.drain()
        return all(mail_sender.is_idle for mail_sender in self.mail_senders)

    def abandon(self) -> None:
        for mail_sender in self.mail_senders:
            mail_sender.abandon()
