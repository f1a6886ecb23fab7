"""Which frame runs each kind of task, and what it stores."""

from callboard.actors.behaviours.interpreter import stored
from callboard.actors.behaviours.interpreter.calling import CallFrame
from callboard.actors.behaviours.interpreter.events import PostFrame, WaitFrame
from callboard.actors.behaviours.interpreter.flow import ChoiceFrame, LoopFrame, TasksFrame
from callboard.actors.behaviours.interpreter.frame import Kind, Kinds
from callboard.actors.behaviours.interpreter.machine import MachineFrame
from callboard.actors.behaviours.interpreter.parallel import ParallelFrame
from callboard.actors.behaviours.interpreter.routines import InlineFrame
from callboard.actors.behaviours.interpreter.rules import RulesFrame
from callboard.spec import program, routes
from callboard.spec.program import Child, Join, Loop, Task, Tasks

_KINDS: Kinds = {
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
_CHILD_KINDS: dict[str, Kind] = {
    "inline": (InlineFrame, stored.InlineState),
    "sync": (CallFrame, stored.CallState),
    "async": (PostFrame, stored.PostState),
    "detached": (PostFrame, stored.PostState),
}
_IN_ORDER = Join.IN_ORDER


def kind_of(task: Task) -> Kind:
    if type(task) is Child:
        return _CHILD_KINDS[task.mode]
    if (type(task) is Tasks or type(task) is Loop) and task.join is not _IN_ORDER:
        return ParallelFrame, stored.ParallelState
    if type(task) not in _KINDS:
        _add_dialect_of(task)
    return _KINDS[type(task)]


def _add_dialect_of(task: Task) -> None:
    """A dialect's frames are imported when a run first needs them."""
    if type(task).__module__.startswith(f"{routes.__name__}."):
        from callboard.actors.behaviours.interpreter import visits

        _KINDS.update(visits.KINDS)
    else:
        from callboard.actors.behaviours.interpreter import step_kinds

        _KINDS.update(step_kinds.KINDS)
