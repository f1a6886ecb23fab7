"""Which frame runs each kind of task, and what it stores."""

from callboard.actors.behaviours.interpreter import stored
from callboard.actors.behaviours.interpreter.calling import CallFrame
from callboard.actors.behaviours.interpreter.events import PostFrame, WaitFrame
from callboard.actors.behaviours.interpreter.flow import ChoiceFrame, LoopFrame, TasksFrame
from callboard.actors.behaviours.interpreter.frame import Kind, Kinds
from callboard.actors.behaviours.interpreter.machines.machine import MachineFrame
from callboard.actors.behaviours.interpreter.parallel import ParallelFrame
from callboard.actors.behaviours.interpreter.routines import InlineFrame
from callboard.actors.behaviours.interpreter.rules import RulesFrame
from callboard.spec import routes
from callboard.spec.program import tree
from callboard.spec.program.tree import Child, Join, Loop, Task, Tasks

_KINDS: Kinds = {
    tree.Activity: (CallFrame, stored.CallState),
    tree.Branches: (ChoiceFrame, stored.ChoiceState),
    tree.CallFunction: (InlineFrame, stored.InlineState),
    tree.Emit: (PostFrame, stored.PostState),
    tree.Request: (PostFrame, stored.PostState),
    tree.Rules: (RulesFrame, stored.RulesState),
    tree.StateMachine: (MachineFrame, stored.MachineState),
    tree.Switch: (ChoiceFrame, stored.ChoiceState),
    tree.WaitFor: (WaitFrame, stored.WaitState),
}
_CHILD_KINDS: dict[str, Kind] = {
    "inline": (InlineFrame, stored.InlineState),
    "sync": (CallFrame, stored.CallState),
    "async": (PostFrame, stored.PostState),
    "detached": (PostFrame, stored.PostState),
}
_TASKS_IN_ORDER: Kind = TasksFrame, stored.SequenceState
_LOOP_IN_ORDER: Kind = LoopFrame, stored.SequenceState
_PARALLEL: Kind = ParallelFrame, stored.ParallelState
_IN_ORDER = Join.IN_ORDER


def kind_of(task: Task) -> Kind:
    if (kind := _KINDS.get(type(task))) is not None:
        return kind
    if type(task) is Tasks:
        return _TASKS_IN_ORDER if task.join is _IN_ORDER else _PARALLEL
    if type(task) is Loop:
        return _LOOP_IN_ORDER if task.join is _IN_ORDER else _PARALLEL
    if type(task) is Child:
        return _CHILD_KINDS[task.mode]
    _add_dialect_of(task)
    return _KINDS[type(task)]


def _add_dialect_of(task: Task) -> None:
    """A dialect's frames are imported when a run first needs them."""
    if type(task).__module__.startswith(f"{routes.__name__}."):
        from callboard.actors.behaviours.interpreter.routes import visits

        _KINDS.update(visits.KINDS)
    else:
        from callboard.actors.behaviours.interpreter.steps import step_kinds

        _KINDS.update(step_kinds.KINDS)
