"""Runs a program tree, a piece at a time, in a form that can be stored between any two pieces.

A run is a tree of fibers, one for `main` and one for each parallel child. A fiber is a stack of frames, one for each
task in progress. One fiber runs at a time: its top frame is given a value or an error, and answers with a task to
begin, its own result, or WAIT. Python's stack holds nothing between two such moves, so the run can stop after any
of them, when its budget is spent, and deep or endless workflows cost no recursion.

Frames keep their data in the structs of `stored.py`. All else, such as scopes and callbacks, is derived.
"""

from collections import deque
from collections.abc import Iterable
from typing import Any

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.description import Description, Detail
from callboard.actors.behaviours.interpreter import describing, fields, stored, storing, upgrading
from callboard.actors.behaviours.interpreter.flow import HandlerFrame
from callboard.actors.behaviours.interpreter.frame import AGAIN, START, WAIT, Fiber, Frame, Signal, Unwinding
from callboard.actors.behaviours.interpreter.kinds import kind_of
from callboard.actors.behaviours.interpreter.retry_state import ErrorTrail, retry_state_of
from callboard.actors.behaviours.interpreter.routines import MainFrame
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.interpreter.stored import RetryState, StoredInterpreter
from callboard.actors.behaviours.interpreter.writes import apply_output, perform
from callboard.actors.behaviours.messages import CANCELLED, Event, Failure, Lineage, Outcome, Start, Upgrade
from callboard.actors.behaviours.post import Post
from callboard.spec.errors import Origin, WorkflowError
from callboard.spec.program.listening import depends_on_events
from callboard.spec.program.tree import INSTANT_TASKS, Activity, Checkpoint, Locals, Raise, Request, Set, Task, WaitFor
from callboard.spec.values.storable import keep


