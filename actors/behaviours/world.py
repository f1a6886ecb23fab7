"""All that a step may ask of the outside, and how it can be watched."""

from collections.abc import Mapping
from typing import Any, Protocol

from msgspec import Struct

from callboard.actors.behaviours.messages import Failure, ProgramRef
from callboard.spec.activities import Terms
from callboard.spec.errors import WorkflowError
from callboard.spec.program import Document, Program, Task
from callboard.spec.refs import Ref


class Fault(Exception):
    """The run cannot go on here, through no error of its own. It is parked, with this as the reason."""


class Definition(Struct, frozen=True):
    ref: ProgramRef
    document: Document
    program: Program
    version: str | None


class World(Protocol):
    """Answers can change with time, so the run's actor records all but `definition` and gives them again on replay."""

    def definition(self, ref: ProgramRef) -> Definition: ...

    def resolve(self, ref: Ref, caller: ProgramRef) -> ProgramRef | Failure: ...

    def check(self, ref: ProgramRef) -> Failure | None:
        """What is wrong with a document that was built at run time."""

    def terms(self, activity_type: str, arguments: Mapping[str, Any]) -> Terms:
        """Raises Fault if the activity is not loaded."""


class Observer:
    """Sees a run at work, before its steps are stored. Must not change what it is given."""

    follows_tasks = False
    """Whether to call `task_started` and `task_ended`, which slows a run down."""

    def task_started(self, task: Task) -> None: ...

    def task_ended(self, task: Task, error: WorkflowError | None) -> None: ...

    def state_entered(self, state: str) -> None: ...

    def upgraded(self, version: str | None) -> None: ...

    def value_logged(self, name: str, value: Any) -> None: ...

    def warned(self, text: str) -> None: ...


NOBODY = Observer()
