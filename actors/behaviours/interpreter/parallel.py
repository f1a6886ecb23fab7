"""Parallel containers and loops. Each child is a fiber, whose bottom frame reports to the frame that started it."""

import sys
from collections.abc import Iterable
from typing import Any

from msgspec import structs

from callboard.actors.behaviours.interpreter.flow import bind_item, loop_items
from callboard.actors.behaviours.interpreter.frame import START, WAIT, Fiber, Frame, Signal, Step, Unwinding
from callboard.actors.behaviours.interpreter.retry_state import joined, retry_state_of
from callboard.actors.behaviours.interpreter.stored import BranchState, ParallelState, RetryState, StoredFrame
from callboard.actors.behaviours.messages import Failure
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Join, Loop, Tasks

_ANY = Join.ANY


class ParallelFrame(Frame[Tasks | Loop, ParallelState]):
    __slots__ = ("limit", "running", "total")
    opens_scope = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.running: dict[int, Fiber] = {}
        self.total = 0
        self.limit = sys.maxsize

    def start(self) -> Step:
        if isinstance(self.task, Loop):
            self.state.items = loop_items(self.task, self.scope)
        self.rejoin()
        return self.resume(self._results())

    def rejoin(self) -> None:
        if isinstance(self.task, Loop):
            self.total = len(self.state.items)
            if self.task.limit is not None:
                self.limit = self.task.limit.evaluate(self.scope, {})
        else:
            self.total = len(self.task.children)
            self.inner = self.scope.nested({})

    def resume(self, value: Any) -> Step:
        """Start the next child, which has its turn before the one after it is started."""
        state, task, run = self.state, self.task, self.run
        index = state.started
        if state.is_decided or not self.total:
            return value
        state.started += 1
        branch = BranchState(index)
        if isinstance(task, Loop):
            bind_item(task, state.items, index, branch.variables)
        fiber = Fiber()
        fiber.frames.append(BranchFrame(run, fiber, task, self.scope, branch).belonging_to(self))
        if self._has_room:
            run.wake_first(self.fiber, None)
        run.wake_first(fiber, START)
        return WAIT

    def branch_ended(self, index: int, outcome: Any) -> None:
        state, task = self.state, self.task
        del self.running[index]
        if isinstance(outcome, Signal):
            is_loop = isinstance(task, Loop)
            if not (is_loop and outcome.kind == "continue"):
                is_target = outcome.kind == ("break" if is_loop else "exit")
                self._decide(self._results() if is_target else outcome)
                return
            if task.raw_is_read and task.join is Join.ALL:
                state.results[index] = None
        elif isinstance(outcome, WorkflowError):
            retry_state = self.run.trail.retry_state
            if task.join is Join.ALL:
                if retry_state.fibers is not None:
                    retry_state.fibers = joined([retry_state.fibers, *map(retry_state_of, self.running.values())])
                self._decide(outcome)
                return
            state.last_failure = failure = Failure.of(outcome)
            if task.join is Join.SETTLED:
                state.errors.append([index, failure.error_type, failure.message, failure.error().error_detail])
            if retry_state.fibers is not None:
                state.failed.append(retry_state.fibers)
        elif task.join is _ANY:
            self._decide(outcome)
            return
        elif task.raw_is_read:
            state.results[index] = outcome
        if not self.running and state.started == self.total:
            last = state.last_failure
            self._decide(self._results() if last is None else self._all_failed(last, outcome))
        elif self._has_room and not self.fiber.is_ready:
            self.wake(None)

    @property
    def _has_room(self) -> bool:
        return self.state.started < self.total and len(self.running) < self.limit

    def retry_state(self) -> StoredFrame:
        # If a failure decided it, a retry takes that back. A result that only waits for its turn stands.
        is_decided = self.state.is_decided and self.fiber.is_ready
        return StoredFrame(self.task.place, self.since_us, structs.replace(self.state, is_decided=is_decided))

    def revive(self) -> None:
        if self._has_room and not self.state.is_decided:
            self.wake(None)

    def branches(self) -> Iterable[Fiber]:
        return self.running.values()

    def _results(self) -> list[Any] | None:
        results = self.state.results
        return None if self.task.join is _ANY else [results[index] for index in sorted(results)]

    def _all_failed(self, last: Failure, last_outcome: Any) -> WorkflowError:
        """A retry runs the children that failed again, each from where it failed."""
        trail, failed, self.state.failed = self.run.trail, self.state.failed, []
        retry_state = trail.retry_state if isinstance(last_outcome, WorkflowError) else RetryState(None)
        retry_state.fibers = joined(failed) if failed else None
        error = last.error()
        if self.task.join is Join.SETTLED:
            error.error_detail, self.state.errors, self.state.last_failure = sorted(self.state.errors), [], None
        return trail.follow(error, retry_state)

    def _decide(self, outcome: Any) -> None:
        self.run.cancel_fibers(self.running.values())
        self.running.clear()
        self.state.is_decided, self.state.failed = True, []
        if isinstance(outcome, Exception):
            self.run.withdraw(self.fiber)  # It goes on unwinding before anything else has a turn.
        self.run.wake_first(self.fiber, outcome)


class BranchFrame(Frame[Tasks | Loop, BranchState]):
    __slots__ = ("parent",)
    stands_for_task = False

    def belonging_to(self, parent: ParallelFrame) -> "BranchFrame":
        self.parent = parent
        parent.running[self.state.index] = self.fiber
        self.inner = self.scope.branch(self.state.variables, self.state.held)
        return self

    def start(self) -> Step:
        return self.task.do if isinstance(self.task, Loop) else self.task.children[self.state.index]

    def resume(self, value: Any) -> Step:
        self.scope.context[0].update(self.state.held)
        self.state.held.clear()  # Its retry state must not share these values with the context.
        self.fiber.frames.clear()
        self.parent.branch_ended(self.state.index, value)
        return WAIT

    def recover(self, unwinding: Unwinding) -> Step:
        if isinstance(unwinding, WorkflowError):
            self.run.trail.add(self, unwinding)
        return self.resume(unwinding)
