"""What a failure leaves behind for a retry.

As an error unwinds, each frame that it passes is added to its *remains*, and so is each parallel child that it
cancels. If the error ends the run, the remains are the whole run as it stood, each part at the moment when it was
left. A retry brings them back to life, and so repeats nothing that had finished.
"""

from collections.abc import Iterable
from typing import Any

from callboard.actors.behaviours.interpreter.frame import Fiber, Frame
from callboard.actors.behaviours.interpreter.stored import Remains, StoredFiber
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Task

_NOTHING = Remains(None)


class Trail:
    """The latest error, and its remains. An error unwinds without a pause, so there is one at a time."""

    __slots__ = ("_error", "handlers", "remains")

    def __init__(self) -> None:
        self._error: WorkflowError | None = None
        self.remains = _NOTHING
        self.handlers = 0
        """How many handlers are at work whose errors will go on afterwards."""

    def clear(self) -> None:
        self._error, self.remains = None, _NOTHING

    def follow(self, error: WorkflowError, remains: Remains) -> WorkflowError:
        self._error, self.remains = error, remains
        return error

    def from_task(self, error: WorkflowError, task: Task) -> WorkflowError:
        """A retry begins the task again."""
        return self.follow(error, Remains([StoredFiber(None, [], begin=task.place)]))

    def dead_end(self, error: WorkflowError) -> WorkflowError:
        """A retry could only fail in the same way, and is refused."""
        return self.follow(error, Remains(None))

    def add(self, frame: Frame[Any, Any], error: WorkflowError) -> None:
        if error is self._error:
            if self.remains.fibers is not None:
                self.remains.fibers[0].frames.insert(0, frame.remains())
        elif frame.begins_again(has_failed=True):
            self.from_task(error, frame.task)
        else:
            self.follow(error, Remains([StoredFiber(None, [frame.remains()], goes_on=True)]))
        frame.left_by_error(self.remains)


def remains_of(root: Fiber) -> list[StoredFiber]:
    """Of work that is about to be cancelled."""
    remains = []
    for parent, fiber in root.family():
        stored = fiber.stored(parent, [frame.remains() for frame in fiber.frames])
        top = fiber.frames[-1]
        if top.begins_again(has_failed=stored.failure is not None):
            stored.frames.pop()
            stored = StoredFiber(parent, stored.frames, begin=top.task.place)
        remains.append(stored)
    return remains


def joined(branches: Iterable[list[StoredFiber]]) -> list[StoredFiber]:
    """The remains of parallel children, under a fiber to which their parent has yet to be added."""
    remains = [StoredFiber(None, [])]
    for branch in branches:
        offset = len(remains)
        for fiber in branch:
            fiber.parent = 0 if fiber.parent is None else fiber.parent + offset
        remains += branch
    return remains
