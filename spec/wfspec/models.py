"""The shape of a wfspec document and its tasks. The shape check and the JSON Schema are derived from the models."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from callboard.spec.wfspec.field_types import (
    Condition,
    Count,
    Description,
    Expression,
    Flag,
    Mapping,
    PositiveCount,
    PositiveSeconds,
    RetryPolicy,
    Seconds,
    Topic,
    about,
    expected,
)
from callboard.spec.wfspec.header_models import (
    Header,
)
from callboard.spec.wfspec.shape import Model

KINDS = (
    "activity",
    "workflow",
    "set",
    "raise",
    "emit_event",
    "wait_for",
    "request",
    "checkpoint",
    "state_machine",
    "rules_engine",
    "tasks",
    "loop",
    "switch",
    "branches",
)
SHARED_KEYS = ("task_name", "skip_if", "props", "output", "on_error")
VERSION_1_KEYS = ("wfspec_name", "wfspec_imports", "body")
_BESIDE_THE_KIND = dict.fromkeys(
    ("task_name", "skip_if", "output", "on_error"), "it is a key of the task, so indent it one level less"
)


Writes = Annotated[
    list[Annotated[dict[str, Any], expected("one 'name: value' pair", min_length=1, max_length=1)]],
    expected("a list with one '- name: value' item for each write"),
]
FunctionName = Annotated[
    str,
    expected(
        "a name of letters, digits, '_' and '-' that starts with a letter or '_'", pattern=r"^[A-Za-z_][A-Za-z0-9_-]*$"
    ),
]
ExecuteMode = Annotated[Literal["sequential", "parallel"], about("One after another, or all at once.")]
JoinType = Annotated[Literal["all", "any"], about("In parallel: wait for all, or take the first success.")]
_KEEP_CONTEXT = about("Carry the context over. If false, it is built again from the input.")
_ENFORCE = about("Really restart. History is unlimited, so without this nothing happens.")
TimerAttempts = Annotated[Count, about("How often the timer fires before its `.final` event; 0 is without end.")]


class CachePolicy(Model):
    expire_in_seconds: Annotated[
        Seconds | None, about("How long a cached result is good for; for ever if left out.")
    ] = None
    disable: Annotated[Flag | None, about("Do not cache.")] = None


class ActivityOptions(Model):
    retry_policy: Annotated[RetryPolicy | None, about("Overrides the header's policy, field by field.")] = None
    execute_locally: Annotated[Flag | None, about("Accepted, and has no effect.")] = None
    enable_cache: Annotated[Flag | None, about("Reuse the result of an earlier call with the same input.")] = None
    cache_policy: Annotated[CachePolicy | None, about("Turns the cache on, and says for how long.")] = None
    async_mode: Annotated[Flag, about("Give a token at once; the result comes as an event of that type.")] = False
    async_event_topic: Topic = None
    rate: Annotated[Any, about("Attempts over the whole cluster, as in `10/s`; or `{limit, key}`.")] = None
    concurrency: Annotated[Any, about("Attempts at once over the whole cluster; or `{limit, key}`.")] = None


class Activity(Model):
    hints = _BESIDE_THE_KIND
    example = "{type: http.request, input: {method: GET, url: ...}}"

    type: Annotated[str, about("Its name in the catalog, such as `http.request`, or an expression.")]
    input: Annotated[Mapping | None, about("The fields that this type takes.")] = None
    options: Annotated[ActivityOptions | None, about("Retries, time limits and asynchronous calls.")] = None


class Reference(Model):
    name: Annotated[str, about("The workflow, with its package in front if it has one.")]
    namespace: Annotated[str | None, about("The caller's if left out.")] = None
    version: Annotated[str | int | None, about("A version, or a pattern such as `2.*`.")] = None


class ChildSource(Model, kw_only=True):
    ref: Annotated[str | Reference | None, about("A published workflow.")] = None
    contents: Annotated[
        Annotated[list["Document"], Meta(min_length=1)] | None, about("Whole documents; the first one is run.")
    ] = None
    contents_yaml: Annotated[
        str | Annotated[list[str], Meta(min_length=1)] | None, about("Documents as text, which is evaluated first.")
    ] = None
    input: Annotated[Mapping | None, about("All that the child sees of its caller.")] = None


class WorkflowOptions(Model):
    retry_policy: Annotated[RetryPolicy | None, about("Retries and time limits of a `sync` child.")] = None
    debug_mode: Annotated[Flag | None, about("Shown in the child's `__sys_info__`.")] = None
    debug_info: Annotated[Any, about("Shown in the child's `__sys_info__`.")] = None
    enable_otel_trace: Annotated[Flag | None, about("Shown in the child's `__sys_info__`.")] = None
    execute_mode: Annotated[
        Literal["workflow", "standalone-activity", "in-memory"], about("Accepted, and has no effect.")
    ] = "workflow"
    entity_workflow_args: Annotated[Any, about("`signal_name` and `signal_input` make the child's first event.")] = None


class Workflow(ChildSource):
    one_of = ("ref", "function", "contents", "contents_yaml")
    hints = _BESIDE_THE_KIND

    function: Annotated[str | None, about("One of this document's `functions`.")] = None
    mode: Annotated[
        Literal["inline", "sync", "async", "detached"],
        about("Within this run; or as a run of its own that is awaited, ends with this one, or outlives it."),
    ] = "inline"
    options: Annotated[WorkflowOptions | None, about("Retries, time limits and debugging.")] = None


class EntityWorkflow(ChildSource):
    one_of = ("ref", "contents", "contents_yaml")

    mode: Annotated[Literal["async", "detached"], about("Whether it ends with this run or outlives it.")] = "async"


class Raise(Model):
    if_: Annotated[Condition, about("Raise only if this holds.")] = None
    type: Annotated[
        Literal["error", "terminate", "exit", "break", "continue"],
        about("Fail; or end the workflow, the `tasks` container, the loop or the iteration."),
    ] = "error"
    message: Annotated[Any, about("Becomes `error_message` or `terminate_message`.")] = None
    error_type: Annotated[str | None, about("What a handler sees; `WorkflowError` if left out.")] = None


class Message(Model, kw_only=True):
    topic: Topic = None
    event_type: Annotated[str | None, about("What receivers select the event by.")] = None
    data: Annotated[Any, about("The event's content.")] = None
    metadata: Annotated[Any, about("Travels beside the data.")] = None


class EmitEvent(Message):
    target_workflow_id: Annotated[str | None, about("The run to send to; this one if left out.")] = None
    suppress_error: Annotated[Flag | None, about("Only log it if the event cannot be delivered.")] = None
    entity_workflow: Annotated[EntityWorkflow | None, about("Started under the target's id unless it runs.")] = None
    reply_to: Annotated[Mapping | None, about("The request that this answers, or its metadata.")] = None


class Request(Message):
    hints = _BESIDE_THE_KIND

    target_workflow_id: Annotated[str, about("The run to ask.")]
    reply_topic: Annotated[str | None, about("The topic that the reply comes on.")] = None
    timeout_sec: Annotated[Seconds | None, about("Fail with `RequestTimeoutError` after this long.")] = None


class EventFilter(Model):
    example = "{event_type: approve}"

    topic: Topic = None
    event_type: Annotated[str | None, about("Take only events of this type.")] = None
    match_expression: Annotated[Condition, about("Take only an `event` for which this holds.")] = None


class WaitFor(Model):
    some_of = ("event", "timeout_sec")
    hints = _BESIDE_THE_KIND
    example = "{timeout_sec: 5}"

    event: Annotated[EventFilter | None, about("What to wait for. Without it the task sleeps.")] = None
    timeout_sec: Annotated[Seconds | None, about("Give null after this long.")] = None


class Checkpoint(Model):
    serialize_context: Annotated[Flag, _KEEP_CONTEXT] = True
    enforce: Annotated[Flag, _ENFORCE] = False


class Timer(Model):
    name: Annotated[str, about("Its events have the type `sys.timer.<name>`.")]
    timeout_sec: Annotated[PositiveSeconds, about("The time between its events.")]
    max_timeout_attempts: TimerAttempts = 0


class CheckpointPolicy(Model):
    some_of = ("timeout_sec", "event_count")

    timeout_sec: Annotated[PositiveSeconds | None, about("Restart after this long in the state.")] = None
    event_count: Annotated[PositiveCount | None, about("Restart after this many events in the state.")] = None
    serialize_context: Annotated[bool, _KEEP_CONTEXT] = True
    auto_resume: Annotated[bool, about("Go on in this state, and not in the initial one.")] = True
    enforce: Annotated[bool, _ENFORCE] = False


class State(Model):
    name: Annotated[str, about("Unique in the machine.")]
    description: Description = None
    is_terminal: Annotated[bool, about("Entering it ends the machine.")] = False
    on_enter: Annotated["Task | None", about("Runs on the way in.")] = None
    on_exit: Annotated["Task | None", about("Runs on the way out.")] = None
    timeout_sec: Annotated[PositiveSeconds | None, about("The time between `sys.timer` events.")] = None
    max_timeout_attempts: TimerAttempts = 0
    timers: Annotated[list[Timer], about("Timers with names.")] = []
    checkpoint_policy: Annotated[CheckpointPolicy | None, about("When to restart the run in this state.")] = None


class Trigger(Model):
    event_type: Annotated[str | None, about("Without it the transition is tried as the state is entered.")] = None
    condition: Annotated[Condition, about("Fire only if this holds.")] = None
    action: Annotated["Task | None", about("Runs between `on_exit` and `on_enter`.")] = None


class Transition(Model):
    from_state: Annotated[str | list[str] | None, about("Any state if left out.")] = None
    to_state: Annotated[str | None, about("If left out, only the action runs.")] = None
    trigger: Annotated[Trigger | None, about("When it fires, and what it does.")] = None


class StateMachine(Model):
    initial_state: Annotated[str, about("Where it starts.")]
    states: Annotated[list[State], Meta(min_length=1), about("All of its states.")]
    transitions: Annotated[list[Transition], about("Tried in order, those from any state last.")] = []
    event_source_topic: Topic = None
    timeout_sec: Annotated[Seconds | None, about("Fail with `StateMachineTimeoutError` after this long.")] = None


class RulesInput(Model):
    has_marked_keys = True

    facts: Annotated[Mapping | None, about("What is known at the start. A null one is a backward goal.")] = None
    run_mode: Annotated[
        Literal["forward", "backward"] | Expression | None, about("Derive all that follows, or only the goals.")
    ] = None
    fact_resolvers: Annotated[dict[str, "Task"], about("Tasks that fetch a fact when a rule needs it.")] = {}
    terminate_facts: Annotated[list[str] | Expression | None, about("Stop once rules have set all of these.")] = None
    keep_alive: Annotated[Flag | None, about("Go on taking facts from `set_facts` events.")] = None
    fact_source_topic: Topic = None
    timeout_sec: Annotated[Seconds | None, about("With `keep_alive`, stop after this long.")] = None
    max_iterations: Annotated[PositiveCount | Expression | None, about("The most cycles in one evaluation.")] = None


class RuleIf(Model):
    with_facts: Annotated[list[str], about("The only facts that the condition sees. A `.` is read as `_`.")]
    expression: Annotated[Condition, about("The rule fires if this holds.")]


class RuleThen(Model):
    set_facts: Annotated[list[dict[str, Any]], about("Each value is a task, or else is stored unevaluated.")] = []
    actions: Annotated[list["Task"], about("Run after the facts are set, on the workflow's context.")] = []


class Rule(Model):
    id: Annotated[str, about("Unique in the engine.")]
    if_: Annotated[RuleIf, about("When it fires.")]
    then: Annotated[RuleThen, about("What it does.")]
    name: Description = None
    description: Description = None


class RulesEngine(Model):
    rules: Annotated[list[Rule], about("Tried in order.")]
    input: Annotated[RulesInput | None, about("The starting facts and the settings.")] = None


class Loop(Model):
    hints = _BESIDE_THE_KIND

    in_: Annotated[Any, about("Anything that Python can iterate over.")]
    do: Annotated["Task", about("Runs once for each item.")]
    foreach: Annotated[str, about("The variable that holds the item.")] = "item"
    index: Annotated[str | None, about("A variable for the item's position, from 0.")] = None
    execute_mode: ExecuteMode = "sequential"
    join_type: JoinType = "all"


class Case(Model):
    match: Annotated[Any, about("A value, or a list of values.")]
    do: Annotated["Task", about("Runs if this is the first case that matches.")]


class Switch(Model):
    value: Annotated[Any, about("What the cases are compared with.")]
    cases: Annotated[list[Case], about("Tried in order.")] = []
    default: Annotated["Task | None", about("Runs if no case matches.")] = None


class Branch(Model):
    one_of = ("if", "elif", "else")

    do: Annotated["Task", about("Runs if this is the first branch that holds.")]
    if_: Annotated[Condition, about("The condition of the first branch.")] = UNSET
    elif_: Annotated[Condition, about("The condition of a later branch.")] = UNSET
    else_: Annotated[UnsetType | None, expected("empty, with 'do' beside it"), about("Marks the last branch.")] = UNSET


class Props(Model):
    is_open = True

    execute_mode: ExecuteMode = "sequential"
    join_type: JoinType = "all"


class Output(Model):
    hints = {"name": "a result is stored with 'as'"}
    example = "{as: answer}"

    set: Annotated[Writes, about("Writes that can read the raw result, `_`.")] = []
    data: Annotated[Any, about("The task's result; `_` if left out.")] = UNSET
    as_: Annotated[str | None, about("The variable to store the result in.")] = None


class OnError(Model):
    catch: Annotated[bool, about("Succeed with the result of `do`. If false, the error goes on.")] = False
    do: Annotated["Task | None", about("Runs with the error in `_`.")] = None


class Task(Model):
    one_of = KINDS
    hints = {
        "name": "a task is named with 'task_name'",
        "description": "use a YAML comment",
        "if": "guard a task with 'skip_if', or choose between tasks with 'branches'",
        "input": "it belongs inside 'activity', 'workflow' or 'rules_engine'",
        "as": "it belongs inside 'output'",
        **dict.fromkeys(("sleep", "delay", "wait"), "to sleep, write wait_for: {timeout_sec: 5}"),
        **dict.fromkeys(("log", "print"), "to log a value, end its name with '#', as in set: [{_note#: hello}]"),
        "steps": "a list of tasks goes under 'tasks'",
        "parallel": "give 'tasks' the key props: {execute_mode: parallel}",
    }
    stand_ins = {
        **dict.fromkeys(("sleep", "delay", "wait"), "wait_for"),
        **dict.fromkeys(("log", "print"), "set"),
        **dict.fromkeys(("steps", "parallel"), "tasks"),
    }

    task_name: Annotated[str | None, about("Names it in histories and tests. Unique in the document.")] = None
    skip_if: Annotated[Condition, about("If this holds, the task does nothing and gives null.")] = None
    props: Annotated[Props | None, about("How a `tasks` container runs its children.")] = None
    output: Annotated[Output | None, about("What becomes of the result.")] = None
    on_error: Annotated[OnError | None, about("What to do if the task fails.")] = None

    activity: Annotated[Activity | UnsetType, about("Call an activity.")] = UNSET
    workflow: Annotated[Workflow | UnsetType, about("Run a child workflow or a function.")] = UNSET
    set: Annotated[Writes | UnsetType, about("Write variables, in order.")] = UNSET
    raise_: Annotated[Raise | UnsetType | None, about("Fail, or stop early.")] = UNSET
    emit_event: Annotated[EmitEvent | UnsetType, about("Send an event or a reply.")] = UNSET
    wait_for: Annotated[WaitFor | UnsetType, about("Wait for an event, or sleep.")] = UNSET
    request: Annotated[Request | UnsetType, about("Send an event and wait for the reply.")] = UNSET
    checkpoint: Annotated[Checkpoint | UnsetType | None, about("Start `main` again.")] = UNSET
    state_machine: Annotated[StateMachine | UnsetType, about("Move between states on events and timers.")] = UNSET
    rules_engine: Annotated[RulesEngine | UnsetType, about("Derive facts from rules.")] = UNSET
    tasks: Annotated["list[Task] | UnsetType", about("Run several tasks.")] = UNSET
    loop: Annotated[Loop | UnsetType, about("Run a task for each item.")] = UNSET
    switch: Annotated[Switch | UnsetType, about("Choose a task by a value.")] = UNSET
    branches: Annotated[
        Annotated[list[Branch], Meta(min_length=1)] | UnsetType, about("Choose a task by conditions.")
    ] = UNSET


class Routine(Model):
    main: Annotated[Task, about("The task to run.")]
    input: Annotated[dict[str, Any], about("Parameters and their defaults, which are not evaluated.")] = {}
    output: Annotated[Any, about("The result, evaluated when `main` is over.")] = None


class Document(Routine, kw_only=True):
    hints = {
        **dict.fromkeys(VERSION_1_KEYS, "it belongs to wfspec v1, and only v2 is supported"),
        **dict.fromkeys(("tasks", "steps"), "a list of tasks goes under 'tasks' inside 'main'"),
        "triggers": "it belongs inside the header's 'metadata'",
        "imports": "there are no imports, so take shared values from a child workflow's output",
    }
    stand_ins = {"tasks": "main", "steps": "main"}

    header: Annotated[Header, about("What the document is.")]
    context: Annotated[dict[str, Any], about("Starting variables, evaluated in order before the input is added.")] = {}
    functions: Annotated[dict[FunctionName, Routine], about("Called with `workflow: {function: <name>}`.")] = {}
