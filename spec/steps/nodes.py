"""The nodes of the program tree that only the steps language has."""

from typing import Any

from callboard.spec.program.tree import Child, Loop, Task, Tasks, Value
from callboard.spec.steps.properties import Properties

# Variables of the engine's own. No path can spell them, and no output can take their names.
LOOP_ID, ITEM_INDEX, ITEMS, LIMIT = "__#loop", "__#index", "__#items", "__#limit"
RESULT_KEY, STATUS = "__#result_key", "__#status"
GATE_WAS_FALSE = "condition_not_met"


class Workflow(Tasks, kw_only=True):
    gate: Value | None
    fields_read: list[str]
    """The names by which any of its steps reads a field of a record."""
    fields_measured: list[str]


class Step(Task, kw_only=True):
    """Its `kind` is the step's `type`."""

    index: int
    """Its position in its own list of steps."""
    top_index: int
    """That of the top-level step which it is, or is in."""
    is_in_loop: bool
    properties: Properties


class Act(Step, kw_only=True):
    """A matcher, a table operation, a registered action or an activity."""

    is_tool: bool = False
    """An agent calls it, and gets its result. It writes nothing."""

    @property
    def writes_at_the_top(self) -> bool:
        """Only then may its result hold a folded list."""
        return not (self.is_in_loop or self.is_tool)


class ForEach(Step, kw_only=True):
    in_order: Loop
    at_once: Loop


class Agent(Step, kw_only=True):
    @property
    def depends_on_events(self) -> bool:
        return True


class Question(Step, kw_only=True):
    """An approval, a form, or an agent's question."""

    topic: str

    @property
    def depends_on_events(self) -> bool:
        return True


class ToolChild(Child, kw_only=True):
    """A workflow that an agent calls and waits for."""


class Registered(Task, kw_only=True):
    """All there is to the file of an action or a table. For an action, `kind` is the file's."""

    written: dict[str, Any]
    presets: Properties
