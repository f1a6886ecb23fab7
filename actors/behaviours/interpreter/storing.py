"""Fibers to plain data and back: for a snapshot, and for the remains of a failure.

As an error unwinds, each frame that it passes is added to its *remains*, and so is each parallel child that it
cancels. If the error ends the run, the remains are the whole run as it stood, each part at the moment when it was
left. A retry brings them back to life, and so repeats nothing that had finished.
"""

from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from callboard.actors.behaviours.interpreter.flow import HandlerFrame
from callboard.actors.behaviours.interpreter.frame import Fiber, Frame
from callboard.actors.behaviours.interpreter.kinds import kind_of
from callboard.actors.behaviours.interpreter.parallel import BranchFrame, ParallelFrame
from callboard.actors.behaviours.interpreter.routines import MainFrame
from callboard.actors.behaviours.interpreter.stored import (
    BranchState,
    HandlerState,
    MainState,
    StoredFiber,
    StoredFrame,
)
from callboard.actors.behaviours.messages import Failure
from callboard.spec.errors import WorkflowError
from callboard.spec.program import Task

if TYPE_CHECKING:
    from callboard.actors.behaviours.interpreter.interpreter import Interpreter


def fibers_under(root: Fiber) -> Iterator[tuple[int | None, Fiber]]:
    """Each with its parent's position in this order, which has parents first."""
    pending: deque[tuple[int | None, Fiber]] = deque([(None, root)] if root.frames else [])
    position = 0
    while pending:
        parent, fiber = pending.popleft()
        yield parent, fiber
        pending.extend((position, branch) for branch in fiber.frames[-1].branches())
        position += 1


def store_fiber(parent: int | None, fiber: Fiber) -> StoredFiber:
    stored = StoredFiber(parent, [StoredFrame(frame.task.place, frame.since_us, frame.state) for frame in fiber.frames])
    stored.letter = fiber.letter
    if isinstance(fiber.pending, WorkflowError):
        stored.failure = Failure.of(fiber.pending)
    elif isinstance(fiber.pending, Task):
        stored.begin = fiber.pending.place
    else:
        stored.value = fiber.pending
    return stored


def remains_of_branch(branch: Fiber) -> list[StoredFiber]:
    """Of a parallel child that is about to be cancelled."""
    remains = []
    for parent, fiber in fibers_under(branch):
        stored = store_fiber(parent, fiber)
        stored.frames = [frame.remains() for frame in fiber.frames]
        stored.goes_on = fiber.is_ready
        top = fiber.frames[-1]
        if top.begins_again(has_failed=stored.failure is not None):
            stored.frames.pop()
            stored.begin, stored.value, stored.letter = top.task.place, None, None
        stored.failure = None
        remains.append(stored)
    return remains


def rebuild(run: "Interpreter", old: list[StoredFiber], *, is_retry: bool) -> list[Fiber]:
    fibers = [run.main, *(Fiber() for _ in old[1:])][: len(old)]
    for fiber, was in zip(fibers, old, strict=True):
        fiber.is_ready = was.goes_on or was.begin is not None
        fiber.pending = was.value if was.failure is None else was.failure.error()
        fiber.letter = was.letter
        below = None if was.parent is None else fibers[was.parent].frames[-1]
        for stored_frame in was.frames:
            below = _rebuild_frame(run, fiber, below, stored_frame)
            below.since_us = stored_frame.since_us
            fiber.frames.append(below)
        if was.begin is not None:
            assert below is not None
            fiber.pending = _task_at(below, was.begin)
        if fiber.is_ready and is_retry:
            run.ready.append(fiber)
    return fibers


def _task_at(below: Frame[Any, Any], place: str) -> Task:
    return below.inner.activation.definition.document.tasks[place]


def _rebuild_frame(
    run: "Interpreter", fiber: Fiber, below: Frame[Any, Any] | None, old: StoredFrame
) -> Frame[Any, Any]:
    state = old.state
    if isinstance(state, MainState):
        return MainFrame(run, fiber, state)
    assert below is not None
    if isinstance(state, BranchState):
        assert isinstance(below, ParallelFrame)
        return BranchFrame(run, fiber, below.task, below.scope, state).belonging_to(below)
    task = _task_at(below, old.place)
    frame_type = HandlerFrame if isinstance(state, HandlerState) else kind_of(task)[0]
    frame: Frame[Any, Any] = frame_type(run, fiber, task, below.inner, state)  # type: ignore[arg-type]
    frame.rejoin()
    return frame
