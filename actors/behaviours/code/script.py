"""Drives a Python workflow's coroutine, without asyncio.

A coroutine cannot be stored, so the run is rebuilt by giving a new one all the messages of its log. Each step notes
the commands that the code issued, and a replay holds the code to them. A snapshot is possible only when there is no
coroutine: between `continue_as_new` and the next start.
"""

import asyncio
import sys
from collections.abc import Callable, Collection, Coroutine
from functools import lru_cache
from itertools import islice
from traceback import walk_tb
from types import FrameType
from typing import Any, TypeVar

from msgspec import structs

from callboard.actors.behaviours import description
from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.code.commands import Commands
from callboard.actors.behaviours.code.context import QUEUED_CALL, Context, ContinueAsNew, queued_call
from callboard.actors.behaviours.code.futures import Future, Receive, Stamp, Wait
from callboard.actors.behaviours.code.queries import answer_of
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.mailbox import EventKind
from callboard.actors.behaviours.messages import (
    CANCELLED,
    Fact,
    Failure,
    Lineage,
    Outcome,
    ProgramRef,
    QueryAnswer,
    Start,
    no_such_query,
)
from callboard.actors.behaviours.post import Post
from callboard.actors.behaviours.timers import Timer
from callboard.actors.behaviours.world import Command, Fault
from callboard.spec.errors import Cancelled, Origin, Position, WorkflowError
from callboard.spec.program.code import NO_LOOP, Workflow, not_durable
from callboard.spec.program.tree import Task
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload
from callboard.spec.values.python_values import holds_a_set, outward

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Future[Any])

TimeLimit = tuple[float | None, str]
"""The seconds to wait, and the place in the code that waits."""

_QUEUED_CALL = Workflow(queued_call, "queued")
_OUR_MODULES = "callboard."


class StoredScript(Fact, frozen=True, tag="script"):
    program: ProgramRef
    lineage: Lineage
    input: Payload
    generation: int
    deadline: Timer | None


@lru_cache(maxsize=4096)
def _task(at: Position, name: str, kind: str) -> Task:
    return Task(place="", position=at, kind=kind, name=name)


def _is_users(frame: FrameType) -> bool:
    return not frame.f_globals.get("__name__", "").startswith((_OUR_MODULES, "asyncio."))


