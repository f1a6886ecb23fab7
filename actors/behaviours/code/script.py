"""A workflow that is a Python function.

A coroutine cannot be stored, so the run is rebuilt by giving a new one all the messages of its log. Each step notes
the commands that the code issued, and a replay holds the code to them. A snapshot is possible only when there is no
coroutine: between `continue_as_new` and the next start, and after a failure, when it holds the transcript for a retry.
"""

import inspect
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from msgspec import msgpack, structs

from callboard.actors.behaviours import description
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.code.branches import Fiber
from callboard.actors.behaviours.code.catch_up import CatchUp
from callboard.actors.behaviours.code.commands import Commands, EndedHere
from callboard.actors.behaviours.code.context import QUEUED_CALL, Context, queued_call
from callboard.actors.behaviours.code.coroutines import ContinueAsNew
from callboard.actors.behaviours.code.endings import Ending, decode_ending
from callboard.actors.behaviours.code.futures import Branch, Future, commands_behind
from callboard.actors.behaviours.code.operations import StoredOperations
from callboard.actors.behaviours.code.positions import place_of
from callboard.actors.behaviours.code.queries import answer_of
from callboard.actors.behaviours.code.runner import Runner
from callboard.actors.behaviours.code.transcript import CANCELLED as CANCELLING
from callboard.actors.behaviours.code.transcript import Stopped
from callboard.actors.behaviours.core import Core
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
from callboard.actors.behaviours.world import Fault
from callboard.spec.errors import Cancelled, Origin, Position, WorkflowError
from callboard.spec.program.code import Workflow
from callboard.spec.program.listening import uses_context_only_for
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload
from callboard.spec.values.python_values import holds_a_set, outward

TRANSCRIPT_BYTES = 16 * 1024 * 1024
"""A run that has been given more than this cannot be retried. Replays depend on this number."""

_QUEUED_CALL = Workflow(queued_call, "queued")

_APART_FROM_EVENTS = frozenset(
    {"call", "continue_as_new", "on_query", "patched", "queue", "sleep", "spawn", "wait"}
    | {"is_replaying", "now", "random", "should_continue_as_new", "uuid", "workflow_id", "workflow_type"}
)
"""What a workflow can use of its context without taking an event or dealing with another workflow's run."""


class StoredScript(Fact, frozen=True, tag="script"):
    program: ProgramRef
    lineage: Lineage
    input: Payload
    generation: int
    deadline: Timer | None
    ended: StoredOperations | None = None
    """Present if it has ended, and can be retried."""


