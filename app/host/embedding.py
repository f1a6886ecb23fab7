"""Runs a workflow inside an activity, on a node in memory that borrows the real one's clock and dependencies."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, Protocol, cast

from msgspec import structs

from callboard.activities.builtin.embedded import Embedder, Execution, Wfspec
from callboard.activities.secrets.access import occasion_of
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import Failure, Lineage, ProgramRef, Start, printable
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Functions, Publication
from callboard.actors.runtime.execution.executor import Executor
from callboard.actors.runtime.node.node import Node
from callboard.actors.runtime.protocol.clock import Alarm, Clock
from callboard.actors.runtime.protocol.mail import Watch
from callboard.actors.runtime.run.stalls import ATTEMPT
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.client.board import Board
from callboard.client.calls import checked_id
from callboard.host import relays
from callboard.spec.errors import PermanentError, Refused, WorkflowError
from callboard.spec.limits import NESTING
from callboard.spec.program.activities import EXECUTE_WORKFLOW, ActivityContext, ActivityType, Occasion
from callboard.spec.program.refs import parse_ref
from callboard.spec.values import codec

_CALLER = "header: {schema_version: 2.0.0, workflow_name: embedding}\nmain: {set: []}"
"""Text that is run, and the names in it, must be looked up on behalf of some published workflow."""
_INHERITED = ("debug_mode", "tier", "enable_otel_trace")


class _Hosted(Protocol):
    @property
    def node(self) -> Node: ...

    @property
    def board(self) -> Board: ...


StartNode = Callable[[Store, dict[str, ActivityType], Clock, Functions], AbstractAsyncContextManager[_Hosted]]


class _BorrowedClock(Clock):
    """Not a skipping clock even if the lender is, so that only the lender's node decides when time jumps."""

    def __init__(self, lender: Clock) -> None:
        self._lender = lender

    def now_us(self) -> int:
        return self._lender.now_us()

    def alarm(self, at_us: int, callback: Callable[[], None], *, first: bool = False) -> Alarm:
        return self._lender.alarm(at_us, callback, first=first)

    def hurry(self, answer: asyncio.Future[Any]) -> None:
        self._lender.hurry(answer)


class _Inside:
    """The context of an attempt inside: its own, but for what belongs to the real node."""

    def __init__(self, own: ActivityContext, outer: ActivityContext, dependencies: dict[type, Any]) -> None:
        self._own, self._outer, self._dependencies = own, outer, dependencies
        self.nats, self.shared = outer.nats, outer.shared

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    @property
    def occasion(self) -> Occasion | None:
        """Envelopes go by the real run's family, whatever `options.trace_id` says."""
        own = self._own.occasion
        return own and structs.replace(own, family=occasion_of(self._outer).family)

    def given(self, kind: type) -> Any:
        return self._dependencies[kind] if kind in self._dependencies else self._outer.given(kind)


