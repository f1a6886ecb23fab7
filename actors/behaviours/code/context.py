"""`ctx`: everything that workflow code may do."""

# `input` and `id` are the names that users expect.
# ruff: noqa: A002

from collections.abc import Callable, Coroutine, Iterable, Mapping
from datetime import datetime, timedelta
from functools import cached_property, partial
from inspect import iscoroutinefunction
from random import Random
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeVar, overload
from uuid import UUID

from msgspec import msgpack, structs

from callboard.actors.behaviours.calls import RunChild, child_id, work_for
from callboard.actors.behaviours.code.futures import Child, Event, Future, Receive, Wait, converted
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import (
    DEFAULT_TOPIC,
    REPLY_TOPIC,
    Failure,
    Lineage,
    ProgramRef,
    Start,
    printable,
)
from callboard.actors.behaviours.nesting import callers_above_detached, check_room_for_child
from callboard.spec.errors import ActivityError, ChildError, Position, RequestTimeoutError, WorkflowError
from callboard.spec.limits import RUN_ID_LENGTH
from callboard.spec.program.activities import RetryPolicy
from callboard.spec.program.code import CALL_PLAN, CallPlan, WorkflowRef
from callboard.spec.program.refs import parse_ref
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING, Payload
from callboard.spec.values.durations import parse_duration

if TYPE_CHECKING:
    from callboard.actors.behaviours.code.script import Script

_P = ParamSpec("_P")
_T = TypeVar("_T")
_In = TypeVar("_In")
Duration = float | timedelta

QUEUED_CALL = ProgramRef("errand")
"""The run that carries out one queued activity, so that it outlives the run that queued it."""
LONG_REPLAY = 10_000

_CHILD_POLICY = RetryPolicy(max_attempts=1, timeout_sec=None)


class ContinueAsNew(BaseException):
    def __init__(self, payload: Payload) -> None:
        self.payload = payload


