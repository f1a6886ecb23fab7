"""What a failure leaves behind for a retry.

As an error unwinds, each frame that it passes is added to its *retry state*, and so is each parallel child that it
cancels. If the error ends the run, the retry state is the whole run as it stood, each part at the moment when it was
left. A retry resumes from it, and so repeats nothing that had finished.
"""

from collections.abc import Iterable
from typing import Any

from callboard.actors.behaviours.interpreter.frame import Fiber, Frame
from callboard.actors.behaviours.interpreter.stored import RetryState, StoredFiber
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Task

_NOTHING = RetryState(None)


class ErrorTrail:
    """The latest error, and its retry state. An error unwinds without a pause, so there is one at a time."""

    __slots__ = ("_error", "handlers", "retry_state")

    def __init__(self) -> None:
        self._error: WorkflowError | None = None
        self.retry_state = _NOTHING
        self.handlers = 0
        """How many handlers are at work whose errors will go on afterwards."""

    def clear(self) -> None:
        self._error, self.retry_state = None, _NOTHING

    def follow(self, error: WorkflowError, retry_state: RetryState) -> WorkflowError:
        self._error, self.retry_state = error, retry_state
        return error

    def from_task(self, error: WorkflowError, task: Task) -> WorkflowError:
        """A retry begins the task again."""
        return self.follow(error, RetryState([StoredFiber(None, [], begin=task.place)]))

    def dead_end(self, error: WorkflowError) -> WorkflowError:
        """A retry could only fail in the same way, and is refused."""
        return self.follow(error, RetryState(None))

    def add(self, frame: Frame[Any, Any], error: WorkflowError) -> None:
        if error is self._error:
            if self.retry_state.fibers is not None:
                self.retry_state.fibers[0].frames.insert(0, frame.retry_state())
        elif frame.begins_again(has_failed=True):
            self.from_task(error, frame.task)
        else:
            self.follow(error, RetryState([StoredFiber(None, [frame.retry_state()], goes_on=True)]))
        frame.left_by_error(self.retry_state)


def retry_state_of(root: Fiber) -> list[StoredFiber]:
    """Of work that is about to be cancelled."""
    retry_state = []
    for parent, fiber in root.family():
        stored = fiber.stored(parent, [frame.retry_state() for frame in fiber.frames])
        top = fiber.frames[-1]
        if top.begins_again(has_failed=stored.failure is not None):
            stored.frames.pop()
            stored = StoredFiber(parent, stored.frames, begin=top.task.place)
        retry_state.append(stored)
    return retry_state


def joined(branches: Iterable[list[StoredFiber]]) -> list[StoredFiber]:
    """The retry state of parallel children, under a fiber to which their parent has yet to be added."""
    retry_state = [StoredFiber(None, [])]
    for branch in branches:
        offset = len(retry_state)
        for fiber in branch:
            fiber.parent = 0 if fiber.parent is None else fiber.parent + offset
        retry_state += branch
    return retry_state
