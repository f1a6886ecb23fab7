"""The program tree: what every document language compiles to, and the only thing the interpreter runs.

A task is named by its `place`, its path in the source document (`main/tasks/2/loop/do`). Snapshots store places,
never tasks, so they outlive changes to the compiler.
"""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Literal, Protocol

from msgspec import Struct

from callboard.spec.errors import Position
from callboard.spec.program.tools import Tool

if TYPE_CHECKING:
    from callboard.spec.program.triggers import Trigger

Locals = dict[str, Any]
"""The task-locals under their written names (`_total`), and the raw result under `_`. They hide all else."""


COMPUTED_NAMES = frozenset({"__context__", "__sys_info__", "__user_info__"})


def is_reserved(name: str) -> bool:
    return name in ("_", "event") or (name.startswith("__") and name.endswith("__"))


class Variables(Protocol):
    """What an expression can see, besides the task's locals."""

    layers: tuple[dict[str, Any], ...]
    """Searched in order. They hold `event` and a handler's `_` too."""

    def computed(self, name: str, local: Locals) -> Any:
        """The value of one of COMPUTED_NAMES."""

    def own(self, name: str) -> None:
        """Called before a variable may be changed in place: parallel children share their scopes until then."""


class Value(Struct, frozen=True):
    """A compiled value or condition.

    `evaluate` raises only WorkflowError. Its result may share structure with variables, so whoever stores it must
    `keep` it; it never shares anything mutable with the document.
    """

    evaluate: Callable[[Variables, Locals], Any]
    names: frozenset[str] | None = frozenset()
    """The names that it may read; None if they are known only at run time."""
    mutated: frozenset[str] | None = frozenset()
    """Those of them that it may change in place; None for any."""
    is_constant: bool = False
    comparisons: "tuple[Comparison, ...]" = ()
    """Of a `match_expression`: those with which it begins, by which it can be indexed."""


class Comparison(Struct, frozen=True):
    """`field == value`, or `field in value`. The field reads only `event`, and the value anything but that."""

    source: str
    """Of the field."""
    field: Value
    value: Value
    is_one_of: bool


class Destination(Enum):
    CONTEXT = auto()
    SCOPE = auto()
    LOCAL = auto()
    SUBSCRIPT = auto()


class Write(Struct, frozen=True, kw_only=True):
    """One entry of `set`, `output.set` or `context`."""

    name: str
    """Without marks, but for a task-local's leading underscore."""
    destination: Destination
    value: Value
    logged: bool = False
    path: tuple[Any, ...] = ()
    """The subscripts below `name`."""
    addition: Value | None = None
    """`[y]` in `x: '{{ x + [y] }}'`, when extending `x` in place could not be told from copying it."""
    handles: frozenset[str] | None = frozenset()
    """Variables that the task may later change in place through this task-local; None for any."""


class StoreAs(Struct, frozen=True, kw_only=True):
    name: str
    destination: Destination
    logged: bool = False
    passes: Callable[[Any, Variables, Locals], Any] | None = None
    """The modifiers after the first, applied to the task's result."""


class Output(Struct, frozen=True, kw_only=True):
    writes: tuple[Write, ...] = ()
    data: Value | None = None
    store: StoreAs | None = None


class Arguments(Struct, frozen=True):
    """The `input` of an activity, a child or a rules engine: gives a mapping, or fails with TypeError."""

    value: Value
    logged: tuple[str, ...] = ()
    takes_any: bool = False
    """Whether it may give something other than a mapping."""


class Handler(Struct, frozen=True, kw_only=True):
    catch: bool = False
    do: "Task | None" = None


class Task(Struct, kw_only=True, eq=False):
    place: str
    position: Position
    kind: str
    """In the words of its own language."""
    name: str | None = None
    skip_if: Value | None = None
    output: Output | None = None
    on_error: Handler | None = None
    result_is_read: bool = True
    """Whether its parent uses its result."""
    raw_is_read: bool = True
    """Whether anything uses `_`. If not, a loop or container collects no results."""
    is_quiet: bool = False
    """A part of a task that the author wrote, which a history does not show apart from it."""

    @property
    def label(self) -> str:
        return self.name or self.kind

    @property
    def depends_on_events(self) -> bool:
        """Whether it may take an event, or deal with another run, which might. The tasks that it holds do not count."""
        return False


PolicyOverrides = dict[str, Value]
"""Fields of a RetryPolicy, to lay over the defaults."""


