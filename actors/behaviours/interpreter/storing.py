"""Fibers to plain data and back: for a snapshot, and for a retry."""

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
    RetryState,
    StoredFiber,
    StoredFrame,
    StoredInterpreter,
)

if TYPE_CHECKING:
    from callboard.actors.behaviours.interpreter.interpreter import Interpreter


def snapshot(run: "Interpreter") -> StoredInterpreter:
    positions: dict[Fiber, int] = {}
    fibers: list[StoredFiber] = []
    for parent, fiber in run.main.family():
        positions[fiber] = len(fibers)
        frames = [StoredFrame(frame.task.place, frame.since_us, frame.state) for frame in fiber.frames]
        fibers.append(fiber.stored(parent, frames))
    ready = [positions[fiber] for fiber in run.ready if fiber.is_ready]
    retry_state = run.trail.retry_state.fibers if run.can_retry else None
    return StoredInterpreter(fibers, ready, retry_state, run.pending_upgrade, run.upgrade_refusal)


def restore(run: "Interpreter", old: StoredInterpreter) -> None:
    run.pending_upgrade, run.upgrade_refusal = old.upgrade, old.upgrade_refusal
    if old.retry_state is not None:
        run.trail.retry_state = RetryState(old.retry_state)
    fibers = _rebuild(run, old.fibers)
    run.ready.extend(fibers[position] for position in old.ready)


def revive(run: "Interpreter", retry_state: list[StoredFiber]) -> None:
    fibers, mailbox = _rebuild(run, retry_state), run.core.mailbox
    run.ready.extend(fiber for fiber in fibers if fiber.is_ready)
    for fiber in fibers:
        if fiber.letter is not None and mailbox.holds(fiber.letter):
            mailbox.take(fiber.letter)  # It was given back when the fiber was cancelled.
        for frame in fiber.frames:
            frame.revive()


def _rebuild(run: "Interpreter", old: list[StoredFiber]) -> list[Fiber]:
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
            fiber.pending = below.task_at(was.begin)
    return fibers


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
    task = below.task_at(old.place)
    frame_type = HandlerFrame if isinstance(state, HandlerState) else kind_of(task)[0]
    frame: Frame[Any, Any] = frame_type(run, fiber, task, below.inner, state)  # type: ignore[arg-type]
    frame.rejoin()
    return frame
