"""Makes the attempts of activities on this node, and times them."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar, cast

from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.behaviours.messages import Address, Failure, Settled
from callboard.actors.behaviours.world import not_loaded
from callboard.actors.runtime.execution.limited_log import LimitedLog
from callboard.actors.runtime.execution.threads import ThreadCall, Threads
from callboard.actors.runtime.protocol.partition_records import Delivery
from callboard.actors.runtime.protocol.records import Parking
from callboard.actors.runtime.run.stalls import ATTEMPT
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.limits import Overrun
from callboard.spec.program.activities import Activities, ActivityContext, ActivityType, NatsAccess, Occasion, Perform
from callboard.spec.values import codec
from callboard.spec.values.codec import NULL, Payload
from callboard.spec.values.encoded_lists import LARGE_BYTES, decode_into

_UNTIMED_SEC = 0.1
"""Most attempts end sooner than this, and setting a timer for each would cost as much as a quick one does."""
_RETURN_SEC = 1
"""A function that looks at `cancelled` has returned by then."""

_T = TypeVar("_T")
Report = Callable[[Delivery], None]


def _execute(declared: ActivityType, given: dict[str, Any], context: ActivityContext) -> Awaitable[Any]:
    assert declared.execute is not None
    return declared.execute(given, context)


async def _decode_in_portions(payload: Payload, decode: codec.Decode) -> Any:
    """Other runs go on between the portions of a long list."""
    given: dict[Any, Any] = {}
    for _ in decode_into(given, payload, decode):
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
        self.failures = Counter[str]()
        """Failed attempts, by activity type."""
        self.logs_failures = True
        self.log = LimitedLog(logging.getLogger("callboard.attempts"))
        self.threads = self._own_threads = Threads(self.log, threads)
        """A node inside an activity borrows those of the real one."""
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

    def note_failure(self, order: StartAttempt, failure: Failure) -> None:
        self.failures[order.activity_type] += 1
        if self.logs_failures:
            self.warn(order, "failed", f"failed with {failure.summary}")

    def warn(self, order: StartAttempt, subject: str, text: str) -> None:
        address, name = order.address, order.activity_type
        text = f"attempt {address.attempt} of {name} {text}"
        self.log.warn(f"{name} {subject}", text, run_id=address.run, attempt=address.attempt)

    async def close(self) -> None:
        self.cancel_all()
        self._own_threads.close()
        await self._exits.aclose()


class Attempt:
    """One attempt, and the context that its activity is given."""

    __slots__ = ("_began", "_executor", "_task", "_thread_call", "_timer", "cancelled", "order", "report")

    def __init__(self, executor: Executor, order: StartAttempt, declared: ActivityType, report: Report) -> None:
        self.cancelled = False
        self._executor = executor
        self.order = order
        self.report = report
        self._began = time.monotonic()
        self._thread_call: ThreadCall | None = None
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

    def in_thread(self, function: Callable[[], _T], at_once: int | None = None) -> Awaitable[_T]:
        self._thread_call = self._executor.threads.submit(self.order.activity_type, function, at_once)
        return self._thread_call.future

    def cancel(self) -> None:
        self.cancelled = True
        self._task.cancel()
        self._leave()
        if (call := self._thread_call) is not None:
            self._executor.threads.abandon(call)
            if call.is_abandoned:
                self._executor.loop.call_later(_RETURN_SEC, self._check_thread, call)

    def _check_thread(self, call: ThreadCall) -> None:
        if (line := call.line()) is not None:
            self._executor.warn(
                self.order,
                "abandoned",
                f"was given up, but still holds its thread at {line} (abandoned threads of this activity: "
                f"{call.lane.abandoned}); give that call a timeout of its own, or use @activity(process=True)",
            )

    async def _make(self, declared: ActivityType) -> None:
        value, failure = NULL, None
        ATTEMPT.set(self.order)
        try:
            payload, decode = self.order.input, codec.decode_to_pass_on if declared.takes_long_numbers else codec.decode
            given = decode(payload) if len(payload) < LARGE_BYTES else await _decode_in_portions(payload, decode)
            result = await self._executor.perform(declared, given, self)
            try:
                value = codec.to_payload(result)
            except WorkflowError as error:
                raise PermanentError(f"the result of {self.order.activity_type}: {error}", error.error_type) from None
        except (Exception, Overrun, asyncio.CancelledError) as error:  # It may let out a cancellation of its own.
            failure = Failure.of(WorkflowError.of(error))
        if not self.cancelled:
            self._leave()
            self._settle(value, failure)

    def check_time_in(self, seconds: float) -> None:
        self._timer = self._executor.loop.call_later(seconds, self.check_time)

    def check_time(self) -> None:
        limit_sec, call = self.order.timeout_sec or 0.0, self._thread_call
        left_sec = (self._began if call is None else call.timed_from) + limit_sec - time.monotonic()
        if left_sec > 0:
            self.check_time_in(left_sec)
            return
        self.cancel()
        message = f"{self.order.activity_type} gave no result within {limit_sec:g} s"
        if call is not None and call.began is None:
            use = call.lane.use
            message = (
                f"{self.order.activity_type} could not start within {limit_sec:g} s: {use.working} earlier calls of it "
                f"are still at work, and {use.abandoned} that were given up still hold their threads"
            )
        self._settle(NULL, Failure("TimeoutError", message))

    def _leave(self) -> None:
        del self._executor.attempts[self.order.address]
        if self._timer is None:
            self._executor.untimed.pop(self, None)
        else:
            self._timer.cancel()

    def _settle(self, value: Payload, failure: Failure | None) -> None:
        address = self.order.address
        if failure is not None:
            self._executor.note_failure(self.order, failure)
        self.report(
            Delivery(address.run, Settled(address.incarnation, address.operation, address.attempt, value, failure))
        )