class Set(Task, kw_only=True):
    writes: tuple[Write, ...]


class Raise(Task, kw_only=True):
    condition: Value | None = None
    signal: Literal["error", "terminate", "exit", "break", "continue"] = "error"
    message: Value | None = None
    error_type: Value | None = None


class Activity(Task, kw_only=True):
    activity_type: str
    """As it is written, if there is a `computed_type`."""
    computed_type: Value | None = None
    arguments: Arguments
    policy: PolicyOverrides
    """The document's default policy, with the task's own laid over it."""
    async_topic: Value | None = None
    """Present exactly when the task may be in `async_mode`."""
    async_if: Value | None = None
    """Whether it then is; true if left out."""
    cache: dict[str, Value] = {}
    """The options about the result cache that were written."""
    unsafe_to_repeat: bool | None = None
    """Overrides what the activity's type says."""
    is_deferred: bool = False
    """Its input is a `routes.config.Deferred`, for the node that makes the call to evaluate."""
    folds_result: bool = False
    """Large lists in its result stay encoded, as `folding` describes."""
    limits: tuple[tuple[Literal["concurrency", "rate"], Value, Value | None], ...] = ()
    """Each with its value and its key."""


class ByRef(Struct, frozen=True):
    ref: Value


class ByText(Struct, frozen=True):
    texts: Value
    """Gives a document's text, or a list of them with the entry point first."""


class Embedded(Struct, frozen=True):
    place: str
    """A key of `Document.programs`."""


Source = ByRef | ByText | Embedded


class CallFunction(Task, kw_only=True):
    function: str
    arguments: Arguments


class Child(Task, kw_only=True):
    source: Source
    mode: Literal["inline", "sync", "async", "detached"] = "inline"
    arguments: Arguments
    policy: PolicyOverrides
    info: dict[str, Value]
    """Entries of the child's `__sys_info__`: `debug_mode`, `debug_info`, `enable_otel_trace`."""
    entity_arguments: Value | None = None
    is_always_nested: bool = False
    """Even if it is detached. A model chooses an agent's children, and only their depth ends a chain of those."""

    @property
    def depends_on_events(self) -> bool:
        return True


class Message(Struct, frozen=True, kw_only=True):
    """The parts of an event that its sender writes."""

    topic: Value | None = None
    event_type: Value | None = None
    data: Value | None = None
    metadata: Value | None = None


class Entity(Struct, frozen=True, kw_only=True):
    source: Source
    detached: bool = False
    arguments: Arguments


class Emit(Task, kw_only=True):
    message: Message
    target: Value | None = None
    suppress_error: Value | None = None
    entity: Entity | None = None
    reply_to: Value | None = None

    @property
    def depends_on_events(self) -> bool:
        return True


class Request(Task, kw_only=True):
    message: Message
    target: Value
    reply_topic: Value | None = None
    timeout_sec: Value | None = None

    @property
    def depends_on_events(self) -> bool:
        return True


class EventFilter(Struct, frozen=True, kw_only=True):
    topic: Value | None = None
    event_type: Value | None = None
    condition: Value | None = None


class WaitFor(Task, kw_only=True):
    event: EventFilter | None = None
    timeout_sec: Value | None = None

    @property
    def depends_on_events(self) -> bool:
        return self.event is not None


class Checkpoint(Task, kw_only=True):
    keep_context: Value | None = None
    """True if left out."""
    enforce: Value | None = None


class Join(Enum):
    IN_ORDER = auto()
    ALL = auto()
    ANY = auto()
    SETTLED = auto()
    """Waits for all. If any failed, it fails with their `[index, type, message, detail]` as its error's detail."""


class Tasks(Task, kw_only=True):
    children: tuple[Task, ...]
    join: Join = Join.IN_ORDER


class Loop(Task, kw_only=True):
    items: Value
    item_name: str = "item"
    index_name: str | None = None
    join: Join = Join.IN_ORDER
    limit: Value | None = None
    """How many parallel iterations may be in progress."""
    do: Task


class Switch(Task, kw_only=True):
    value: Value
    cases: tuple[tuple[Value, Task], ...]
    default: Task | None = None


class Branches(Task, kw_only=True):
    arms: tuple[tuple[Value | None, Task], ...]
    """Condition and task; `else` has no condition."""


