"""Makes the attempts of activities on this node, and times them."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar, cast

from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.behaviours.messages import Address, Failure, Settled
from callboard.actors.behaviours.world import not_loaded
from callboard.actors.runtime.protocol.records import Delivery, Parking
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.program.activities import Activities, ActivityContext, ActivityType, NatsAccess, Occasion, Perform
from callboard.spec.values import codec
from callboard.spec.values.codec import NULL, Payload
from callboard.spec.values.encoded_lists import LARGE_BYTES, decode_into

_THREADS = 128
_UNTIMED_SEC = 0.1
"""Most attempts end sooner than this, and setting a timer for each would cost as much as a quick one does."""

_T = TypeVar("_T")
Report = Callable[[Delivery], None]


def _execute(declared: ActivityType, given: dict[str, Any], context: ActivityContext) -> Awaitable[Any]:
    assert declared.execute is not None
    return declared.execute(given, context)


async def _decode_in_portions(payload: Payload) -> Any:
    """Other runs go on between the portions of a long list."""
    given: dict[Any, Any] = {}
    for _ in decode_into(given, payload):
        await asyncio.sleep(0)
    return given


class Executor:
    def __init__(self, activities: Activities, nats: NatsAccess | None, threads: int = 0) -> None:
        self.nats = nats
        self.activities = activities
        self.loop = asyncio.get_running_loop()
        self.dependencies: dict[type, Any] = {}
        self.perform: Perform = _execute
        self.attempts: dict[Address, Attempt] = {}
        self.waiting: list[Callable[[], bool]] = []
        """One for each attempt that may be only waiting on the workflow clock, which says whether it is."""
        self.threads = ThreadPoolExecutor(max(threads, _THREADS), thread_name_prefix="callboard-activity")
        self.untimed: dict[Attempt, None] = {}
        self._timing: asyncio.TimerHandle | None = None
        self._resources: dict[object, Any] = {}
        self._opening = asyncio.Lock()
        self._exits = AsyncExitStack()

    @property
    def is_busy(self) -> bool:
        return len(self.attempts) > sum(is_waiting() for is_waiting in self.waiting)

    def start(self, order: StartAttempt, report: Report) -> None:
        declared = self.activities.get(order.activity_type)
        if declared is None or declared.execute is None:
            report(Delivery(order.address.run, Parking.of(not_loaded(f"the activity {order.activity_type!r}"))))
        elif (running := self.attempts.get(order.address)) is not None:
            running.report = report  # It was given up for lost while this process was silent.
        else:
            attempt = self.attempts[order.address] = Attempt(self, order, declared, report)
            if order.timeout_sec is None:
                return
            if order.timeout_sec <= _UNTIMED_SEC:
                attempt.check_time_in(order.timeout_sec)
                return
            self.untimed[attempt] = None
            if self._timing is None:
                self._timing = self.loop.call_later(_UNTIMED_SEC, self._time_the_rest)

    def _time_the_rest(self) -> None:
        untimed, self.untimed, self._timing = self.untimed, {}, None
        for attempt in untimed:
            attempt.check_time()

    def cancel(self, address: Address) -> None:
        if (attempt := self.attempts.get(address)) is not None:
            attempt.cancel()

    async def shared(self, opener: Callable[[], AbstractAsyncContextManager[_T]]) -> _T:
        if opener not in self._resources:
            async with self._opening:
                if opener not in self._resources:
                    self._resources[opener] = await self._exits.enter_async_context(opener())
        return cast("_T", self._resources[opener])

    def cancel_all(self) -> None:
        for attempt in list(self.attempts.values()):
            attempt.cancel()

    async def close(self) -> None:
        self.cancel_all()
        self.threads.shutdown(wait=False, cancel_futures=True)
        await self._exits.aclose()


class Attempt:
    """One attempt, and the context that its activity is given."""

    __slots__ = ("_began", "_executor", "_task", "_timer", "cancelled", "order", "report")

    def __init__(self, executor: Executor, order: StartAttempt, declared: ActivityType, report: Report) -> None:
        self.cancelled = False
        self._executor = executor
        self.order = order
        self.report = report
        self._began: float | None = time.monotonic()
        """None while it waits for a thread, which does not count against its time limit."""
        self._task = executor.loop.create_task(self._make(declared))
        self._timer: asyncio.TimerHandle | None = None

    @property
    def key(self) -> str:
        return f"{self.order.address.incarnation.hex()}-{self.order.address.operation}"

    @property
    def attempt(self) -> int:
        return self.order.address.attempt

    @property
    def workflow_id(self) -> str:
        return self.order.address.run

    @property
    def nats(self) -> NatsAccess | None:
        return self._executor.nats

    @property
    def occasion(self) -> Occasion | None:
        return self.order.occasion

    def given(self, kind: type[_T]) -> _T:
        return cast("_T", self._executor.dependencies[kind])

    async def shared(self, opener: Callable[[], AbstractAsyncContextManager[_T]]) -> _T:
        return await self._executor.shared(opener)

    def in_thread(self, function: Callable[[], _T]) -> Awaitable[_T]:
        self._began = None
        context = contextvars.copy_context()
        return asyncio.get_running_loop().run_in_executor(self._executor.threads, self._on_thread, context, function)

    def cancel(self) -> None:
        self.cancelled = True
        self._task.cancel()
        self._leave()

    def _on_thread(self, context: contextvars.Context, function: Callable[[], _T]) -> _T:
        self._began = time.monotonic()
        return context.run(function)

    async def _make(self, declared: ActivityType) -> None:
        value, failure = NULL, None
        try:
            payload = self.order.input
            given = codec.decode(payload) if len(payload) < LARGE_BYTES else await _decode_in_portions(payload)
            result = await self._executor.perform(declared, given, self)
            try:
                value = codec.to_payload(result)
            except WorkflowError as error:
                raise PermanentError(f"the result of {self.order.activity_type}: {error}", error.error_type) from None
        except (Exception, asyncio.CancelledError) as error:  # An activity may let out a cancellation of its own.
            failure = Failure.of(WorkflowError.of(error))
        if not self.cancelled:
            self._leave()
            self._settle(value, failure)

    def check_time_in(self, seconds: float) -> None:
        self._timer = self._executor.loop.call_later(seconds, self.check_time)

    def check_time(self) -> None:
        limit_sec, began = self.order.timeout_sec or 0.0, self._began
        left_sec = max(limit_sec, 0.01) if began is None else began + limit_sec - time.monotonic()
        if left_sec > 0:
            self.check_time_in(left_sec)
        else:
            self.cancel()
            self._settle(
                NULL, Failure("TimeoutError", f"{self.order.activity_type} gave no result within {limit_sec:g} s")
            )

    def _leave(self) -> None:
        del self._executor.attempts[self.order.address]
        if self._timer is None:
            self._executor.untimed.pop(self, None)
        else:
            self._timer.cancel()

    def _settle(self, value: Payload, failure: Failure | None) -> None:
        address = self.order.address
        self.report(
            Delivery(address.run, Settled(address.incarnation, address.operation, address.attempt, value, failure))
        )