class Interpreter(Behaviour):
    __slots__ = ("main", "pending_upgrade", "ready", "trail", "upgrade_refusal")

    is_workflow = True

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self.main = Fiber()
        self.ready: deque[Fiber] = deque()
        self.trail = ErrorTrail()
        self.pending_upgrade: Upgrade | None = None
        """Waits for the run to come to rest."""
        self.upgrade_refusal: str | None = None

    @property
    def has_work(self) -> bool:
        return bool(self.ready)

    @property
    def depends_on_events(self) -> bool:
        return depends_on_events(self.main.frames[0].scope.activation.definition.program)

    def start(self, start: Start) -> None:
        self.main.frames.append(MainFrame(self, self.main, stored.MainState(start.program, start.lineage, start.input)))
        self.wake(self.main, START)

    def stop(self, outcome: Outcome) -> None:
        self.outcome, self.pending_upgrade = outcome, None
        if outcome.state != "failed":
            self.trail.clear()
        self.cancel_fibers([self.main])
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

    def withdraw(self, fiber: Fiber) -> None:
        if fiber.is_ready:
            fiber.is_ready, fiber.pending = False, None
            self.ready.remove(fiber)

    def cancel_fibers(self, fibers: Iterable[Fiber], survivor: Frame[Any, Any] | None = None) -> None:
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
        for letter in letters and sorted(letters, key=lambda letter: letter.number):
            self.core.mailbox.offer(letter)

    def interrupt(self, frame: Frame[Any, Any], error: WorkflowError) -> None:
        """Cancel whatever the frame is running, and fail it."""
        self.cancel_fibers([frame.fiber], survivor=frame)
        self.wake(frame.fiber, error)

    def _take_turn(self, fiber: Fiber) -> bool:
        """False if the budget ran out first."""
        frames, outcome = fiber.frames, fiber.pending
        fiber.is_ready, fiber.pending = False, None
        if outcome is not None and isinstance(outcome, Task):
            outcome = self._begin(fiber, outcome, frames[-1].inner)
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
                # A handler that lets its error go on has given it back the retry state that it came with.
                if isinstance(unwinding, WorkflowError) and (frame.stands_for_task or unwinding is outcome):
                    self.trail.add(frame, unwinding)
                frames.pop().release()
                outcome = (
                    self._failed(fiber, frame.task, frame.scope, unwinding, frame)
                    if frame.stands_for_task
                    else unwinding
                )
                continue
            if step is WAIT:
                return True
            if step is AGAIN:
                outcome = None
            elif step is not None and isinstance(step, Task):
                outcome = self._begin(fiber, step, frame.inner)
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
            return self.trail.from_task(error, task)
        if observer.follows_tasks and not task.is_quiet:
            observer.task_started(task)
            if scope.activation.is_foreign:
                observer.task_is_of(task, scope.activation.definition.ref)
        if type(task) not in INSTANT_TASKS:
            frame_type, state_type = kind_of(task)
            fiber.frames.append(frame_type(self, fiber, task, scope, state_type()))
            return START
        local: Locals = {}
        raw: dict[str, Any] | None = None
        try:
            if type(task) is Set:
                raw = {} if task.raw_is_read else None
                perform(task.writes, scope, local, observer, raw)
            elif type(task) is Raise and not is_disarmed:
                raise _raised_by(task, scope)
            elif type(task) is Checkpoint and scope.activation.restart is not None and fields.flag(task.enforce, scope):
                raise Signal("restart", fields.flag(task.keep_context, scope, True))
            return self._result(task, raw, scope, local)
        except WorkflowError as error:
            return self._failed(fiber, task, scope, self.trail.from_task(error, task))
        except Signal as signal:
            return self._failed(fiber, task, scope, signal)

    def _end(self, fiber: Fiber, frame: Frame[Any, Any], raw: Any) -> Any:
        try:
            return self._result(frame.task, raw, frame.inner if frame.opens_scope else frame.scope, {}, frame)
        except WorkflowError as error:
            # A call may give a better result next time. A task that holds others would have to repeat them.
            if isinstance(frame.task, (Activity, Request, WaitFor)):
                self.trail.from_task(error, frame.task)
            else:
                self.trail.dead_end(error)
            return self._failed(fiber, frame.task, frame.scope, error, frame)

    def _result(self, task: Task, raw: Any, scope: Scope, local: Locals, frame: Frame[Any, Any] | None = None) -> Any:
        observer = self.core.observer
        if task.output is not None:
            raw = apply_output(task.output, raw, task.result_is_read, scope, local, observer)
        if observer.follows_tasks or (frame is not None and not frame.is_omitted and observer.omits_tasks):
            self._tell_end(task, scope, None)
        return raw if task.result_is_read else None

    def _failed(
        self, fiber: Fiber, task: Task, scope: Scope, unwinding: Unwinding, frame: Frame[Any, Any] | None = None
    ) -> Any:
        error = unwinding.with_traceback(None) if isinstance(unwinding, WorkflowError) else None
        observer = self.core.observer
        if observer.follows_tasks or (frame is not None and observer.omits_tasks and not frame.is_omitted):
            self._tell_end(task, scope, error)
        if error is None:
            return unwinding
        if error.origin is None:
            error.origin = Origin(task.label, task.position)
        if task.on_error is None:
            return error
        failure = Failure.of(error)
        seen = {"error_type": failure.error_type, "error_message": failure.message}
        seen["error_detail"] = failure.error().error_detail
        state = stored.HandlerState(failure, {"_": seen}, None if task.on_error.catch else self.trail.retry_state)
        fiber.frames.append(HandlerFrame(self, fiber, task, scope, state))
        return START

    def _tell_end(self, task: Task, scope: Scope, error: WorkflowError | None) -> None:
        if not task.is_quiet:
            self.core.observer.task_ended(task, error)
            if scope.activation.is_foreign:
                self.core.observer.task_is_of(task, scope.activation.definition.ref)

    # What an operator or a parent asks for

    def cancel(self, *, may_resume: bool) -> None:
        """Begin the workflow's `on_cancel` function. With none it ends at once, and has nothing to be undone."""
        main = self.main.frames[0]
        on_cancel = main.scope.activation.definition.program.on_cancel
        if on_cancel is None:
            retry_state = retry_state_of(self.main) if may_resume else None
            self.stop(CANCELLED)
            self.trail.retry_state = RetryState(retry_state)
        elif not main.state.is_winding_down:
            main.state.is_winding_down, self.pending_upgrade = True, None
            self.cancel_fibers([self.main], survivor=main)
            self.calls.cancel_announced()
            self.wake(self.main, on_cancel)

    def check_upgrade(self, upgrade: Upgrade) -> bool | str:
        # Mapping its state a second time could move it on to another.
        return self.main.frames[0].state.program == upgrade.program or upgrading.wrong_kind(self, upgrade) or False

    def upgrade(self, upgrade: Upgrade) -> None:
        upgrading.ask(self, upgrade)

    def upgrade_at_rest(self, frame: Frame[Any, Any]) -> bool:
        """A machine or rules engine that comes to rest offers itself here. True if that was the awaited moment."""
        if self.pending_upgrade is None or frame.fiber is not self.main or len(self.main.frames) != 2:
            return False
        upgrade, self.pending_upgrade = self.pending_upgrade, None
        upgrading.move(self, upgrade)
        return True

    @property
    def can_retry(self) -> bool:
        return not self.main.frames and self.trail.retry_state.fibers is not None

    @property
    def refuses_retry(self) -> bool:
        states = describing.main_states(self)
        return any(isinstance(state, stored.VisitState) and state.verdict is not None for state in states)

    @property
    def may_be_retried(self) -> bool:
        return self.trail.handlers > 0 or self.can_retry

    def retry(self) -> bool:
        retry_state, self.outcome = self.trail.retry_state.fibers, None
        assert retry_state is not None
        self.trail.clear()
        storing.revive(self, retry_state)
        return bool(self.main.frames[0].state.is_winding_down)

    @property
    def untaken_are_dead_letters(self) -> bool:
        return self.trail.retry_state.from_machine

    @property
    def spoiled_event(self) -> Event | None:
        return self.trail.retry_state.spoiled_event

    def release(self) -> bool:
        for _, fiber in self.main.family():
            for frame in fiber.frames:
                del frame.scope, frame.inner  # They lead back to it.
            fiber.frames.clear()
        return True

    @property
    def lineage(self) -> Lineage | None:
        states = describing.main_states(self)
        return next((state.lineage for state in states if isinstance(state, stored.MainState)), None)

    def describe(self, detail: Detail) -> Description:
        return describing.describe(self, detail)

    def snapshot(self) -> StoredInterpreter:
        return storing.snapshot(self)

    def restore(self, old: StoredInterpreter) -> None:
        storing.restore(self, old)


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
