"""A task in progress, and the stack of such tasks that is one thread of a run."""

from collections.abc import Iterable
from copy import copy
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.interpreter.stored import FrameState, RetryState, StoredFiber, StoredFrame
from callboard.actors.behaviours.mailbox import Letter
from callboard.actors.behaviours.messages import Failure
from callboard.actors.behaviours.timers import Timer
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Task

if TYPE_CHECKING:
    from callboard.actors.behaviours.interpreter.interpreter import Interpreter

TaskT = TypeVar("TaskT", bound=Task)
StateT = TypeVar("StateT", bound=FrameState)


class Cue(Enum):
    START = auto()
    """To a frame: begin."""
    WAIT = auto()
    """From a frame: something else will wake the fiber."""
    AGAIN = auto()
    """From a frame: resume me. A loop that goes through here is counted, so it cannot hold up other runs."""


START, WAIT, AGAIN = Cue.START, Cue.WAIT, Cue.AGAIN

Step = Any
"""What a frame does next: a Task to run in its `inner` scope, WAIT, AGAIN, or else its raw result."""


class Signal(Exception):
    """`exit`, `break`, `continue`, `terminate` or `restart`, on the way to its target. No handler sees one."""

    def __init__(self, kind: str, argument: Any = None) -> None:
        self.kind = kind
        self.argument = argument


Unwinding = WorkflowError | Signal


class Fiber:
    __slots__ = ("frames", "is_ready", "letter", "pending")

    def __init__(self) -> None:
        self.frames: list[Frame[Any, Any]] = []
        self.is_ready = False
        self.pending: Any = None
        """What its top frame gets at its next turn: a value, an error, a signal or START. Or a task to begin."""
        self.letter: Letter | None = None
        """The event that woke it, until it has had that turn."""

    def family(self) -> list[tuple[int | None, "Fiber"]]:
        """This fiber and all below it, parents first, each with its parent's position in that order."""
        family: list[tuple[int | None, Fiber]] = [(None, self)] if self.frames else []
        for position, (_, fiber) in enumerate(family):  # It grows.
            for branch in fiber.frames[-1].branches():
                family.append((position, branch))
        return family

    def stored(self, parent: int | None, frames: list[StoredFrame]) -> StoredFiber:
        stored = StoredFiber(parent, frames, self.is_ready, letter=self.letter)
        if isinstance(self.pending, WorkflowError):
            stored.failure = Failure.of(self.pending)
        elif isinstance(self.pending, Task):
            stored.begin = self.pending.place
        else:
            stored.value = self.pending
        return stored


class Frame(Generic[TaskT, StateT]):
    __slots__ = ("fiber", "inner", "is_omitted", "run", "scope", "since_us", "state", "task")

    stands_for_task: ClassVar[bool] = True
    """Whether the task's `output` and `on_error` apply when this frame ends."""
    opens_scope: ClassVar[bool] = False
    """Whether that `output` is evaluated in `inner`."""

    def __init__(self, run: "Interpreter", fiber: Fiber, task: TaskT, scope: Scope, state: StateT) -> None:
        self.run = run
        self.fiber = fiber
        self.task = task
        self.scope = scope
        self.inner = scope
        self.state = state
        self.since_us = run.core.now_us
        self.is_omitted = run.core.observer.omits_tasks
        """Whether the observer has been told nothing of its start."""

    def start(self) -> Step:
        raise NotImplementedError

    def rejoin(self) -> None:
        """After a restore: build `inner`, and take up timers, listeners and calls again."""

    def resume(self, value: Any) -> Step:
        """The task that it ran, or what it waited for, gave this."""
        return value

    def recover(self, unwinding: Unwinding) -> Step:
        raise unwinding

    def release(self) -> None:
        """It is over, in whatever way: give up all that it still waits for."""

    def retry_state(self) -> StoredFrame:
        """For a retry. Taken before `release`."""
        return StoredFrame(self.task.place, self.since_us, copy(self.state))

    def begins_again(self, *, has_failed: bool) -> bool:
        """Whether a retry starts the task afresh, if this is a top frame: the one that failed, or a cancelled one."""
        return has_failed

    def left_by_error(self, retry_state: RetryState) -> None:
        """It has just been added to these."""

    def revive(self) -> None:
        """On a retry, after `rejoin`: ask again for what it was waiting for."""

    def task_at(self, place: str) -> Task:
        """On a restore: the task that it was running."""
        return self.inner.activation.definition.document.tasks[place]

    def branches(self) -> Iterable[Fiber]:
        """The fibers that it has started, which are cancelled with it."""
        return ()

    def waits_for(self) -> str | None:
        """In words for an operator. Asked of a fiber's top frame."""
        return None

    def asks(self) -> dict[str, Any] | None:
        """What a person needs in order to end that wait: `kind`, `step_id`, `topic`, `event_type`, and more by kind."""
        return None

    def timers(self) -> Iterable[Timer | None]:
        """Those that would end that wait."""
        return ()

    def wake(self, outcome: Any) -> None:
        self.run.wake(self.fiber, outcome)


Kind = tuple[type[Frame[Any, Any]], type[Any]]
"""A frame, and what it stores."""
Kinds = dict[type[Task], Kind]