class Script(Runner):
    is_replayed = True
    transcript_bytes = TRANSCRIPT_BYTES
    can_retry = False

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self.commands = Commands(core.id, core.world)
        self._queries: dict[str, Callable[[], Any]] = {}
        self._generation = 0
        self._deadline: Timer | None = None
        self._is_cancelled = False
        self._resumable_at: int | None = None
        """The transcript's length just after a cancel that a retry may take back."""

    # As a behaviour

    def start(self, start: Start) -> None:
        self.program, self._lineage, self._input = start.program, start.lineage, start.input
        self.core.trace_id = start.lineage.trace_id
        self._set_deadline()

    def advance(self) -> None:
        had_work, self.has_work = self.has_work, False
        try:
            if had_work and self._main is not None:
                self._note_time()
            self._begin_if_due()
            self._run()
        except EndedHere as ended:
            self._stop_as(decode_ending(ended.ending))

    def end_step(self) -> None:
        if self.core.world.recorded:
            try:
                self.commands.check_none_left(self._resting_place())
            except EndedHere as ended:
                self._stop_as(decode_ending(ended.ending))

    @property
    def depends_on_events(self) -> bool:
        try:
            code = getattr(self._workflow().function, "__code__", None)
        except Fault:  # Its next step parks it.
            return True
        return self.program != QUEUED_CALL and (code is None or not uses_context_only_for(code, _APART_FROM_EVENTS))

    def cancel(self, *, may_resume: bool) -> None:
        self._begin_if_due()
        if not self._is_cancelled and self._main is not None:
            self._is_cancelled = True
            self.operations.arrive(CANCELLING, None)
            self._resumable_at = self.operations.transcript.length if may_resume else None

    def stop(self, outcome: Outcome, stopped: Stopped | None = None) -> None:
        if self._queries:
            outcome = structs.replace(outcome, answers={name: self.answer(name) for name in self._queries})
        self.outcome, self.has_work = outcome, False
        self._drop_execution(stopped)
        self.can_retry = stopped is not None and self.operations.transcript.data is not None
        self.core.timers.cancel(self._deadline)

    @property
    def may_be_retried(self) -> bool:
        return self.can_retry

    def retry(self) -> bool:
        self.outcome, self.can_retry = None, False
        self.commands = Commands(self.core.id, self.core.world, self.operations.count)
        if self._deadline is None:
            self._set_deadline()
        else:
            self.core.timers.set(self._deadline, self._out_of_time)
        self._catch_up()
        assert self._past is not None
        self._is_cancelled = any(arrival.command == CANCELLING for arrival in self._past.arrivals)
        self._resumable_at = None
        self._begin()
        return self._is_cancelled

    @property
    def can_be_stored(self) -> bool:
        return self._main is None

    def snapshot(self) -> StoredScript:
        ended = self.operations.stored() if self.can_retry else None
        return StoredScript(self.program, self._lineage, self._input, self._generation, self._deadline, ended)

    def restore(self, old: StoredScript) -> None:
        self.program, self._lineage, self._input = old.program, old.lineage, old.input
        self.core.trace_id = old.lineage.trace_id
        self._generation, self._deadline = old.generation, old.deadline
        if old.ended is None:
            self.has_work = True
            self.core.timers.set(self._deadline, self._out_of_time)
        else:
            self.can_retry = True
            self.operations.restore(old.ended)

    def release(self) -> bool:
        self._queries.clear()
        return super().release()

    def describe(self, detail: description.Detail) -> description.Description:
        fibers = (
            (self._main, *islice(self._branches.live.values(), description.WAITS_LISTED))
            if self._branches
            else (self._main,)
        )
        awaited = [fiber.awaited for fiber in fibers if fiber and fiber.awaited and not fiber.awaited.done]
        found = description.Description(waiting_since_us=min((each._since_us for each in awaited), default=None))
        found.is_cancelling = self._is_cancelled
        if detail != "summary" and awaited:
            calls = ((each, self.operations.call_of(command)) for command, each in self._futures.items())
            retried = islice((each for each, call in calls if call and call.attempt > 1), description.WAITS_LISTED)
            found.waiting = list(map(self._wait_of, dict.fromkeys((*awaited, *retried))))
        return found

    def answer(self, query: str) -> QueryAnswer:
        queries = self._queries
        return answer_of(query, queries[query]) if query in queries else no_such_query(query, queries)

    def _wait_of(self, future: Future[Any]) -> description.Wait:
        return self.operations.wait_of(future._command, future._task, future._waits_for(), future._since_us)

    # As a runner

    @property
    def home(self) -> Mapping[str, Any]:
        scope: Mapping[str, Any] = inspect.unwrap(self._workflow().function).__globals__
        return scope

    @property
    def is_lenient(self) -> bool:
        return self.commands.last_is_of_format_1

    def on_query(self, name: str, view: Callable[[], Any]) -> None:
        self._queries[name] = view

    def _outward(self, value: Any) -> Any:
        if not (self.core.world.recorded and self.commands.next_is_of_format_1):
            return outward(value)
        plain = outward(value, lenient=True)
        if holds_a_set(value):
            # Python's order is the recorded one for numbers, or under the same hash seed. Otherwise that is lost,
            # since a history keeps only checksums of the data.
            plain, self.repeats_its_effects = outward(value, lenient=True, sorts_sets=False), False
            self.commands.accept_other_data_once()
        return plain

    def _announce(self, at: Position, kind: str, target: str, data: Payload, seconds: float | None) -> float | None:
        return self.commands.issue(at, kind, target, data, seconds).seconds

    def _is_patched(self, name: str) -> bool:
        return self.commands.patched(name)

    def _check_caught_up(self, past: CatchUp) -> None:
        if (left := next(iter(past.binding.values()), None)) is not None:
            raise self.commands.passed_over(self._resting_place(), left.command + 1, left.key.kind, left.key.target)

    # The function

    def _begin_if_due(self) -> None:
        if self._main is None and self.outcome is None and not self.can_retry:
            self.operations.begin()
            self._begin()

    def _begin(self) -> None:
        workflow = self._workflow()
        context = Context(self, workflow.name, self._generation)
        try:
            given, lenient = codec.decode_to_pass_on(self._input), self.commands.next_is_of_format_1
            arguments = (given,) if workflow is _QUEUED_CALL else workflow.arguments(given, lenient=lenient)
            self._main = Fiber(workflow.function(context, *arguments))
        except WorkflowError as error:
            self._end(error)

    def _end(self, ending: BaseException) -> None:
        at = place_of(ending, self._beginning)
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
            self._drop_execution(None)
            self._input, self._generation, self._is_cancelled = ending.payload, self._generation + 1, False
            self.commands, self.has_work = Commands(self.core.id, self.core.world), True
        else:
            self._end_by_error(ending, at)

    def _end_by_error(self, raised: BaseException, at: Position) -> None:
        error = WorkflowError.of(raised)
        error.origin = None if self.program == QUEUED_CALL else Origin(self._workflow().name, at)
        failure = Failure.of(error)
        if not isinstance(raised, Cancelled):
            ending = Ending(Outcome("failed", failure=failure), self._stopped_by(raised))
        else:  # Code that has cleaned up cannot go on from where it was.
            is_untouched = self._resumable_at == self.operations.transcript.length
            ending = Ending(CANCELLED, Stopped(withdraws_cancel=True) if is_untouched else None)
        recorded = self.commands.issue(at, "raise", failure.error_type, output=msgpack.encode(ending)).output
        # Without an output it is of format 1, in which that was the end.
        self._stop_as(Ending(ending.outcome, None) if recorded is None else decode_ending(recorded))

    def _stop_as(self, ending: Ending) -> None:
        self.stop(ending.outcome, ending.stopped)

    def _stopped_by(self, error: BaseException | None) -> Stopped:
        causes = set() if error is None else commands_behind(error)
        for branch in self.unseen:
            if isinstance(branch, Branch) and branch._error is not None:
                causes |= commands_behind(branch._error)
        return Stopped(tuple(sorted(causes)), tuple(each for each in self.unseen if isinstance(each, int)))

    def _drop_execution(self, stopped: Stopped | None) -> None:
        self._warn_of_unseen_errors()
        self.operations.close_all(may_resume=stopped is not None)
        if stopped is not None:
            self.operations.transcript.add(stopped)
        self._drop_code()
        self._queries.clear()

    def _set_deadline(self) -> None:
        timeout_sec = self.commands.issue(self._beginning, "start", seconds=self._workflow().timeout_sec).seconds
        self._deadline = self.core.set_deadline(timeout_sec, self._out_of_time)

    def _out_of_time(self) -> None:
        self._deadline = None  # A retry gives it the time again.
        failure = Failure("WorkflowTimeoutError", "the run reached its timeout")
        self._begin_if_due()
        self.stop(Outcome("failed", failure=failure), self._stopped_by(None))

    def _workflow(self) -> Workflow[Any]:
        workflow = _QUEUED_CALL if self.program == QUEUED_CALL else self.core.world.function(self.program)
        if type(workflow) is not Workflow:
            raise Fault(f"it began as a function, and {workflow.name!r} is now an entity", "changed_code")
        return workflow

    @property
    def _beginning(self) -> Position:
        workflow = self._workflow()
        return Position(workflow.file, workflow.line, 1)

    def _resting_place(self) -> Position:
        awaited = None if self._main is None else self._main.awaited
        return self._beginning if awaited is None else awaited._task.position