class NodeInMemory(Embedder):
    def __init__(
        self, executor: Executor, board: Board, start_node: StartNode, outer: "NodeInMemory | None" = None
    ) -> None:
        self._executor = executor
        self._board = board
        self._start_node = start_node
        self._depth: int = 0 if outer is None else outer._depth + 1
        self._real: Executor = executor if outer is None else outer._real

    async def run(self, execution: Execution, context: ActivityContext) -> Any:
        if self._depth >= NESTING.value:
            raise PermanentError(NESTING.exceeded_by(f"the nesting of {EXECUTE_WORKFLOW}"), "RecursionError")
        activities = {
            name: declared if declared.queue is None else structs.replace(declared, queue=None)
            for name, declared in self._executor.activities.items()
        }
        clock = _BorrowedClock(self._board.clock)
        store = Store(MemoryBroker(clock_us=clock.now_us))
        async with AsyncExitStack() as stack:
            stack.push_async_callback(store.close)
            inner = await stack.enter_async_context(
                self._start_node(store, activities, clock, self._board.catalog.functions)
            )
            self._lend(inner, context)
            program = await self._program(execution.wfspec, inner.node.catalog)
            return await self._outcome(inner, *_start(execution, program, context))

    def _lend(self, inner: _Hosted, context: ActivityContext) -> None:
        executor, catalog, family = inner.node.executor, inner.node.catalog, occasion_of(context).family
        own = relays.dependencies(inner.board) | {Embedder: NodeInMemory(executor, inner.board, self._start_node, self)}
        executor.threads = self._real.threads
        namespace = ATTEMPT.get().namespace

        def perform(declared: ActivityType, given: dict[str, Any], attempt: ActivityContext) -> Awaitable[Any]:
            ATTEMPT.set(structs.replace(ATTEMPT.get(), namespace=namespace))  # It has the real run's secrets and state.
            return self._real.perform(declared, given, cast("ActivityContext", _Inside(attempt, context, own)))

        executor.perform = perform
        catalog.seal = lambda text, _, expires_at_us: self._board.catalog.seal(text, family, expires_at_us)

    async def _program(self, wfspec: Wfspec, catalog: Catalog) -> ProgramRef:
        draft = Publication(self._board.namespace, EXECUTE_WORKFLOW, None, EXECUTE_WORKFLOW, _CALLER, "wfspec")
        caller = ProgramRef((await catalog.publish([draft]))[0].digest)
        catalog.inherit(self._board.catalog)
        if wfspec.content is None:
            found = catalog.resolve(parse_ref({"name": wfspec.name, "version": wfspec.version}), caller)
        else:
            texts = [wfspec.content] if isinstance(wfspec.content, str) else wfspec.content
            written = ProgramRef(caller.digest, "", tuple(map(printable, texts)))
            found = catalog.check(written) or written
        if isinstance(found, Failure):
            raise found.error().typed(PermanentError)
        return found

    async def _outcome(self, inner: _Hosted, run_id: str, start: Start) -> Any:
        session = inner.board.session
        started, ended = session.call(run_id, Open(start, "new")), session.call(run_id, Watch())

        def only_waits() -> bool:
            return inner.node.is_quiet and not ended.done()

        self._executor.waiting.append(only_waits)
        telling = asyncio.create_task(self._tell_the_clock(inner.node.wakeup))
        try:
            if (refusal := (await started).failure) is not None:
                raise refusal.error().typed(PermanentError)
            answer = await ended
        finally:
            self._executor.waiting.remove(only_waits)
            telling.cancel()
            ended.cancel()
        if answer.failure is not None:
            raise WorkflowError(
                answer.failure.message, answer.failure.error_type, error_detail=codec.decode(answer.failure.detail)
            )
        return codec.decode(answer.value)

    async def _tell_the_clock(self, wakeup: asyncio.Event) -> None:
        """A skipping clock looks again at whether it may jump each time that it is told of an answer."""
        answered = asyncio.get_running_loop().create_future()
        answered.set_result(None)
        while await wakeup.wait():
            wakeup.clear()
            self._board.clock.hurry(answered)


def _start(execution: Execution, program: ProgramRef, context: ActivityContext) -> tuple[str, Start]:
    options, occasion = execution.options, occasion_of(context)
    outer = codec.decode(occasion.sys_info or codec.EMPTY_MAPPING)
    info = {name: outer[name] for name in _INHERITED if name in outer}
    info |= {name: value for name in _INHERITED if (value := getattr(options, name)) is not None}
    callers = (*outer["wfspec_callstack"], outer["wfspec_name"]) if outer else ()
    lineage = Lineage(
        printable(options.trace_id or outer.get("trace_id", occasion.family)), callers, codec.encode(info)
    )
    try:
        run_id = checked_id(options.workflow_id or f"embedded:{os.urandom(12).hex()}")
    except Refused as refusal:
        raise PermanentError(f"{EXECUTE_WORKFLOW}: {refusal}", "ValueError") from None
    return run_id, Start(program, codec.encode(execution.input_data), lineage)
