"""`ctx`: everything that workflow code may do."""

# `input` and `id` are the names that users expect.
# ruff: noqa: A002

from collections.abc import Callable, Coroutine, Iterable, Mapping
from datetime import datetime
from functools import cached_property, partial
from inspect import iscoroutine, iscoroutinefunction
from random import Random
from typing import Any, Literal, NoReturn, ParamSpec, TypeVar, overload
from uuid import UUID

from msgspec import msgpack
from typing_extensions import TypeForm

from callboard.actors.behaviours.asking import name_of_class
from callboard.actors.behaviours.calls import Relabel, RunChild, work_for, work_of_asking
from callboard.actors.behaviours.code.actions import (
    QueueCall,
    RefuseChild,
    SendEvent,
    SendReply,
    SendRequest,
    StartCall,
    TimeLimit,
)
from callboard.actors.behaviours.code.arguments import (
    Duration,
    checked_run_id,
    checked_text,
    checked_workflow,
    plan_of,
    seconds_of,
)
from callboard.actors.behaviours.code.coroutines import ContinueAsNew
from callboard.actors.behaviours.code.error_classes import activity_error
from callboard.actors.behaviours.code.futures import Branch, Child, Future, Receive, Wait, converted
from callboard.actors.behaviours.code.positions import task_at
from callboard.actors.behaviours.code.runner import Runner
from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Failure, Lineage, ProgramRef, Start
from callboard.actors.behaviours.nesting import callers_above_detached, check_room_for_child
from callboard.actors.behaviours.post import checked_reply_address, reply_address_in
from callboard.spec.errors import ActivityError, ChildError, Position, RequestTimeoutError, WorkflowError
from callboard.spec.program.activities import RetryPolicy
from callboard.spec.program.code import Event, WorkflowRef
from callboard.spec.program.labels import with_labels
from callboard.spec.program.refs import Ref, parse_ref
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload
from callboard.spec.values.moments import as_datetime
from callboard.spec.values.schemas import schema_of

_P = ParamSpec("_P")
_T = TypeVar("_T")
_In = TypeVar("_In")
OnMisfit = Literal["raise", "dead_letter"]
_Typing = Callable[[WorkflowError], WorkflowError]

QUEUED_CALL = ProgramRef("errand")
"""The run that carries out one queued activity, so that it outlives the run that queued it. Its name is stored."""
LONG_REPLAY = 10_000

_ONE_ATTEMPT = RetryPolicy(max_attempts=1, timeout_sec=None)