def _seconds(duration: Duration | None) -> float | None:
    """A wait that was computed from a moment already past is over at once."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    return (
        None
        if duration is None
        else parse_duration(max(duration, 0) if isinstance(duration, int | float) else duration)
    )


def _text(what: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError(f"{what} must be text and not empty, not {value!r}")
    return value if value.isascii() else printable(value)


def _run_id(value: object) -> str:
    if len(run_id := _text("a run's id", value)) > RUN_ID_LENGTH.value:
        raise ValueError(RUN_ID_LENGTH.exceeded_by("the run's id"))
    return run_id


def _plan_of(activity: object) -> CallPlan:
    plan: Callable[[], CallPlan] | None = getattr(activity, CALL_PLAN, None)
    if plan is None:
        raise TypeError(f"{activity!r} is not an activity; mark it with @activity, or use activity.named(...)")
    return plan()


class Context:
    def __init__(self, script: "Script", workflow_type: str, seed: str) -> None:
        self.workflow_id = script.core.id
        self.workflow_type = workflow_type
        self._script = script
        self._seed = seed

    @property
    def is_replaying(self) -> bool:
        """For logs and metrics only."""
        return self._script.core.world.recorded is not None

    @property
    def should_continue_as_new(self) -> bool:
        """Advice that a replay has grown long. There is no limit."""
        return self._script.commands.count >= LONG_REPLAY

    def now(self) -> datetime:
        """The time of whatever last woke the code, in UTC."""
        return self._script.core.now()

    @cached_property
    def random(self) -> Random:
        return Random(f"random:{self._seed}")

    @cached_property
    def _ids(self) -> Random:
        return Random(f"ids:{self._seed}")

    def uuid(self) -> UUID:
        return UUID(int=self._ids.getrandbits(128), version=4)

    def patched(self, name: str) -> bool:
        """True, unless this run passed here before the change of that name was made."""
        self._script.check_active()
        return self._script.commands.patched(_text("a patch's name", name))

    def on_query(self, name: str, view: Callable[[], Any]) -> None:
        """Answer `run.query(name)` with what `view` gives then. It may only read."""
        self._script.check_active()
        if not callable(view) or iscoroutinefunction(view):
            raise TypeError(f"ctx.on_query takes a plain function, as in ctx.on_query({name!r}, lambda: ...)")
        self._script.queries[_text("a query's name", name)] = view

    # Activities

    @overload
    def call(
        self, activity: Callable[_P, Coroutine[Any, Any, _T]], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> Future[_T]: ...

    @overload
    def call(self, activity: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]: ...

    def call(self, activity: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Start the activity now, whether or not it is awaited."""
        script, plan = self._script, _plan_of(activity)
        at, given = script.caller(), script.payload_of(f"an argument of {plan.name}", plan.bind(args, kwargs))
        return self._call(at, plan.name, given, plan.policy, plan.returns)

    def queue(self, activity: Callable[_P, Any], /, *args: _P.args, **kwargs: _P.kwargs) -> None:
        """Start an activity that outlives the run. Its failure never affects the run."""
        script, plan = self._script, _plan_of(activity)
        at, given = script.caller(), script.payload_of(f"an argument of {plan.name}", plan.bind(args, kwargs))
        script.command(at, "queue", plan.name, given)
        terms = script.guarded(script.core.world.terms, plan.name, codec.decode(given), plan.policy)
        order = codec.to_payload([plan.name, given, structs.asdict(terms.policy)])
        start = Start(QUEUED_CALL, order, self._lineage(script.lineage.callers))
        operation = script.core.next_number()
        script.post.open(child_id(script.core, "queued", operation, 0), Open(start, "generated"), detached=True)
        script.core.observer.task_ended(script.task(at, f"queue {plan.name}", ""), None)

    def _call(self, at: Position, name: str, payload: Payload, policy: Mapping[str, Any], returns: Any) -> Future[Any]:
        script, core = self._script, self._script.core
        script.command(at, "call", name, payload)
        given = codec.decode(payload) if script.commands.last_is_of_format_1 else core.decode(payload)
        terms = script.guarded(core.world.terms, name, given, policy)
        future: Future[Any] = script.open(Future(script, script.task(at, name, f"the activity {name}")))
        settle = partial(_settle_call, future, ActivityError, returns, f"the result of {name}")
        call = future._call = script.calls.start(work_for(core, name, given, terms), terms.policy, settle)
        future._give_up = partial(script.calls.cancel, call.operation)
        return future

    # Time and events

    def sleep(self, duration: Duration) -> Future[None]:
        script, at = self._script, self._script.caller()
        limit = script.timed_command(at, "sleep", "", b"", _seconds(duration) or 0)
        future: Future[None] = script.open(Future(script, script.task(at, "sleep", "a timer")))
        script.time_limit(future, limit, partial(future._settle, None))
        return future

    @overload
    def receive(
        self, event_type: str | None, returns: type[_T], *, topic: str = ..., timeout: None = None
    ) -> Future[Event[_T]]: ...

    @overload
    def receive(
        self, event_type: str | None, returns: type[_T], *, topic: str = ..., timeout: Duration | None
    ) -> Future[Event[_T] | None]: ...

    @overload
    def receive(
        self, event_type: str | None = None, returns: Any = ..., *, topic: str = ..., timeout: None = None
    ) -> Future[Event[Any]]: ...

    @overload
    def receive(
        self, event_type: str | None = None, returns: Any = ..., *, topic: str = ..., timeout: Duration | None
    ) -> Future[Event[Any] | None]: ...

    def receive(
        self,
        event_type: str | None = None,
        returns: Any = Any,
        *,
        topic: str = DEFAULT_TOPIC,
        timeout: Duration | None = None,
    ) -> Future[Any]:
        """The oldest event of that type, or of any type with None. Gives None if the timeout passes first."""
        script, at, topic = self._script, self._script.caller(), _text("the topic", topic)
        event_type = None if event_type is None else _text("the event type", event_type)
        limit = script.timed_command(at, "receive", event_type or "", topic.encode(), _seconds(timeout))
        future = script.open(
            Receive(script, script.task(at, f"receive {event_type or 'any'}", ""), topic, event_type, returns)
        )
        script.time_limit(future, limit, future.time_out)
        return future

    def emit(
        self, event_type: str, data: Any = None, *, to: str | None = None, topic: str = DEFAULT_TOPIC
    ) -> Future[None]:
        """Send an event to the run `to`, by default this one."""
        script, core, at = self._script, self._script.core, self._script.caller()
        to, topic, payload = (
            core.id if to is None else _run_id(to),
            _text("the topic", topic),
            script.payload_of("the data", data),
        )
        script.command(at, "emit", _text("the event type", event_type), msgpack.encode((to, topic, payload)))
        future: Future[None] = script.open(
            Future(script, script.task(at, f"emit {event_type}", f"a receipt from {to!r}"))
        )
        event = core.new_event(topic, printable(event_type), payload, EMPTY_MAPPING)
        if to != core.id:
            future._give_up = partial(
                script.post.abandon, script.post.send(to, event, partial(_settle_as_typed, future))
            )
            return future
        try:
            script.post.post_to_self(event)
        except WorkflowError as error:
            _settle_as_typed(future, error)
        future._settle(None)
        return future

    @overload
    def request(
        self,
        to: str,
        event_type: str,
        data: Any = None,
        *,
        returns: type[_T],
        topic: str = ...,
        timeout: Duration | None = None,
    ) -> Future[_T]: ...

    @overload
    def request(
        self,
        to: str,
        event_type: str,
        data: Any = None,
        *,
        returns: Any = ...,
        topic: str = ...,
        timeout: Duration | None = None,
    ) -> Future[Any]: ...

    def request(
        self,
        to: str,
        event_type: str,
        data: Any = None,
        *,
        returns: Any = Any,
        topic: str = DEFAULT_TOPIC,
        timeout: Duration | None = None,
    ) -> Future[Any]:
        """Send an event to the run `to`, and give the data of its reply."""
        script, at = self._script, self._script.caller()
        to, topic, payload = _run_id(to), _text("the topic", topic), script.payload_of("the data", data)
        event_type = _text("the event type", event_type)
        seconds = script.command(
            at, "request", event_type, msgpack.encode((to, topic, payload)), _seconds(timeout)
        ).seconds
        future: Future[Any] = script.open(
            Future(script, script.task(at, f"request {event_type}", f"a reply from {to!r}"))
        )

        def answered(reply: Any) -> None:
            outcome = reply if isinstance(reply, WorkflowError) else reply["data"]
            _settle_call(future, None, returns, f"the reply to {event_type!r}", outcome)

        try:
            operation = script.post.request(to, topic, event_type, payload, {}, REPLY_TOPIC, answered)
        except WorkflowError as error:
            answered(error)
            return future
        future._give_up = partial(script.post.abandon, operation)
        script.deadline(future, seconds, lambda: future._settle(RequestTimeoutError(f"{to!r} did not reply in time")))
        return future

    def reply(self, event: Event[Any], data: Any = None, *, metadata: Mapping[str, Any] | None = None) -> None:
        """Answer a request. With `metadata={"error": {"code": 422, "message": ...}}` the answer is an error."""
        script, at = self._script, self._script.caller()
        payload, extra = script.payload_of("the data", data), script.payload_of("the metadata", dict(metadata or {}))
        script.command(at, "reply", getattr(event, "event_type", None) or "", payload + extra)
        try:
            script.post.reply(getattr(event, "metadata", event), None, payload, codec.decode(extra))
        except WorkflowError as error:
            raise error.typed() from None

    # Children and waiting

    def child(
        self, workflow: WorkflowRef[_T, _In], input: _In | None = None, *, id: str | None = None, detached: bool = False
    ) -> Child[_T]:
        """Start a run with its own history. Unless it is detached, it is cancelled when this one ends."""
        script, core, at = self._script, self._script.core, self._script.caller()
        if not isinstance(workflow, WorkflowRef):
            raise TypeError(f"{workflow!r} is not a workflow; mark it with @workflow, or use workflow.named(...)")
        ref, payload, returns = parse_ref(workflow.name), script.payload_of("the input", input), workflow.returns
        chosen_id = None if id is None else _run_id(id)
        script.command(at, "child", workflow.name, msgpack.encode((chosen_id, bool(detached), payload)))
        child: Child[_T] = script.open(Child(script, script.task(at, ref.name, f"the child {ref.name}")))
        settle = partial(_settle_call, child, ChildError, returns, f"the result of {ref.name}")
        program, callers = script.guarded(core.world.resolve, ref, script.program), script.lineage.callers
        if detached:
            callers = callers_above_detached(callers, core.world)
        try:
            check_room_for_child(callers)
        except WorkflowError as error:
            program = Failure.of(error)
        if isinstance(program, Failure):
            if detached:  # Hardly any code awaits one.
                core.warn(f"the detached child {ref.name} could not start: {program}")
            child.id = chosen_id or child_id(core, ref.name, core.next_number(), 1)
            settle(program.error())
            return child
        work = RunChild(ref.name, Start(program, payload, self._lineage(callers)), chosen_id, bool(detached))
        call = script.calls.start(work, _CHILD_POLICY, settle)
        child.id, child._ask_to_stop = script.calls.child_id_of(call), partial(script.calls.ask_child_to_stop, call)
        child._give_up = partial(script.calls.cancel, call.operation)
        return child

    @overload
    def wait(
        self, futures: Iterable[Future[_T]], count: None = None, *, timeout: Duration | None = None
    ) -> Future[list[_T]]: ...

    @overload
    def wait(
        self, futures: Iterable[Future[_T]], count: int, *, timeout: Duration | None = None
    ) -> Future[list[_T | None]]: ...

    def wait(
        self, futures: Iterable[Future[Any]], count: int | None = None, *, timeout: Duration | None = None
    ) -> Future[Any]:
        """The results, by position, of the first `count` futures to succeed, with None for the others."""
        members = list(futures)
        script, at, count = self._script, self._script.caller(), len(members) if count is None else count
        if wrong := [member for member in members if not isinstance(member, Future)]:
            raise TypeError(f"ctx.wait takes the futures that ctx gives, not {wrong[0]!r}; for more, start a child")
        if not isinstance(count, int) or not 0 <= count <= len(members):
            raise ValueError(f"count must be from 0 to the number of futures, {len(members)}, not {count!r}")
        limit = script.timed_command(at, "wait", f"{count} of {len(members)}", b"", _seconds(timeout))
        future = script.open(Wait(script, script.task(at, "wait", ""), members, count))
        if future.is_for_calls:
            script.deadline(future, limit[0], future.time_out)
        else:
            script.time_limit(future, limit, future.time_out)
        return future

    def continue_as_new(self, input: Any = None) -> NoReturn:
        """Start the workflow again with an empty history. Its id and its untaken events carry over."""
        self._script.check_active()
        raise ContinueAsNew(self._script.payload_of("the input", input))

    def _lineage(self, callers: tuple[str, ...]) -> Lineage:
        lineage = self._script.lineage
        return Lineage(lineage.trace_id, (*callers, self.workflow_type), lineage.info)


def _settle_as_typed(future: Future[Any], outcome: Any) -> None:
    future._settle(outcome.typed() if isinstance(outcome, WorkflowError) else outcome)


def _settle_call(
    future: Future[Any], error_class: type[WorkflowError] | None, returns: Any, what: str, outcome: Any
) -> None:
    if isinstance(outcome, WorkflowError):
        future._settle(outcome.typed(error_class))
        return
    try:
        future._settle(converted(future._script, outcome, returns, what))
    except WorkflowError as error:
        future._settle(error)


async def queued_call(ctx: Context, input: list[Any]) -> Any:
    name, given, policy = input
    try:
        return await ctx._call(Position("queued", 0, 0), name, given, policy, Any)
    except WorkflowError as error:
        ctx._script.core.warn(f"the queued activity {name} failed with {error.error_type}: {error.error_message}")
        raise
