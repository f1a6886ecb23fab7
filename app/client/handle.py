"""A client's handle on one run."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Generic

from typing_extensions import TypeForm, TypeVar

from callboard.actors.behaviours.messages import (
    DEFAULT_TOPIC,
    Cancel,
    Deliver,
    Event,
    Pause,
    Resume,
    Retry,
    Terminate,
    printable,
)
from callboard.actors.behaviours.quotas import GATE_PREFIX
from callboard.actors.runtime.link.run_finder import RunFinder
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.filing import load_whereabouts
from callboard.actors.runtime.protocol.mail import Answer, Inspect, Query, ReadTail, Watch, partition_of
from callboard.actors.runtime.protocol.records import Deferred, Entry, Forgotten
from callboard.actors.runtime.protocol.status import RunStatus, load_status
from callboard.actors.runtime.storage.log_reader import LogReader
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.bus.store.store import Store
from callboard.client.calls import checked_text, payload_of, read_as, value_of
from callboard.client.history import Beginning, HistoryItem, HistoryPage, Receipt, items_of, receipt_in
from callboard.client.parked_children import note_parked_children
from callboard.client.queues import rejoin_queues
from callboard.client.results import LIVE_STATES, Outcome, Pending
from callboard.spec.program.callers import callers_namespace
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING
from callboard.spec.values.moments import as_microseconds

_Out_co = TypeVar("_Out_co", covariant=True, default=Any)
_T = TypeVar("_T", default=Any)

TERMINATED = "the run was terminated"

_FOLLOW_SEC = 0.2
_UNTIL_IT_STOPS = Watch()


def new_event(
    topic: str, event_type: str | None, data: Any, metadata: Mapping[str, Any] | None, event_id: str | None, now_us: int
) -> Event:
    return Event(
        checked_text("the topic", topic),
        None if event_type is None else checked_text("the event type", event_type),
        payload_of("the event's data", data),
        payload_of("the event's metadata", dict(metadata)) if metadata else EMPTY_MAPPING,
        os.urandom(16).hex() if event_id is None else checked_text("the event id", event_id),
        None,
        now_us,
        event_id,
    )


class Run(Generic[_Out_co]):
    """It holds only the id, so it works whether the run is running, has ended, or is on another node."""

    __slots__ = ("_clock", "_finder", "_returns", "_session", "_store", "id")

    def __init__(
        self, run_id: str, session: Session, clock: Clock, store: Store, finder: RunFinder, returns: Any = Any
    ) -> None:
        self.id = run_id
        self._session = session
        self._clock = clock
        self._store = store
        self._finder = finder
        self._returns = returns

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    async def send(
        self,
        event_type: str | None,
        data: Any = None,
        *,
        topic: str = DEFAULT_TOPIC,
        metadata: Mapping[str, Any] | None = None,
        event_id: str | None = None,
    ) -> None:
        """Returns once the run has the event durably. A repeat of an `event_id` is applied once."""
        await self.deliver(new_event(topic, event_type, data, metadata, event_id, self._clock.now_us()))

    async def send_with_receipt(
        self, event_type: str | None, data: Any = None, *, topic: str = DEFAULT_TOPIC
    ) -> Receipt:
        """`send`, and then read in its history whether the run took the event, keeps it for later, or dropped it."""
        event = new_event(topic, event_type, data, None, None, self._clock.now_us())
        await self.deliver(event)

        def brings_it(entry: Entry) -> bool:
            message = entry.message.message if isinstance(entry.message, Deferred) else entry.message
            return isinstance(message, Deliver) and message.event.event_id == event.event_id

        entries, _ = await (await self.log()).latest(lambda _: False, brings_it)
        return receipt_in(reversed(entries), event.event_id)

    async def deliver(self, event: Event) -> None:
        """`send`, for an event that is made already."""
        await self._session.troubles.admit()
        call = partial(self._session.call, self.id, Deliver(event))
        value_of(await self._finder.ask(self.id, call, keeps_order=True))

    def post(
        self, event_type: str | None, data: Any, topic: str, metadata: Mapping[str, Any] | None, event_id: str | None
    ) -> Pending:
        """`send`, without waiting. The run has to exist."""
        event = new_event(topic, event_type, data, metadata, event_id, self._clock.now_us())
        return Pending(self._session.call(self.id, Deliver(event)))

    def post_request(
        self, event_type: str | None, data: Any, topic: str, metadata: Mapping[str, Any] | None, event_id: str | None
    ) -> Pending:
        """`request`, without waiting. The run has to exist."""
        return Pending(self._request(new_event(topic, event_type, data, metadata, event_id, self._clock.now_us())))

    async def request(
        self,
        event_type: str | None,
        data: Any = None,
        *,
        topic: str = DEFAULT_TOPIC,
        timeout: float | None = None,
        metadata: Mapping[str, Any] | None = None,
        event_id: str | None = None,
        returns: TypeForm[_T] = Any,
    ) -> _T:
        """Send an event, and give the data of the reply. A repeat of an `event_id` gets the first reply.

        Raises WorkflowError, with a code in its `error_detail`, if the request is refused or the reply is an error.
        """
        event = new_event(topic, event_type, data, metadata, event_id, self._clock.now_us())
        reply: _T = await self.request_with(event, timeout, returns)
        return reply

    async def request_with(self, event: Event, timeout: float | None = None, returns: Any = Any) -> Any:
        """`request`, for an event that is made already."""

        def ask() -> asyncio.Future[Answer]:
            reply = self._request(event)
            self._clock.hurry(reply)
            return reply

        await self._session.troubles.admit()
        if timeout is None:
            answer = await self._finder.ask(self.id, ask, keeps_order=True)
        else:
            async with asyncio.timeout(timeout):
                answer = await self._finder.ask(self.id, ask, keeps_order=True)
        return read_as(returns, "the reply", value_of(answer))

    async def result(self, timeout: float | None = None) -> _Out_co:
        """The run's output. Raises WorkflowError if it has none or is parked, and TimeoutError if it takes longer."""
        async with asyncio.timeout(timeout):
            output: _Out_co = (await self.outcome()).value_as(self._returns)
        return output

    async def outcome(self) -> Outcome:
        """Wait for its end. A run that is parked gives a failure in place of a longer wait."""
        return Outcome(await self._ask(_UNTIL_IT_STOPS))

    def watch(self, *, after: Pending | None = None, skips_time: bool = False) -> Pending:
        """`outcome`, without waiting. The run has to exist, or to be started by the call `after`.

        A clock that skips does so for this only with `skips_time`.
        """
        answer = self._session.call(self.id, _UNTIL_IT_STOPS)
        if skips_time:
            self._clock.hurry(answer)
        ended = Pending(answer)
        if after is not None:  # A start that is refused may have met another run with this id.
            after.when_done(lambda started: None if started and started.failure is None else ended.give_up())
        return ended

    async def status(self, *, variables: bool = False) -> RunStatus:
        """With `variables`, also its context, facts and kept events."""
        status = load_status(value_of(await self._ask(Inspect(variables))))
        if status.children:
            await note_parked_children(status, self._session)
        return status

    async def query(self, name: str, *, returns: TypeForm[_T] = Any) -> _T:
        """What the run offers under that name with `ctx.on_query`. One that has ended gives its last answer.

        Raises Refused if it has no such query or is parked, and WorkflowError if the query's function raises.
        """
        answer = await self._ask(Query(checked_text("the query's name", name)))
        value: _T = read_as(returns, f"the answer to {name!r}", value_of(answer))
        return value

    async def history(self, *, follow: bool = False) -> AsyncIterator[HistoryItem]:
        """Oldest first. With `follow` it goes on until the run has ended."""
        serial = page = 0
        while True:
            is_last = not follow or (await self.status()).state not in LIVE_STATES
            log = await self.log(serial)
            async for entry in log.entries(page):
                if entry.serial > serial:
                    for item in items_of(entry, is_first=not serial):
                        yield item
                    serial = entry.serial
            page = log.head
            if is_last:
                return
            await asyncio.sleep(_FOLLOW_SEC)

    async def history_page(self, *, before: int | None = None, limit: int = 200) -> HistoryPage:
        """The latest items before the step `before`: whole steps, until there are about `limit` items.

        It costs the same however long the history is.
        """
        count = 0

        def is_enough(entry: Entry) -> bool:
            nonlocal count
            count += 1 + len(entry.marks) + len(entry.notes)
            return count >= limit

        log = await self.log()
        entries, has_earlier = await log.latest(lambda entry: before is not None and entry.serial >= before, is_enough)
        if callers_namespace() is not None and entries and (since := await self._last_expiry(log, entries[-1].serial)):
            entries, has_earlier = [entry for entry in entries if entry.serial > since], False
        first = None if has_earlier or not entries else entries[-1]
        items = [item for entry in reversed(entries) for item in items_of(entry, is_first=entry is first)]
        return HistoryPage(items, entries[-1].serial if has_earlier else None)

    async def beginning(self, started_at: datetime) -> Beginning | None:
        """How the run that started then began. None if that is past the time for which history is kept."""
        start = await (await self.log()).start(as_microseconds(started_at))
        if start is None:
            return None
        return Beginning(start.program, codec.decode(start.input), start.parent.run if start.parent else None)

    async def cancel(self) -> None:
        """Ask it to stop. Its `on_cancel` function runs first."""
        await self._stop(Cancel())

    async def terminate(self, reason: str = TERMINATED, *, force: bool = False) -> None:
        """Stop it at once. With `force` it also gives up a run that has failed, so that a trigger may replace it."""
        await self._stop(Terminate(printable(reason), force))

    async def retry(self) -> None:
        """Resume a failed or parked run at the task that failed."""
        value_of(await self._session.call(self.id, Retry()))

    async def pause(self) -> None:
        """Until `resume` it takes no step: it keeps its mail, and its timers wait. Its children go on."""
        value_of(await self._session.call(self.id, Pause()))

    async def resume(self) -> None:
        """A paused run takes what came meanwhile, and its timers that are due, in the order of their times."""
        value_of(await self._session.call(self.id, Resume()))

    async def log(self, after: int = 0) -> LogReader:
        """Its entries as they are now. Those up to the step `after` may be left out."""
        pack_store = PackStore(self._store, partition_of(self.id, len(self._session.mail_senders)))
        missing_from = None
        while True:
            found = load_whereabouts(value_of(await self._ask(ReadTail(after))))
            if await (log := LogReader(pack_store, self.id, found)).open() or found.place == missing_from:
                return log
            missing_from = found.place

    async def _stop(self, order: Cancel | Terminate) -> None:
        answer = await self._session.call(self.id, order)
        # Even if it had ended, in case an earlier call was cut short.
        if self.id.startswith(GATE_PREFIX) and callers_namespace() is None:
            await rejoin_queues(self._store, self._session)
        value_of(answer)

    async def _last_expiry(self, log: LogReader, oldest: int) -> int:
        """The serial at which a run of this id last expired, or 0 if none has since the step `oldest`.

        Its entries stay if the id is used again at once, and it may have been another namespace's.
        """
        started_at = (await self.status()).started_at
        until_us = math.inf if started_at is None else as_microseconds(started_at)
        entries, _ = await log.latest(
            lambda entry: entry.time_us > until_us,
            lambda entry: entry.serial <= oldest or type(entry.message) is Forgotten,
        )
        return entries[-1].serial if entries and type(entries[-1].message) is Forgotten else 0

    def _request(self, event: Event) -> asyncio.Future[Answer]:
        return self._session.call(self.id, Deliver(self._session.as_request(event, self.id, False)))

    async def _ask(self, query: Watch | Inspect | Query | ReadTail) -> Answer:
        return await self._finder.ask(self.id, partial(self._ask_once, query))

    def _ask_once(self, query: Watch | Inspect | Query | ReadTail) -> asyncio.Future[Answer]:
        answer = self._session.call(self.id, query)
        if isinstance(query, Watch):
            self._clock.hurry(answer)
        return answer