class Context:
    """What a workflow or an entity's handler acts and waits through, so that a replay finds the same results."""

    def __init__(self, runner: Runner, workflow_type: str, execution: int) -> None:
        """`execution` tells it from the run's other contexts, and seeds its random numbers."""
        self.workflow_id = runner.core.id
        self.workflow_type = workflow_type
        self._runner = runner
        self._execution = execution

    @property
    def is_replaying(self) -> bool:
        """For logs and metrics only."""
        return self._runner.is_replaying

    @property
    def should_continue_as_new(self) -> bool:
        """Advice that a replay has grown long. There is no limit."""
        return self._runner.issued >= LONG_REPLAY

    def now(self) -> datetime:
        """The time of whatever last woke the code, in UTC."""
        return as_datetime(self._runner.now_us)

    @property
    def _seed(self) -> str:
        return f"{self._runner.core.incarnation.hex()}:{self._execution}"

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
        self._runner.check_active()
        return self._runner.patched(checked_text("a patch's name", name))

    def on_query(self, name: str, view: Callable[[], Any]) -> None:
        """Answer `run.query(name)` with what `view` gives then. It may only read."""
        self._runner.check_active()
        if not callable(view) or iscoroutinefunction(view):
            raise TypeError(f"ctx.on_query takes a plain function, as in ctx.on_query({name!r}, lambda: ...)")
        self._runner.on_query(checked_text("a query's name", name), view)

    def label(self, **labels: object) -> None:
        """Set those labels of the run, and remove those that are None. Children that start later inherit them."""
        runner, at = self._runner, self._runner.caller()
        try:
            changed = with_labels(runner.core.labels, labels)
        except WorkflowError as error:
            raise ValueError(error.error_message) from None
        changes = codec.encode({name: changed.get(name) for name in labels})
        runner.command(at, "label", ", ".join(labels), changes, None, partial(Relabel, changes))

    # Activities

    @overload
    def call(
        self, activity: Callable[_P, Coroutine[Any, Any, _T]], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> Future[_T]: ...

    @overload
    def call(self, activity: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]: ...

    def call(self, activity: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Start the activity now, whether or not it is awaited."""
        runner, plan = self._runner, plan_of(activity)
        at, given = runner.caller(), runner.payload_of(f"an argument of {plan.name}", plan.bind(args, kwargs))

        def typed(error: WorkflowError) -> WorkflowError:
            return error.typed(ActivityError) if runner.is_lenient else activity_error(error, activity, runner.home)

        return self._call(at, plan.name, given, plan.policy, plan.returns, typed)

    def queue(self, activity: Callable[_P, Any], /, *args: _P.args, **kwargs: _P.kwargs) -> None:
        """Start an activity that outlives the run. Its failure never affects the run."""
        runner, plan = self._runner, plan_of(activity)
        at, given = runner.caller(), runner.payload_of(f"an argument of {plan.name}", plan.bind(args, kwargs))

        def order() -> QueueCall:
            terms = runner.core.world.terms(plan.name, codec.decode(given), plan.policy)
            payload = codec.to_payload([plan.name, given, terms.policy.as_changes()])
            runner.core.observer.task_ended(task_at(at, f"queue {plan.name}", ""), None)
            return QueueCall(Start(QUEUED_CALL, payload, self._lineage(runner.lineage.callers)))

        runner.command(at, "queue", plan.name, given, None, order)

    def _call(
        self, at: Position, name: str, payload: Payload, policy: Mapping[str, Any], returns: Any, typed: _Typing
    ) -> Future[Any]:
        runner, core = self._runner, self._runner.core

        def order() -> StartCall:
            given = codec.decode(payload) if runner.is_lenient else codec.decode_to_pass_on(payload)
            terms = core.world.terms(name, given, policy)
            return StartCall(work_for(core, name, given, terms), terms.policy)

        read = partial(_read, runner, typed, returns, f"the result of {name}")
        future: Future[Any] = Future(runner, task_at(at, name, f"the activity {name}"), read)
        runner.command(at, "call", name, payload, future, order)
        return future

    # People

    @overload
    def ask(
        self,
        returns: TypeForm[_T],
        *,
        title: str,
        details: Any = None,
        assignee: str | None = None,
        timeout: None = None,
    ) -> Future[_T]: ...

    @overload
    def ask(
        self,
        returns: TypeForm[_T],
        *,
        title: str,
        details: Any = None,
        assignee: str | None = None,
        timeout: Duration | None,
    ) -> Future[_T | None]: ...

    def ask(
        self,
        returns: Any,
        *,
        title: str,
        details: Any = None,
        assignee: str | None = None,
        timeout: Duration | None = None,
    ) -> Future[Any]:
        """Put a question in the inbox, with a form made from `returns`. Gives None if the timeout passes first."""
        runner, at, seconds = self._runner, self._runner.caller(), seconds_of(timeout)
        asked = {"title": checked_text("the title", title), "details": details}
        asked["assignee"] = None if assignee is None else checked_text("the assignee", assignee)
        payload, fields = runner.payload_of("the details", asked), schema_of(returns)

        def order() -> StartCall:
            given = codec.decode_to_pass_on(payload) | {"fields": fields, "timeout_sec": seconds}
            return StartCall(work_of_asking(given, name_of_class(returns)), _ONE_ATTEMPT)

        def read(result: Payload | Failure) -> Any:
            return None if result == codec.NULL else _read(runner, WorkflowError.typed, returns, "the answer", result)

        future: Future[Any] = Future(runner, task_at(at, "ask", "an answer"), read)
        runner.command(at, "ask", "", payload, future, order)
        return future

    # Time and events

    def sleep(self, duration: Duration) -> Future[None]:
        runner, at = self._runner, self._runner.caller()
        future: Future[None] = Future(runner, task_at(at, "sleep", "a timer"))
        runner.command(at, "sleep", "", b"", future, None, self._limit(at, seconds_of(duration) or 0, "pause"))
        return future

    def _limit(
        self, at: Position, seconds: float | None, kind: Literal["pause", "silence", "deadline"]
    ) -> TimeLimit | None:
        """The delay is recorded with the command, so a replay keeps it even if the code's lines have moved."""
        place = f"{at.line} {seconds}" if seconds else ""
        seconds = self._runner.core.delay_of_round(place, seconds)
        return None if seconds is None else TimeLimit(seconds, kind, place)

    @overload
    def receive(
        self,
        event_type: str | None,
        returns: type[_T],
        *,
        topic: str = ...,
        on_misfit: OnMisfit = ...,
        timeout: None = None,
    ) -> Future[Event[_T]]: ...

    @overload
    def receive(
        self,
        event_type: str | None,
        returns: type[_T],
        *,
        topic: str = ...,
        on_misfit: OnMisfit = ...,
        timeout: Duration | None,
    ) -> Future[Event[_T] | None]: ...

    @overload
    def receive(
        self,
        event_type: str | None = None,
        returns: Any = ...,
        *,
        topic: str = ...,
        on_misfit: OnMisfit = ...,
        timeout: None = None,
    ) -> Future[Event[Any]]: ...

    @overload
    def receive(
        self,
        event_type: str | None = None,
        returns: Any = ...,
        *,
        topic: str = ...,
        on_misfit: OnMisfit = ...,
        timeout: Duration | None,
    ) -> Future[Event[Any] | None]: ...

    def receive(
        self,
        event_type: str | None = None,
        returns: Any = Any,
        *,
        topic: str = DEFAULT_TOPIC,
        on_misfit: OnMisfit = "raise",
        timeout: Duration | None = None,
    ) -> Future[Any]:
        """The oldest event of that type, or of any type with None. Gives None if the timeout passes first.

        With `on_misfit="dead_letter"`, an event that does not fit `returns` is set aside, and the wait goes on.
        """
        runner, at, topic = self._runner, self._runner.caller(), checked_text("the topic", topic)
        runner.check_is_function("receive")
        event_type = None if event_type is None else checked_text("the event type", event_type)
        if on_misfit not in ("raise", "dead_letter"):
            raise ValueError(f"on_misfit must be 'raise' or 'dead_letter', not {on_misfit!r}")
        task, limit = task_at(at, f"receive {event_type or 'any'}", ""), self._limit(at, seconds_of(timeout), "silence")
        future = Receive(runner, task, (topic, event_type), returns, on_misfit == "dead_letter")
        runner.command(at, "receive", event_type or "", topic.encode(), future, None, limit)
        return future

    def emit(
        self,
        event_type: str,
        data: Any = None,
        *,
        to: str | None = None,
        topic: str = DEFAULT_TOPIC,
        start: WorkflowRef[Any] | type | None = None,
        input: Any = None,
    ) -> Future[None]:
        """Send an event to the run `to`, by default this one. Unless it is running, `start` starts it with `input`."""
        runner, at = self._runner, self._runner.caller()
        if (start is not None and to is None) or (start is None and input is not None):
            raise TypeError("to start an entity, ctx.emit takes its id as to=, and its class or workflow as start=")
        run_id, topic = runner.core.id if to is None else checked_run_id(to), checked_text("the topic", topic)
        payload, event_type = runner.payload_of("the data", data), checked_text("the event type", event_type)
        entity = () if start is None else (checked_workflow(start).name, runner.payload_of("the input", input))

        def order() -> SendEvent:
            found = self._start_of(parse_ref(entity[0]), entity[1], detached=True) if entity else None
            if isinstance(found, Failure):
                raise found.error()
            return SendEvent(run_id, topic, event_type, payload, found)

        future: Future[None] = Future(runner, task_at(at, f"emit {event_type}", f"a receipt from {run_id!r}"), _receipt)
        runner.command(at, "emit", event_type, msgpack.encode((run_id, topic, payload, *entity)), future, order)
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
        runner, at = self._runner, self._runner.caller()
        to, topic, payload = checked_run_id(to), checked_text("the topic", topic), runner.payload_of("the data", data)
        event_type, seconds = checked_text("the event type", event_type), seconds_of(timeout)
        if to == self.workflow_id:  # An entity's next handler would have to answer it.
            runner.check_is_function("request to its own run")

        def read(result: Payload | Failure | None) -> Any:
            if result is None:
                return RequestTimeoutError(f"{to!r} did not reply in time")
            return _read(runner, WorkflowError.typed, returns, f"the reply to {event_type!r}", result)

        future: Future[Any] = Future(runner, task_at(at, f"request {event_type}", f"a reply from {to!r}"), read)
        order = partial(SendRequest, to, topic, event_type, payload)
        limit = None if seconds is None else TimeLimit(seconds, "deadline")
        runner.command(at, "request", event_type, msgpack.encode((to, topic, payload)), future, order, limit)
        return future

    def reply(self, event: Event[Any], data: Any = None, *, metadata: Mapping[str, Any] | None = None) -> None:
        """Answer a request. With `metadata={"error": {"code": 422, "message": ...}}` the answer is an error."""
        runner, at, request = self._runner, self._runner.caller(), getattr(event, "metadata", event)
        payload, extra = runner.payload_of("the data", data), runner.payload_of("the metadata", dict(metadata or {}))
        correlation_id, *_ = reply_address_in(request) or ("",)

        def order() -> SendReply:
            return SendReply(checked_reply_address(request), payload, extra)

        target = getattr(event, "event_type", None) or ""
        runner.command(at, "reply", target, payload + extra, None, order, scope=f" {correlation_id}")
        runner.replied(correlation_id)

    # For the handlers of an entity

    def set_timer(self, name: str, duration: Duration) -> None:
        """The `@on_timer` handler of that name runs after that time. It replaces a timer of the same name."""
        self._runner.check_active()
        self._runner.set_timer(checked_text("a timer's name", name), seconds_of(duration) or 0)

    def cancel_timer(self, name: str) -> None:
        self._runner.check_active()
        self._runner.set_timer(checked_text("a timer's name", name), None)

    def finish(self, output: Any = None) -> None:
        """The run completes with that output when this handler returns."""
        self._runner.check_active()
        self._runner.finish(output)

    # Branches, children and waiting

    def spawn(self, coroutine: Coroutine[Any, Any, _T]) -> Branch[_T]:
        """Run a coroutine beside this one, from the next `await` on. It is dropped when the run ends."""
        at = self._runner.caller()
        if not iscoroutine(coroutine):
            raise TypeError(f"ctx.spawn takes a call of an async def, as in ctx.spawn(ship(ctx)), not {coroutine!r}")
        return self._runner.spawn(coroutine, task_at(at, coroutine.__name__, f"the branch {coroutine.__name__}"))

    @overload
    def child(
        self, workflow: WorkflowRef[_T, _In], input: _In | None = None, *, id: str | None = None, detached: bool = False
    ) -> Child[_T]: ...

    @overload
    def child(
        self, workflow: type, input: Any = None, *, id: str | None = None, detached: bool = False
    ) -> Child[Any]: ...

    def child(
        self, workflow: WorkflowRef[Any] | type, input: Any = None, *, id: str | None = None, detached: bool = False
    ) -> Child[Any]:
        """Start a run with its own history. Unless it is detached, it is cancelled when this one ends."""
        runner, at, workflow = self._runner, self._runner.caller(), checked_workflow(workflow)
        ref, payload = parse_ref(workflow.name), runner.payload_of("the input", input)
        chosen_id, detached = None if id is None else checked_run_id(id), bool(detached)

        def order() -> StartCall | RefuseChild:
            start = self._start_of(ref, payload, detached=detached)
            if not isinstance(start, Failure):
                return StartCall(RunChild(ref.name, start, chosen_id, detached), _ONE_ATTEMPT)
            if detached:  # Hardly any code awaits one.
                runner.core.warn(f"the detached child {ref.name} could not start: {start}")
            return RefuseChild(ref.name, chosen_id, start)

        read = partial(_read, runner, _as_child_error, workflow.returns, f"the result of {ref.name}")
        child: Child[Any] = Child(runner, task_at(at, ref.name, f"the child {ref.name}"), read)
        runner.command(at, "child", workflow.name, msgpack.encode((chosen_id, detached, payload)), child, order)
        return child

    def _start_of(self, ref: Ref, payload: Payload, *, detached: bool) -> Start | Failure:
        runner, world = self._runner, self._runner.core.world
        program, callers = world.resolve(ref, runner.program), runner.lineage.callers
        if detached:
            callers = callers_above_detached(callers, world)
        try:
            check_room_for_child(callers)
        except WorkflowError as error:
            return Failure.of(error)
        return program if isinstance(program, Failure) else Start(program, payload, self._lineage(callers))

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
        runner, at, count = self._runner, self._runner.caller(), len(members) if count is None else count
        if wrong := [member for member in members if not isinstance(member, Future)]:
            raise TypeError(f"ctx.wait takes the futures that ctx gives, not {wrong[0]!r}; ctx.spawn makes one")
        if not isinstance(count, int) or not 0 <= count <= len(members):
            raise ValueError(f"count must be from 0 to the number of futures, {len(members)}, not {count!r}")
        seconds = seconds_of(timeout)
        future = Wait(runner, task_at(at, "wait", ""), members, count)
        limit = self._limit(at, seconds, future._limit_kind)
        runner.command(at, "wait", f"{count} of {len(members)}", b"", future, None, limit)
        return future

    def continue_as_new(self, input: Any = None) -> NoReturn:
        """Start the workflow again with an empty history. Its id and its untaken events carry over."""
        self._runner.check_is_function("continue_as_new")
        raise ContinueAsNew(self._runner.payload_of("the input", input))

    def _lineage(self, callers: tuple[str, ...]) -> Lineage:
        lineage = self._runner.lineage
        return Lineage(lineage.trace_id, (*callers, self.workflow_type), lineage.info, self._runner.core.labels)


def _as_child_error(error: WorkflowError) -> WorkflowError:
    return error.typed(ChildError)


def _receipt(result: Payload | Failure) -> WorkflowError | None:
    return result.error().typed() if isinstance(result, Failure) else None


def _read(runner: Runner, typed: _Typing, returns: Any, what: str, result: Payload | Failure) -> Any:
    if isinstance(result, Failure):
        return typed(result.error())
    try:
        return converted(runner, codec.decode_to_pass_on(result), returns, what)
    except WorkflowError as error:
        return error


async def queued_call(ctx: Context, input: list[Any]) -> Any:
    name, given, policy = input
    try:
        return await ctx._call(Position("queued", 0, 0), name, given, policy, Any, WorkflowError.typed)
    except WorkflowError as error:
        ctx._runner.core.warn(f"the queued activity {name} failed with {error.error_type}: {error.error_message}")
        raise
