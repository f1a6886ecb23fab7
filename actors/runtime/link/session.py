"""A client's session with the partitions: numbers its calls, sends them again until they are answered, and confirms."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Struct, structs

from callboard.actors.behaviours.messages import CLIENT_CORRELATION, REPLY_TOPIC, Asker, Deliver, Event
from callboard.actors.runtime.link.forwarder import Forwarder, fail
from callboard.actors.runtime.link.mail_sender import MailSender
from callboard.actors.runtime.protocol.clock import steady_sec
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.mail import (
    NEW_OWNER_ADDRESS,
    ONCE_CORRELATION,
    QUERIES,
    RETRY_WINDOW_US,
    Answer,
    AnswerBatch,
    Content,
    Envelope,
    ReadCursors,
    Route,
    load_answers,
    partition_of,
)
from callboard.actors.runtime.protocol.trouble import TroubleWatch
from callboard.bus.store.store import Store
from callboard.spec.errors import Unavailable
from callboard.spec.program.callers import CALLER
from callboard.spec.values import codec

_FIRST_REPEAT_SEC = 2.0
_LONGEST_REPEAT_SEC = 30.0
_OUT_OF_REACH = "the server has been out of reach; the call may have taken effect"


class _Call(Struct, gc=False):
    envelope: Envelope
    answer: asyncio.Future[Answer]
    repeat_at: float
    patience_sec: float = _FIRST_REPEAT_SEC


class Session:
    def __init__(
        self, store: Store, partitions: int, catalog_sequence: Callable[[], int], troubles: TroubleWatch
    ) -> None:
        self.troubles = troubles
        self.name = os.urandom(8).hex()
        self.mail_senders = [
            MailSender(store, self.name, index, catalog_sequence, self._stored) for index in range(partitions)
        ]
        self.on_stored: Callable[[], None] = lambda: None
        self.has_heard = False
        """Whether any node has answered."""
        self._store = store
        self._numbers = [0] * partitions
        self._calls: list[dict[int, _Call]] = [{} for _ in range(partitions)]
        self._in_touch_at = [0.0] * partitions
        self._forwarder = Forwarder(store, self.name, self.mail_senders, catalog_sequence, self._forwarded)
        self._detours = self._forwarder.detours
        self._loop = asyncio.get_running_loop()
        self._repeater = asyncio.create_task(self._repeat_unanswered())
        self._failure: BaseException | None = None

    @property
    def all_mail_senders(self) -> list[MailSender]:
        return [*self.mail_senders, self._forwarder.mail_sender]

    @property
    def has_stored_all(self) -> bool:
        """Whether each call so far has been answered, or lies in a mail stream."""
        return self._forwarder.has_stored_all and all(
            mail_sender.last_safe >= self._last_direct(mail_sender.partition) for mail_sender in self.mail_senders
        )

    async def listen(self) -> None:
        """For answers from other processes, until the store is closed."""
        store = self._store
        for mail_sender in self.mail_senders:
            mail_sender.hands_in = True
            mail_sender.before_repeating = partial(self._give_up_if_cut_off, mail_sender.partition)
        await asyncio.gather(
            store.listen(self.name, self.receive_bytes), store.listen(NEW_OWNER_ADDRESS, self.owner_changed)
        )

    def as_request(self, event: Event, run_id: str, is_input: bool) -> Event:
        """With the return address of the next call about that run."""
        if event.dedupe_key is None:
            number = self._numbers[partition_of(run_id, len(self._numbers))] + 1
            correlation_id = f"{CLIENT_CORRELATION}{self.name}:{number}"
        else:
            correlation_id = ONCE_CORRELATION + event.dedupe_key
        metadata = codec.decode(event.metadata)
        metadata |= {"correlation_id": correlation_id, "reply_to": run_id, "reply_topic": REPLY_TOPIC}
        return structs.replace(event, metadata=codec.encode(metadata), asker=Asker(run_id, correlation_id, is_input))

    def call(self, run_id: str, content: Content, namespace: str = "") -> asyncio.Future[Answer]:
        """Calls and events reach a run in the order in which they are made. Cancelling one does not withdraw it."""
        return self.call_partition(partition_of(run_id, len(self._numbers)), content, run_id, namespace)

    def call_partition(
        self, partition: int, content: Content, run_id: str = "", namespace: str = ""
    ) -> asyncio.Future[Answer]:
        """The caller's namespace outranks `namespace`."""
        if self._failure is not None:
            raise self._failure
        by = ""
        if (caller := CALLER.get()) is not None:
            by, namespace = caller.name, caller.namespace or namespace
        if type(content) is Route:
            if by:
                via = content.via
                via = structs.replace(via, by=via.by or by, namespace=namespace or via.namespace)
                content = structs.replace(content, via=via)
            self.follow_events()
            return self._forwarder.emit(content)
        number = self._numbers[partition] = self._numbers[partition] + 1
        now, calls = steady_sec(), self._calls[partition]
        if not calls:
            self._in_touch_at[partition] = now
        envelope = Envelope(number, run_id, content, None, None, b"", by, namespace)
        answer = self._loop.create_future()
        calls[number] = _Call(envelope, answer, now + _FIRST_REPEAT_SEC)
        if partition in self._detours:
            self._forwarder.forward(partition, envelope)
        else:
            self.mail_senders[partition].send((envelope,))
        return answer

    def follow_events(self) -> None:
        """Later calls come behind the events that the router has passed on so far."""
        self._forwarder.follow_events(self._numbers)

    async def drain(self) -> None:
        """Until each call so far has been answered, or lies in a mail stream."""
        await self._forwarder.drain()
        for mail_sender in self.mail_senders:
            await mail_sender.drain()

    def is_delivering_to(self, run_id: str) -> bool:
        calls = self._calls[partition_of(run_id, len(self._calls))].values()
        return any(call.envelope.run == run_id and type(call.envelope.content) is Deliver for call in calls)

    def receive_bytes(self, data: bytes) -> None:
        with suppress(Unreadable):  # Whatever it answered will be asked again.
            self.receive(load_answers(data))

    def receive(self, batch: AnswerBatch) -> None:
        self._give_up_if_cut_off(batch.partition)
        calls, mail_sender = self._calls[batch.partition], self.mail_senders[batch.partition]
        self.has_heard, confirmed, self._in_touch_at[batch.partition] = True, mail_sender.confirmed, steady_sec()
        numbers = [answer.number for answer in batch.answers]
        mail_sender.answered(highest := max(numbers, default=0))
        confirmed += numbers
        for answer in batch.answers:
            call = calls.pop(answer.number, None)
            if call is not None and not call.answer.done():
                call.answer.set_result(answer)
        if batch.partition in self._detours and self._forwarder.answered(batch.partition, highest):
            self.call_partition(batch.partition, ReadCursors())  # Any query will do that is answered at once.
            self._forwarder.hold_back(batch.partition)

    def fail(self, failure: BaseException) -> None:
        """End all calls, now and later, with this."""
        self._failure = self._failure or failure
        self._repeater.cancel()
        self._forwarder.give_up(failure)
        for partition in range(len(self._calls)):
            self._give_up(partition, failure)

    async def hang_up(self) -> None:
        """Confirm the last answers, so that the partitions need not keep them."""
        self._repeater.cancel()
        for mail_sender in self.mail_senders:
            if mail_sender.confirmed and self._failure is None:
                mail_sender.send()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self.drain()
        self.fail(Unavailable("the connection is closed"))

    def owner_changed(self, notice: bytes) -> None:
        """What the last owner knew of who waits went with it."""
        if notice.isdigit() and (partition := int(notice)) < len(self._calls):
            for call in self._calls[partition].values():
                call.repeat_at = 0
            self._repeat(partition, steady_sec())

    def _last_direct(self, partition: int) -> int:
        return self._detours[partition].last_direct if partition in self._detours else self._numbers[partition]

    def _stored(self, partition: int, _: int) -> None:
        self._give_up_if_cut_off(partition)
        self._in_touch_at[partition] = steady_sec()
        self.on_stored()

    def _forwarded(self) -> None:
        self._give_up_forwarding_if_cut_off()
        for partition in self._detours:
            if self._calls[partition] and self.mail_senders[partition].is_idle:
                self._stored(partition, 0)
        self.on_stored()

    def _give_up(self, partition: int, failure: BaseException) -> None:
        self.mail_senders[partition].abandon()
        if partition in self._detours:
            self._detours[partition].held = None
        calls, self._calls[partition] = self._calls[partition], {}
        for call in calls.values():
            fail(call.answer, failure)

    async def _repeat_unanswered(self) -> None:
        while True:
            await asyncio.sleep(_FIRST_REPEAT_SEC / 4)
            now = steady_sec()
            self._give_up_forwarding_if_cut_off()
            for partition, calls in enumerate(self._calls):
                for number in [number for number, call in calls.items() if call.answer.done()]:
                    del calls[number]
                self._repeat(partition, now)

    def _give_up_if_cut_off(self, partition: int) -> None:
        """The partition may have forgotten this client, and would then take a repeat for a new call. A process that
        wakes from a long sleep has to ask this before it sends anything again."""
        if steady_sec() - self._in_touch_at[partition] > RETRY_WINDOW_US / 1e6 and not all(
            type(call.envelope.content) in QUERIES for call in self._calls[partition].values()
        ):
            self._give_up(partition, Unavailable(_OUT_OF_REACH))

    def _give_up_forwarding_if_cut_off(self) -> None:
        if self._forwarder.is_cut_off:
            self._forwarder.give_up(failure := Unavailable(_OUT_OF_REACH))
            for partition in self._detours:
                self._give_up(partition, failure)

    def _repeat(self, partition: int, now: float) -> None:
        self._give_up_if_cut_off(partition)
        mail_sender, last_direct = self.mail_senders[partition], self._last_direct(partition)
        if not mail_sender.is_idle or (partition in self._detours and not self._forwarder.may_repeat):
            return
        direct = []
        for call in self._calls[partition].values():
            if call.repeat_at <= now:
                call.patience_sec = min(2 * call.patience_sec, _LONGEST_REPEAT_SEC)
                call.repeat_at = now + call.patience_sec
                if call.envelope.number <= last_direct:
                    direct.append(call.envelope)
                else:
                    self._forwarder.repeat(partition, call.envelope)
        if direct:
            mail_sender.send(direct)
