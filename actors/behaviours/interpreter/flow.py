"""Tasks that run other tasks one at a time: containers, loops, choices and error handlers."""

import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

from callboard.actors.behaviours.interpreter import fields
from callboard.actors.behaviours.interpreter.frame import AGAIN, Frame, Signal, Step, TaskT, Unwinding
from callboard.actors.behaviours.interpreter.scope import Layer, Scope
from callboard.actors.behaviours.interpreter.stored import ChoiceState, HandlerState, RetryState, SequenceState
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Branches, Loop, Switch, Task, Tasks
from callboard.spec.values.storable import keep


def loop_items(loop: Loop, scope: Scope) -> Sequence[Any]:
    written = loop.items.evaluate(scope, {})
    if isinstance(written, range):
        return written[: sys.maxsize]  # The longest that has a length.
    try:
        iterator = iter(written)
    except TypeError:
        raise fields.misfit("loop.in", "something to iterate over", written, "LoopTypeError") from None
    except ValueError as error:  # A closed StringIO.
        raise WorkflowError.of(error) from None
    items: list[Any] = keep(chain(iterator))  # A file is its own iterator, and cannot be stored.
    return items


def bind_item(loop: Loop, items: Any, index: int, variables: Layer) -> None:
    variables[loop.item_name] = items[index]
    if type(items) is list:
        items[index] = None  # It is the iteration's own now, and snapshots shrink as the loop goes on.
    if loop.index_name is not None:
        variables[loop.index_name] = index


class _SequenceFrame(Frame[TaskT, SequenceState]):
    """Each kind writes out its own `resume`: a shared part would be one more call in every step."""

    __slots__ = ()

    def rejoin(self) -> None:
        self.inner = self.scope.nested(self.state.variables)


class TasksFrame(_SequenceFrame[Tasks]):
    __slots__ = ()
    opens_scope = True

    def start(self) -> Step:
        self.rejoin()
        return self.resume(None)

    def resume(self, value: Any) -> Step:
        state, task = self.state, self.task
        index = state.started
        if index and task.raw_is_read:
            state.results.append(value)
        if index == len(task.children):
            return state.results
        state.started = index + 1
        return task.children[index]

    def recover(self, unwinding: Unwinding) -> Step:
        if isinstance(unwinding, Signal) and unwinding.kind == "exit":
            return self.state.results
        raise unwinding


class LoopFrame(_SequenceFrame[Loop]):
    __slots__ = ()

    def start(self) -> Step:
        self.state.items = loop_items(self.task, self.scope)
        self.rejoin()
        return self.resume(None)

    def resume(self, value: Any) -> Step:
        state, task = self.state, self.task
        index = state.started
        if index and task.raw_is_read:
            state.results.append(value)
        if index == len(state.items):
            return state.results
        state.started = index + 1
        state.variables.clear()
        bind_item(task, state.items, index, state.variables)
        return task.do

    def recover(self, unwinding: Unwinding) -> Step:
        if isinstance(unwinding, Signal):
            if unwinding.kind == "break":
                return self.state.results
            if unwinding.kind == "continue":
                return AGAIN
        raise unwinding


class ChoiceFrame(Frame[Switch | Branches, ChoiceState]):
    __slots__ = ()

    def start(self) -> Step:
        task, scope = self.task, self.scope
        if isinstance(task, Branches):
            return next((do for condition, do in task.arms if condition is None or condition.evaluate(scope, {})), None)
        value = task.value.evaluate(scope, {})
        return next((do for match, do in task.cases if _matches(value, match.evaluate(scope, {}))), task.default)


def _matches(value: Any, match: Any) -> bool:
    try:
        return bool(value in match if isinstance(match, list) else value == match)
    except Exception as error:
        raise WorkflowError.of(error) from None


class HandlerFrame(Frame[Task, HandlerState]):
    """Stands in the place of a task that failed, while its `on_error.do` runs."""

    __slots__ = ()
    stands_for_task = False

    def start(self) -> Step:
        assert self.task.on_error is not None
        self.rejoin()
        return self.task.on_error.do or self.resume(None)

    def rejoin(self) -> None:
        self.inner = self.scope.handling(self.state.variables)
        self.run.trail.handlers += self.state.retry_state is not None

    def resume(self, value: Any) -> Step:
        if self.state.retry_state is not None:
            raise self.run.trail.follow(self.state.failure.error(), self.state.retry_state)
        return value

    def release(self) -> None:
        self.run.trail.handlers -= self.state.retry_state is not None

    def left_by_error(self, retry_state: RetryState) -> None:
        if (first := self.state.retry_state) is not None:  # The handler's own error has replaced that one.
            retry_state.from_machine |= first.from_machine
            retry_state.spoiled_event = retry_state.spoiled_event or first.spoiled_event