class Script(Behaviour):
    is_workflow = is_replayed = True
    has_work = False
    task = staticmethod(_task)

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        core.decode = codec.decode_to_pass_on
        self.commands = Commands(core.id, core.world)
        self.queries: dict[str, Callable[[], Any]] = {}
        self._generation = 0
        self._deadline: Timer | None = None
        self._is_cancelled = False
        self._coroutine: Coroutine[Any, Any, Any] | None = None
        self._awaited: Future[Any] | None = None
        self._interruption: BaseException | None = None
        self._open: dict[Future[Any], Timer | None] = {}
        self._stamps = 0
        self._is_active = False
        self._fault: Exception | None = None

    # As a behaviour

    def start(self, start: Start) -> None:
        self.program, self._lineage, self._input = start.program, start.lineage, start.input
        self.core.trace_id = start.lineage.trace_id
        workflow = self._workflow()
        timeout_sec = self.commands.issue(self._beginning, "start", seconds=workflow.timeout_sec).seconds
        self._deadline = self.core.set_deadline(timeout_sec, self._out_of_time)

    def advance(self) -> None:
        self.has_work = False
        if self._coroutine is None and self.outcome is None:
            self._begin()
        while self._coroutine is not None:
            if self.budget <= 0:
                self.has_work = True
                return
            if self._interruption is None and self._awaited is not None and not self._awaited._poll():
                return
            self._resume(self._coroutine)

    def end_step(self) -> None:
        if self.core.world.recorded:
            self.commands.check_none_left(self._resting_place())

    def awaits(self, kinds: Collection[EventKind]) -> bool:
        return self._awaited is not None and self._awaited._awaits(kinds)

    def cancel(self, *, may_resume: bool) -> None:
        if not self._is_cancelled:
            self._is_cancelled, self._interruption = True, Cancelled("the run was cancelled")

    def stop(self, outcome: Outcome) -> None:
        if self.queries:
            outcome = structs.replace(outcome, answers={name: self.answer(name) for name in self.queries})
        self.outcome, self.has_work = outcome, False
        self._let_go()
        self.core.timers.cancel(self._deadline)

    @property
    def can_be_stored(self) -> bool:
        return self._coroutine is None

    def snapshot(self) -> StoredScript:
        return StoredScript(self.program, self._lineage, self._input, self._generation, self._deadline)

    def restore(self, old: StoredScript) -> None:
        self.program, self._lineage, self._input = old.program, old.lineage, old.input
        self.core.trace_id = old.lineage.trace_id
        self._generation, self._deadline = old.generation, old.deadline
        self.has_work = True
        self.core.timers.set(self._deadline, self._out_of_time)

    def release(self) -> bool:
        return self.outcome is not None  # Until then, its coroutine has yet to be closed.

    @property
    def lineage(self) -> Lineage:
        return self._lineage

    def describe(self, detail: description.Detail) -> description.Description:
        awaited = self._awaited
        if awaited is None or awaited.done:
            return description.Description()
        found = description.Description(waiting_since_us=awaited._since_us)
        if detail != "summary":
            retried = (each for each in self._open if each is not awaited and each._call and each._call.attempt > 1)
            found.waiting = list(map(self._wait_of, (awaited, *islice(retried, description.WAITS_LISTED))))
        return found

    def answer(self, query: str) -> QueryAnswer:
        return answer_of(query, self.queries[query]) if query in self.queries else no_such_query(query, self.queries)

    def _wait_of(self, future: Future[Any]) -> description.Wait:
        call = future._call
        timers = (self._open.get(future),) if call is None else (call.timer, call.deadline)
        wait = description.Wait.of(future._task, future._waits_for(), future._since_us, *timers)
        if call is not None:
            wait.add_retries(call)
        return wait

    # For the context and its futures

    def check_active(self) -> None:
        """Python runs a dropped coroutine's `finally` blocks whenever it likes. Nothing that they do may count."""
        if not self._is_active:
            raise GeneratorExit

    def caller(self) -> Position:
        self.check_active()
        frame: FrameType = sys._getframe(2)
        while not _is_users(frame) and frame.f_back is not None:
            frame = frame.f_back
        return Position(frame.f_code.co_filename, frame.f_lineno, 1)

    def guarded(self, ask: Callable[..., _T], *arguments: Any) -> _T:
        """What parks the run must get past any `except` in its code."""
        try:
            return ask(*arguments)
        except Fault as fault:
            self._fault, self._is_active = fault, False
            raise GeneratorExit from None

    def payload_of(self, what: str, value: Any) -> Payload:
        """The data of the command that is about to be issued."""
        try:
            if not (self.core.world.recorded and self.commands.next_is_of_format_1):
                return codec.to_payload(outward(value))
            plain = outward(value, lenient=True)
            if holds_a_set(value):
                # Python's order is the recorded one for numbers, or under the same hash seed. Otherwise that is lost,
                # since a history keeps only checksums of the data.
                plain, self.repeats_its_effects = outward(value, lenient=True, sorts_sets=False), False
                self.commands.accept_other_data_once()
            return codec.to_payload(plain)
        except ValueError as error:
            raise WorkflowError(f"{what} {error}", "ValidationError") from None

    def command(
        self,
        at: Position,
        kind: str,
        target: str = "",
        data: Payload = b"",
        seconds: float | None = None,
    ) -> Command:
        self.budget -= 1
        return self.guarded(self.commands.issue, at, kind, target, data, seconds)

    def open(self, future: _F) -> _F:
        # These two have nothing to give up but a time limit, and one that has lost a race is never settled.
        if not isinstance(future, (Receive, Wait)):
            self._open[future] = None
        if self.core.observer.follows_tasks:
            self.core.observer.task_started(future._task)
        return future

    def timed_command(self, at: Position, kind: str, target: str, data: Payload, seconds: float | None) -> TimeLimit:
        """The delay is recorded with the command, so a replay keeps it even if the code's lines have moved."""
        place = f"{at.line} {seconds}" if seconds else ""
        return self.command(at, kind, target, data, self.core.delay_of_round(place, seconds)).seconds, place

    def time_limit(self, future: Future[Any], limit: TimeLimit, expire: Callable[[], None]) -> None:
        seconds, place = limit

        def fired() -> None:
            self.core.rounds.ended(place, awaited_an_event=isinstance(future, Receive | Wait))
            expire()

        if seconds == 0:
            expire()
        elif seconds is not None:
            self._open[future] = self.core.set_timer(seconds, fired)

    def deadline(self, future: Future[Any], seconds: float | None, expire: Callable[[], None]) -> None:
        if seconds == 0:
            expire()
        else:
            self._open[future] = self.core.set_deadline(seconds, expire)

    def stamp(self) -> Stamp:
        self._stamps += 1
        return self.core.mailbox.last_number, self._stamps

    def settled(self, future: Future[Any]) -> None:
        self._release(future)
        if self.core.observer.follows_tasks:
            self.core.observer.task_ended(
                future._task, None if future._error is None else WorkflowError.of(future._error)
            )

    # The coroutine

    def _begin(self) -> None:
        workflow = self._workflow()
        context = Context(self, workflow.name, f"{self.core.incarnation.hex()}:{self._generation}")
        try:
            given, lenient = self.core.decode(self._input), self.commands.next_is_of_format_1
            self._coroutine = workflow.function(
                context, *((given,) if workflow is _QUEUED_CALL else workflow.arguments(given, lenient=lenient))
            )
        except WorkflowError as error:
            self._end(error)

    def _resume(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        interruption = None
        if self._awaited is not None:  # A function that has not begun has no `await` at which to be cancelled.
            interruption, self._interruption = self._interruption, None
        real_loop = asyncio._get_running_loop()
        asyncio._set_running_loop(NO_LOOP)
        self._is_active = True
        ending: BaseException | None = None
        try:
            awaited = coroutine.send(None) if interruption is None else coroutine.throw(interruption)
        except (Exception, Cancelled, ContinueAsNew, GeneratorExit, SystemExit, asyncio.CancelledError) as raised:
            # A return's traceback holds this frame, which holds it, and so the whole run would wait for the collector.
            ending = raised.with_traceback(None) if type(raised) is StopIteration else raised
        finally:
            self._is_active = False
            asyncio._set_running_loop(real_loop)
        if self._fault is not None:
            raise self._fault
        if ending is not None:
            self._end(ending)
        elif isinstance(awaited, Future) and awaited._script is self:
            self._awaited = awaited
        else:
            self._awaited, self._interruption = Future(self, _task(self._beginning, "", "")), not_durable()

    def _end(self, ending: BaseException) -> None:
        at = self._beginning
        for frame, line in walk_tb(ending.__traceback__):
            if _is_users(frame):
                at = Position(frame.f_code.co_filename, line, 1)
        if isinstance(ending, StopIteration):
            try:
                output = self.payload_of("the result", ending.value)
            except WorkflowError as error:
                ending = error
            else:
                self.stop(Outcome("completed", self.commands.issue(at, "return", output=output).output or output))
                return
        if isinstance(ending, ContinueAsNew):
            self.commands.issue(at, "continue", "", ending.payload)
            self._let_go()
            self._input, self._generation, self._is_cancelled = ending.payload, self._generation + 1, False
            self.commands, self.has_work = Commands(self.core.id, self.core.world), True
            return
        failure = WorkflowError.of(ending)
        self.commands.issue(at, "raise", Failure.of(failure).error_type)
        failure.origin = None if self.program == QUEUED_CALL else Origin(self._workflow().name, at)
        self.stop(CANCELLED if isinstance(ending, Cancelled) else Outcome("failed", failure=Failure.of(failure)))

    def _let_go(self) -> None:
        for future in list(self._open):
            self._release(future)
        self._coroutine = self._awaited = self._interruption = None
        self.queries.clear()

    def _release(self, future: Future[Any]) -> None:
        self.core.timers.cancel(self._open.pop(future, None))
        give_up, future._give_up = future._give_up, None
        if give_up is not None:
            give_up()

    def _out_of_time(self) -> None:
        self.stop(Outcome("failed", failure=Failure("WorkflowTimeoutError", "the run reached its timeout")))

    def _workflow(self) -> Workflow[Any]:
        return _QUEUED_CALL if self.program == QUEUED_CALL else self.core.world.function(self.program)

    @property
    def _beginning(self) -> Position:
        workflow = self._workflow()
        return Position(workflow.file, workflow.line, 1)

    def _resting_place(self) -> Position:
        return self._beginning if self._awaited is None else self._awaited._task.position
