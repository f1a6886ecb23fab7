"""Runs a program tree, a piece at a time, in a form that can be stored between any two pieces.

A run is a tree of fibers, one for `main` and one for each parallel child. A fiber is a stack of frames, one for each
task in progress. One fiber runs at a time: its top frame is given a value or an error, and answers with a task to
begin, its own result, or WAIT. Python's stack holds nothing between two such moves, so the run can stop after any
of them, when its budget is spent, and deep or endless workflows cost no recursion.

Frames keep their data in the structs of `stored.py`. All else, such as scopes and callbacks, is derived.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.interpreter import fields, stored
from callboard.actors.behaviours.interpreter.calling import CallFrame
from callboard.actors.behaviours.interpreter.events import PostFrame, WaitFrame
from callboard.actors.behaviours.interpreter.flow import ChoiceFrame, HandlerFrame, LoopFrame, TasksFrame
from callboard.actors.behaviours.interpreter.frame import AGAIN, START, WAIT, Fiber, Frame, Signal, Unwinding
from callboard.actors.behaviours.interpreter.machine import MachineFrame
from callboard.actors.behaviours.interpreter.parallel import BranchFrame, ParallelFrame
from callboard.actors.behaviours.interpreter.routines import InlineFrame, MainFrame
from callboard.actors.behaviours.interpreter.rules import RulesFrame
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.interpreter.writes import apply_output, perform
from callboard.actors.behaviours.messages import Failure, Outcome, Start
from callboard.actors.behaviours.post import Post
from callboard.spec import program
from callboard.spec.errors import Origin, WorkflowError
from callboard.spec.program import Checkpoint, Child, Join, Locals, Loop, Raise, Set, Task, Tasks
from callboard.spec.values import keep

_Kind = tuple[type[Frame[Any, Any]], type[Any]]

_KINDS: dict[type[Task], _Kind] = {
    program.Activity: (CallFrame, stored.CallState),
    program.Branches: (ChoiceFrame, stored.ChoiceState),
    program.CallFunction: (InlineFrame, stored.InlineState),
    program.Emit: (PostFrame, stored.PostState),
    program.Loop: (LoopFrame, stored.SequenceState),
    program.Request: (PostFrame, stored.PostState),
    program.Rules: (RulesFrame, stored.RulesState),
    program.StateMachine: (MachineFrame, stored.MachineState),
    program.Switch: (ChoiceFrame, stored.ChoiceState),
    program.Tasks: (TasksFrame, stored.SequenceState),
    program.WaitFor: (WaitFrame, stored.WaitState),
}
_CHILD_KINDS: dict[str, _Kind] = {
    "inline": (InlineFrame, stored.InlineState),
    "sync": (CallFrame, stored.CallState),
    "async": (PostFrame, stored.PostState),
    "detached": (PostFrame, stored.PostState),
}


def _kind_of(task: Task) -> _Kind:
    if isinstance(task, Child):
        return _CHILD_KINDS[task.mode]
    if isinstance(task, (Tasks, Loop)) and task.join is not Join.IN_ORDER:
        return ParallelFrame, stored.ParallelState
    return _KINDS[type(task)]


class Interpreter:
    __slots__ = ("budget", "calls", "core", "machine_failed", "main", "outcome", "post", "ready")

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        self.core = core
        self.calls = calls
        self.post = post
        self.main = Fiber()
        self.ready: deque[Fiber] = deque()
        self.budget = 0
        self.outcome: Outcome | None = None
        self.machine_failed = False
        """Whether the error that is on its way up came out of a state machine."""

    def start(self, start: Start) -> None:
        self.main.frames.append(MainFrame(self, self.main, stored.MainState(start.program, start.lineage, start.input)))
        self.wake(self.main, START)

    def stop(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.cancel([self.main])
        self.ready.clear()

    def advance(self) -> None:
        """Give the ready fibers their turns, until none is left or the budget is spent."""
        ready = self.ready
        while ready:
            fiber = ready.popleft()
            if fiber.is_ready and not self._take_turn(fiber):
                return

    def wake(self, fiber: Fiber, outcome: Any) -> None:
        fiber.pending = outcome
        if not fiber.is_ready:
            fiber.is_ready = True
            self.ready.append(fiber)

    def wake_first(self, fiber: Fiber, outcome: Any) -> None:
        fiber.pending = outcome
        if not fiber.is_ready:
            fiber.is_ready = True
            self.ready.appendleft(fiber)

    def cancel(self, fibers: Iterable[Fiber], survivor: Frame[Any, Any] | None = None) -> None:
        """Release their frames, down to `survivor`, and those of all the fibers that they started."""
        doomed, letters = list(fibers), []
        for fiber in doomed:  # It grows: parallel work can be nested deeper than Python's stack.
            frames = fiber.frames
            while frames and frames[-1] is not survivor:
                doomed += frames[-1].branches()
                frames.pop().release()
            if not frames:
                fiber.is_ready = False
            if fiber.letter is not None:
                letters.append(fiber.letter)
                fiber.letter = None
        # Only now, so that no wait or machine that is about to go looks at one.
        for letter in sorted(letters, key=lambda letter: letter.number):
            self.core.mailbox.offer(letter)

    def interrupt(self, frame: Frame[Any, Any], error: WorkflowError) -> None:
        """Cancel whatever the frame is running, and fail it."""
        self.cancel([frame.fiber], survivor=frame)
        self.wake(frame.fiber, error)

    def fibers(self) -> Iterator[tuple[Fiber | None, Fiber]]:
        """Each fiber with its parent, parents first."""
        pending: deque[tuple[Fiber | None, Fiber]] = deque([(None, self.main)])
        while pending:
            parent, fiber = pending.popleft()
            if fiber.frames:
                yield parent, fiber
                pending.extend((fiber, branch) for branch in fiber.frames[-1].branches())

    def _take_turn(self, fiber: Fiber) -> bool:
        """False if the budget ran out first."""
        frames, outcome = fiber.frames, fiber.pending
        fiber.is_ready, fiber.pending = False, None
        while True:
            frame = frames[-1]
            try:
                if outcome is START:
                    step = frame.start()
                elif isinstance(outcome, Exception):
                    fiber.letter = None
                    step = frame.recover(outcome)  # type: ignore[arg-type]
                elif self.budget > 0:
                    self.budget -= 1
                    fiber.letter = None
                    step = frame.resume(outcome)
                else:  # Only here, where what is pending is a value and so can be stored.
                    self.wake_first(fiber, outcome)
                    return False
            except (WorkflowError, Signal) as unwinding:
                frames.pop().release()
                outcome = (
                    self._failed(fiber, frame.task, frame.scope, unwinding) if frame.stands_for_task else unwinding
                )
                continue
            if step is WAIT:
                return True
            if isinstance(step, Task):
                outcome = self._begin(fiber, step, frame.inner)
            elif step is AGAIN:
                outcome = None
            else:
                frames.pop().release()
                outcome = self._end(fiber, frame, step) if frame.stands_for_task else step

    def _begin(self, fiber: Fiber, task: Task, scope: Scope) -> Any:
        """Push the task's frame or, for the kinds that cannot wait, run it whole."""
        observer = self.core.observer
        try:
            if task.skip_if is not None and task.skip_if.evaluate(scope, {}):
                return None
            is_disarmed = type(task) is Raise and task.condition is not None and not task.condition.evaluate(scope, {})
        except WorkflowError as error:
            error.origin = Origin(task.label, task.position)
            return error
        if observer.follows_tasks:
            observer.task_started(task)
        local: Locals = {}
        raw: dict[str, Any] | None = None
        try:
            if type(task) is Set:
                raw = {} if task.raw_is_read else None
                perform(task.writes, scope, local, observer, raw)
            elif type(task) is Raise:
                if not is_disarmed:
                    raise _raised_by(task, scope)
            elif type(task) is Checkpoint:
                if scope.activation.restart is not None and fields.flag(task.enforce, scope):
                    raise Signal("restart", fields.flag(task.keep_context, scope, True))
            else:
                frame_type, state_type = _kind_of(task)
                fiber.frames.append(frame_type(self, fiber, task, scope, state_type()))
                return START
            return self._result(task, raw, scope, local)
        except (WorkflowError, Signal) as unwinding:
            return self._failed(fiber, task, scope, unwinding)

    def _end(self, fiber: Fiber, frame: Frame[Any, Any], raw: Any) -> Any:
        try:
            return self._result(frame.task, raw, frame.inner if frame.opens_scope else frame.scope, {})
        except WorkflowError as error:
            return self._failed(fiber, frame.task, frame.scope, error)

    def _result(self, task: Task, raw: Any, scope: Scope, local: Locals) -> Any:
        observer = self.core.observer
        if task.output is not None:
            raw = apply_output(task.output, raw, task.result_is_read, scope, local, observer)
        if observer.follows_tasks:
            observer.task_ended(task, None)
        return raw if task.result_is_read else None

    def _failed(self, fiber: Fiber, task: Task, scope: Scope, unwinding: Unwinding) -> Any:
        error = unwinding.with_traceback(None) if isinstance(unwinding, WorkflowError) else None
        if self.core.observer.follows_tasks:
            self.core.observer.task_ended(task, error)
        if error is None:
            return unwinding
        if error.origin is None:
            error.origin = Origin(task.label, task.position)
        if task.on_error is None:
            return error
        failure = Failure.of(error)
        seen = {"error_type": failure.error_type, "error_message": failure.message}
        seen["error_detail"] = failure.error().error_detail
        fiber.frames.append(HandlerFrame(self, fiber, task, scope, stored.HandlerState(failure, {"_": seen})))
        return START

    def snapshot(self) -> stored.StoredInterpreter:
        positions: dict[Fiber | None, int] = {}
        fibers: list[stored.StoredFiber] = []
        for parent, fiber in self.fibers():
            positions[fiber] = len(fibers)
            frames = [stored.StoredFrame(frame.task.place, frame.since_us, frame.state) for frame in fiber.frames]
            failure = Failure.of(fiber.pending) if isinstance(fiber.pending, WorkflowError) else None
            value = fiber.pending if failure is None else None
            fibers.append(stored.StoredFiber(positions.get(parent), frames, value, failure, fiber.letter))
        ready = [positions[fiber] for fiber in self.ready if fiber.is_ready]
        return stored.StoredInterpreter(fibers, ready, self.machine_failed)

    def restore(self, old: stored.StoredInterpreter) -> None:
        fibers = [self.main, *(Fiber() for _ in old.fibers[1:])]
        self.machine_failed = old.machine_failed
        for position in old.ready:
            was = old.fibers[position]
            self.wake(fibers[position], was.value if was.failure is None else was.failure.error())
        for fiber, was in zip(fibers, old.fibers, strict=True):
            fiber.letter = was.letter
            below = None if was.parent is None else fibers[was.parent].frames[-1]
            for stored_frame in was.frames:
                below = self._restore_frame(fiber, below, stored_frame)
                below.since_us = stored_frame.since_us
                fiber.frames.append(below)

    def _restore_frame(self, fiber: Fiber, below: Frame[Any, Any] | None, old: stored.StoredFrame) -> Frame[Any, Any]:
        state = old.state
        if isinstance(state, stored.MainState):
            return MainFrame(self, fiber, state)
        assert below is not None
        if isinstance(state, stored.BranchState):
            assert isinstance(below, ParallelFrame)
            return BranchFrame(self, fiber, below.task, below.scope, state).belonging_to(below)
        task = below.inner.activation.definition.document.tasks[old.place]
        frame_type = HandlerFrame if isinstance(state, stored.HandlerState) else _kind_of(task)[0]
        frame: Frame[Any, Any] = frame_type(self, fiber, task, below.inner, state)  # type: ignore[arg-type]
        frame.rejoin()
        return frame


def _raised_by(task: Raise, scope: Scope) -> Unwinding:
    message = "" if task.message is None else keep(task.message.evaluate(scope, {}))
    try:
        text = str(message)
    except ValueError as error:  # A number with too many digits.
        return WorkflowError.of(error)
    if task.signal != "error":
        return Signal(task.signal, text)
    error_type = fields.text("error_type", task.error_type, scope, None)
    return WorkflowError(text, error_type, error_detail=None if isinstance(message, str) else message)