class Transition(Struct, frozen=True, kw_only=True):
    index: int
    """Its position in `StateMachine.transitions`."""
    from_states: tuple[str, ...] = ()
    """Empty for any state."""
    to_state: str | None = None
    event_type: str | Value | None = None
    """Text if it is constant; None if the transition is automatic."""
    condition: Value | None = None
    action: Task | None = None


class StateTimer(Struct, frozen=True, kw_only=True):
    name: str | None
    timeout_sec: Value
    max_attempts: int = 0


class CheckpointPolicy(Struct, frozen=True, kw_only=True):
    timeout_sec: Value | None = None
    event_count: int | None = None
    keep_context: bool = True
    auto_resume: bool = True
    enforce: bool = False


class State(Struct, frozen=True, kw_only=True):
    name: str
    is_terminal: bool = False
    on_enter: Task | None = None
    on_exit: Task | None = None
    timers: tuple[StateTimer, ...] = ()
    """The unnamed one first."""
    checkpoint: CheckpointPolicy | None = None
    # The transitions that can leave this state, each group in the order in which they are tried.
    automatic: tuple[Transition, ...] = ()
    by_event_type: dict[str, tuple[Transition, ...]] = {}
    """Each entry includes those whose type is computed."""
    computed: tuple[Transition, ...] = ()


class StateMachine(Task, kw_only=True):
    initial_state: str
    states: dict[str, State]
    transitions: tuple[Transition, ...]
    topic: Value | None = None
    timeout_sec: Value | None = None

    @property
    def depends_on_events(self) -> bool:
        return True


class Rule(Struct, frozen=True, kw_only=True):
    id: str
    facts: dict[str, str]
    """Each fact that it lists, and that fact's name in expressions."""
    condition: Value
    assertions: tuple[tuple[str, Task | Value], ...] = ()
    actions: tuple[Task, ...] = ()


class Rules(Task, kw_only=True):
    settings: Arguments
    """Gives the `input` fields that were written, but for `fact_resolvers`."""
    resolvers: dict[str, Task]
    rules: tuple[Rule, ...]
    readers: dict[str, tuple[int, ...]]
    """For each fact, the positions of the rules that list it."""
    writers: dict[str, tuple[int, ...]]
    """For each fact, the positions of the rules that assert it."""

    @property
    def depends_on_events(self) -> bool:
        return True


class Intake(Struct, frozen=True):
    """How a routine's input becomes its context, if its keys are not simply variables. Both raise WorkflowError."""

    context: Callable[[Any], dict[str, Any]]
    """Given the input as JSON."""
    configuration: Callable[[Mapping[str, str]], dict[str, Any]] | None = None
    """Given the environment, it gives the variable `config`."""
    is_typed: bool = False
    """Whether `context` decides what may be the input, and gets its numbers exactly. If not, any mapping may."""


class Routine(Struct, frozen=True, kw_only=True):
    """The body of a workflow or of a function."""

    context: tuple[Write, ...] = ()
    defaults: dict[str, Any] = {}
    intake: Intake | None = None
    main: Task
    output: Value | None = None
    output_after_terminate: Value | None = None
    """The same, but a string that reads an unset variable gives null."""
    position: Position
    context_position: Position | None = None
    output_position: Position | None = None
    """Of those keys, in a language that has them."""


class StartLimit(Struct, frozen=True, kw_only=True):
    key: Value | None
    running: int | None
    per_sec: float | None
    max_queued: int | None = None
    defaults: dict[str, Any] = {}
    """Of a workflow's own limit: those of the input that its key reads."""


class Program(Struct, kw_only=True, eq=False):
    """One workflow."""

    place: str
    """Its key in `Document.programs`."""
    name: str
    metadata: dict[str, Any]
    body: Routine
    functions: dict[str, Routine]
    neighbours: dict[str, str]
    """Workflows written beside it or beside a program around it, which hide published ones: name to place."""
    triggers: "tuple[Trigger, ...]" = ()
    tool: Tool | None = None
    on_cancel: CallFunction | None = None
    dead_letters_errors: bool = False
    """Whether an error in handling an event makes that event a dead letter, and leaves its machine as it was."""
    schedule: dict[str, str] | None = None
    """`every`, `at` and `timezone` of a schedule that is live from publication on."""
    labels: Value | None = None
    """Gives a mapping, and reads `input`."""
    limit: StartLimit | None = None


INSTANT_TASKS = frozenset({Set, Raise, Checkpoint})
"""They cannot wait."""
