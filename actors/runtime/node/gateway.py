"""Answers core NATS requests, for callers that have no Callboard client."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from callboard.actors.behaviours.messages import Deliver, Event, Failure, printable
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.link.run_finder import RunFinder, is_absent
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.node.event_barrier import EventBarrier, EventsPending
from callboard.actors.runtime.node.event_intake import EventIntake
from callboard.actors.runtime.node.node import Node
from callboard.actors.runtime.node.request_group import RequestGroup
from callboard.actors.runtime.partition.router import event_of, topic_and_type
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.mail import Answer
from callboard.actors.runtime.triggers.inbound import UnreadableEvent
from callboard.actors.runtime.triggers.matching import dispatches
from callboard.bus.outside import Incoming, Outside, Respond
from callboard.spec.errors import CallboardError, StoreFull, WorkflowError
from callboard.spec.program.callers import callers_namespace
from callboard.spec.values import codec
from callboard.spec.values.json_form import json_form

REQUEST_PATIENCE_SEC = 300
_REQUESTS_AT_ONCE = 100_000
_DRAIN_SEC = 2
_ERROR_LENGTH = 1000


class Gateway:
    def __init__(self, session: Session, catalog: Catalog, clock: Clock) -> None:
        self._session = session
        self._catalog = catalog
        self._clock = clock
        self._finder = RunFinder(session)
        outside = catalog.store.outside
        self._barrier = None if outside is None else EventBarrier(outside, session, catalog)
        self._requests: set[asyncio.Task[None]] = set()

    def receive(self, incoming: Incoming, respond: Respond) -> None:
        task = asyncio.create_task(self._serve(incoming, respond))
        self._requests.add(task)
        task.add_done_callback(self._requests.discard)

    async def drain(self, node: Node, grace_sec: float) -> None:
        """Open requests get a moment, or longer while other nodes can answer them. The rest are told why not."""
        deadline = asyncio.get_running_loop().time() + grace_sec
        if node.has_successors:
            await node.hand_over()
        while self._requests:
            await asyncio.wait(self._requests, timeout=_DRAIN_SEC)
            if not node.has_successors or asyncio.get_running_loop().time() > deadline:
                break
        for request in self._requests:
            request.cancel()
        if self._barrier is not None:
            self._barrier.close()
        if self._requests:
            await asyncio.wait(self._requests, timeout=_DRAIN_SEC)

    async def _serve(self, incoming: Incoming, respond: Respond) -> None:
        try:
            async with asyncio.timeout(REQUEST_PATIENCE_SEC):
                answer = await self._answer(incoming)
            failure = answer.failure
            if failure is None:
                await respond(json.dumps(json_form(codec.decode(answer.value))).encode(), {})
                return
        except UnreadableEvent as unreadable:
            failure = Failure("", printable(f"unreadable: {unreadable}"), code=400)
        except EventsPending as pending:
            failure = Failure("", f"{pending}; the request has had no effect, and may be sent again", code=503)
        except TimeoutError:
            failure = Failure("", f"the run has not replied within {REQUEST_PATIENCE_SEC} s", code=504)
        except (WorkflowError, ValueError) as error:
            failure = Failure("", printable(f"the reply has no JSON form: {error}"), code=500)
        except (CallboardError, asyncio.CancelledError):
            failure = Failure("", "the node is stopping; the request may have taken effect", code=503)
        message, code = " ".join(failure.message[:_ERROR_LENGTH].split()), failure.code or 500
        body = json.dumps({"error": {"code": code, "message": failure.message[: 16 * _ERROR_LENGTH]}}).encode()
        await respond(body, {"Nats-Service-Error": message or "error", "Nats-Service-Error-Code": str(code)})

    async def _answer(self, incoming: Incoming) -> Answer:
        if len(self._requests) > _REQUESTS_AT_ONCE:
            return _refusal(429, f"{_REQUESTS_AT_ONCE:,} requests are waiting already")
        topic, event_type = topic_and_type(incoming.subject)
        event, target = event_of(incoming, topic, event_type, self._clock.now_us(), os.urandom(16).hex())
        return await self.request(event, target, self._barrier)

    async def request(self, event: Event, target: str | None = None, barrier: EventBarrier | None = None) -> Answer:
        """Ask that run or, with none, those that the triggers choose."""
        try:
            await self._session.troubles.admit()
        except StoreFull as refusal:
            return _refusal(507, str(refusal))
        if barrier is not None:
            await barrier.wait()
        if target is None and not self._catalog.triggers.on_topic(event.topic, event.event_type):
            await self._catalog.refresh()
        return await self._finder.ask(target, lambda: self._ask(event, target))

    async def _ask(self, event: Event, target: str | None) -> Answer:
        """The first response that is no error. It says that a run is absent only if all of them are."""
        if target is not None:
            return await self._session.call(target, Deliver(self._session.as_request(event, target, False)))
        calls, refusal = self._route(event)
        try:
            for call in calls if len(calls) == 1 else asyncio.as_completed(calls):
                answer = await call
                if answer.failure is None:
                    return answer
                if refusal is None or is_absent(refusal):
                    refusal = answer
        finally:
            for made in calls:
                made.cancel()
        return refusal or _refusal(404, f"no trigger takes {event.event_type!r} on topic {event.topic!r}")

    def _route(self, event: Event) -> tuple[list[asyncio.Future[Answer]], Answer | None]:
        calls, refusal = [], None
        triggers = self._catalog.triggers.on_topic(event.topic, event.event_type)
        if (namespace := callers_namespace()) is not None:
            triggers = triggers.where(lambda live: live.ref.namespace == namespace)
        for live, _, outcome in dispatches(triggers, event, self._clock.now_us(), os.urandom, self._session.as_request):
            if isinstance(outcome, Failure):
                refusal = refusal or Answer(0, failure=outcome)
            else:
                home = live.ref.namespace if self._catalog.namespaces else None
                calls.append(self._session.call(outcome.run, outcome.content, home or ""))
        return calls, refusal


@asynccontextmanager
async def serving_requests(outside: Outside, session: Session, node: Node, grace_sec: float) -> AsyncIterator[None]:
    gateway = Gateway(session, node.catalog, node.clock)
    on_dropped = node.monitor.count_dropped if node.monitor else lambda _: None
    intake, emitted = EventIntake(outside.prefix, node.catalog, session.troubles, on_dropped), f"{outside.prefix}.emit."

    def receive(incoming: Incoming, respond: Respond) -> None:
        (intake if incoming.subject.startswith(emitted) else gateway).receive(incoming, respond)

    subscription = (
        RequestGroup(outside, node.membership, receive) if node.membership else await outside.serve_requests(receive)
    )
    try:
        if isinstance(subscription, RequestGroup):
            await subscription.until_joined()
        yield
    finally:
        await subscription.stop()
        await asyncio.gather(intake.drain(), gateway.drain(node, grace_sec))


def _refusal(code: int, message: str) -> Answer:
    return Answer(0, failure=Failure("", message, code=code))
