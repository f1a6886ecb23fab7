"""All that a step may ask of the outside, and how it can be watched."""

from collections import deque
from collections.abc import Mapping
from typing import Any, Literal, Protocol

from msgspec import Struct

from callboard.actors.behaviours.messages import Fact, Failure, ProgramRef
from callboard.spec.errors import WorkflowError
from callboard.spec.program.activities import Terms
from callboard.spec.program.code import Workflow
from callboard.spec.program.document import Document
from callboard.spec.program.refs import Ref
from callboard.spec.program.tree import Program, Task
from callboard.spec.values.codec import Payload

FaultKind = Literal["missing_code", "changed_code", "other"]
"""The first two may be mended by another node's code, or by a worker's, so such a run is tried again unasked."""


class Fault(Exception):
    """The run cannot go on here, through no error of its own. It is parked, with this as the reason."""

    def __init__(self, reason: str, kind: FaultKind = "other") -> None:
        super().__init__(reason)
        self.kind = kind


def not_loaded(what: str) -> Fault:
    return Fault(f"{what} is not loaded on this node", "missing_code")


class Command(Fact, frozen=True, omit_defaults=True, tag="command"):
    """Something that a Python workflow asked for."""

    kind: str
    target: str
    digest: int = 0
    seconds: float | None = None
    output: Payload | None = None
    """Of a return or a raise. It has been given out, so it holds even if a replay would compute another."""
    sorts_sets: bool = False
    """If not, it is of format 1, and a set in its data was in the order of the process that issued it."""


class Sealed(Fact, frozen=True, tag="sealed"):
    """What `encrypt()` gave. Encryption is random, so a replay could not come to it again."""

    data: str
    key_name: str


class Configuration(Fact, frozen=True, tag="configuration"):
    """What a routine took from the environment of the node that started it."""

    values: Payload


class Handled(Fact, frozen=True, tag="handled"):
    """What an entity's code had the run do, in one `advance`. A replay does that again, and runs no code."""

    actions: bytes


Lookup = Terms | ProgramRef | Failure | Command | Sealed | Configuration | Handled | None
"""What a step depended on besides its message."""


class Definition(Struct, frozen=True):
    ref: ProgramRef
    name: str
    is_code: bool
    """If so, `program` only starts it as a child, for a document that calls it inline."""
    document: Document
    program: Program
    version: str | None


class World(Protocol):
    """Answers can change with time, so all but definitions and functions are recorded, and given again on replay."""

    recorded: deque[Lookup] | None
    """On a replay, what is left of the step's record."""

    def note(self, done: Command | Handled) -> None: ...

    def definition(self, ref: ProgramRef) -> Definition: ...

    def function(self, ref: ProgramRef) -> Workflow[Any]:
        """Raises Fault if its code is not loaded."""

    def resolve(self, ref: Ref, caller: ProgramRef) -> ProgramRef | Failure: ...

    def configuration(self, ref: ProgramRef) -> Configuration | Failure: ...

    def check(self, ref: ProgramRef) -> Failure | None:
        """What is wrong with a document that was built at run time."""

    def seal(self, text: str, family: str, expires_at_us: int | None) -> Sealed | Failure:
        """An envelope that opens for that family of runs."""

    def check_activity(self, activity_type: str) -> Failure | None:
        """For a type that is known only at run time."""

    def terms(self, activity_type: str, arguments: Mapping[str, Any], policy: Mapping[str, Any] | None = None) -> Terms:
        """With those fields of its policy changed. Raises Fault if the activity is not loaded."""


class Observer:
    """Sees a run at work, before its steps are stored. Must not change what it is given."""

    __slots__ = ()

    follows_tasks = False
    """Whether to call `task_started` and `task_ended`, which slows a run down."""
    omits_tasks = False
    """It has stopped following them, and still wants to hear of the end of those that began before."""

    def task_started(self, task: Task) -> None: ...

    def task_ended(self, task: Task, error: WorkflowError | None) -> None: ...

    def task_is_of(self, task: Task, program: ProgramRef) -> None:
        """The task that it has just been told of is an inline child's, in another document than the run's own."""

    def child_started(self, run_id: str) -> None: ...

    def child_failed(self, run_id: str) -> None: ...

    def rule_fired(self, engine: Task, rule_id: str) -> None: ...

    def state_entered(self, state: str) -> None: ...

    def upgraded(self, version: str | None) -> None: ...

    def value_logged(self, name: str, value: Any) -> None: ...

    def context_made(self, context: dict[str, Any]) -> None:
        """Of a steps or routes run. It is the very mapping that the run goes on to change."""

    def warned(self, text: str) -> None: ...

    def happened(self, name: str, details: dict[str, Any]) -> None:
        """Something that a webhook or a trace may want to know of, such as `pbot_approval_requested`."""


NOBODY = Observer()


def follows_new_rule(world: World, rule: str) -> bool:
    """For a rule that format 1 lacked, and that changes a step's effects. A step notes it, and its replay looks."""
    mark = Command(rule, "")
    if world.recorded is None:
        world.note(mark)
    elif world.recorded and world.recorded[0] == mark:
        world.recorded.popleft()
    else:
        return False
    return True
