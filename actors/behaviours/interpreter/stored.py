"""The interpreter's state as it lies in a snapshot: a tree of plain data that names tasks by their place.

Tags never change, and a new field goes last and has a default.
"""

from typing import Any, Literal

from callboard.actors.behaviours.calls import Call
from callboard.actors.behaviours.mailbox import Interest, Letter
from callboard.actors.behaviours.messages import Event, Failure, Lineage, ProgramRef, Upgrade
from callboard.actors.behaviours.timers import Timer
from callboard.spec.values.codec import Packed, Payload

Name = Any
"""Text that came as data. If it is not valid Unicode it is stored as an extension, which `str` would refuse."""


class Stored(Packed, array_like=True):
    pass


class MainState(Stored, tag="main"):
    program: ProgramRef
    lineage: Lineage
    input: Payload
    context: dict[Name, Any] = {}
    variables: dict[str, Any] = {}
    restarted: bool = False
    is_restarting: bool = False
    is_winding_down: bool = False
    """It was cancelled, and its `on_cancel` function runs."""


class InlineState(Stored, tag="inline"):
    """A function, or an inline child."""

    program: ProgramRef | None = None
    info: dict[str, Any] = {}
    context: dict[Name, Any] = {}
    variables: dict[str, Any] = {}


class SequenceState(Stored, tag="sequence"):
    """A `tasks` container or a loop that runs in order."""

    started: int = 0
    results: list[Any] = []
    variables: dict[str, Any] = {}
    items: Any = None


class ParallelState(Stored, tag="parallel"):
    started: int = 0
    results: dict[int, Any] = {}
    items: Any = None
    last_failure: Failure | None = None
    is_decided: bool = False
    failed: "list[list[StoredFiber]]" = []
    """In a race, the retry state of the children that have failed."""
    errors: list[list[Any]] = []
    """Under `Join.SETTLED`, those so far."""


class BranchState(Stored, tag="branch"):
    index: int
    variables: dict[str, Any] = {}
    held: dict[str, Any] = {}
    """Its writes to the context, which land when it ends."""


class ChoiceState(Stored, tag="choice"):
    pass


class RetryState(Stored):
    """What an error has unwound so far. `retry_state.py` explains."""

    fibers: "list[StoredFiber] | None"
    """None if a retry could only fail in the same way."""
    from_machine: bool = False
    spoiled_event: Event | None = None
    """The event that the machine was choosing a transition for, which a retry does not come back to."""


class HandlerState(Stored, tag="handler"):
    failure: Failure
    variables: dict[str, Any]
    retry_state: RetryState | None = None
    """Only if the error goes on afterwards."""


class CallState(Stored, tag="call"):
    operation: int = 0
    left_behind: Call | None = None
    """The call, once it has failed or been cancelled."""


class PostState(Stored, tag="post"):
    operation: int = 0
    target: str = ""
    timer: Timer | None = None
    suppress_error: bool = False
    unstartable: Failure | None = None
    """Why the entity could not be started, which matters only if it is not running."""


class WaitState(Stored, tag="wait"):
    interest: Interest | None = None
    timer: Timer | None = None


class StateTimerState(Stored):
    timer: Timer | None = None
    timeout_sec: float | int = 0
    handled: int = 0


class RestartState(Stored):
    """How near a machine is to the restart that its `checkpoint_policy` asks for."""

    events_counted: int = 0
    timer: Timer | None = None
    is_due: bool = False


class Undo(Stored):
    """A machine as it was before the event that it is handling."""

    event: Event
    state: str
    since_us: int
    variables: dict[str, Any]
    timers: list[StateTimerState]
    due: list[list[int]]
    handling_timer: int | None
    restart: RestartState | None


class MachineState(Stored, tag="machine"):
    topic: str = ""
    state: str = ""
    phase: Literal["entering", "resting", "chosen", "exiting", "acting"] = "resting"
    transition: int = 0
    variables: dict[str, Any] = {}
    seen: int = 0
    """The number of the last letter that it looked at."""
    interest: Interest | None = None
    deadline: Timer | None = None
    timers: list[StateTimerState] = []
    due: list[list[int]] = []
    """For each timer that has fired: the number of the last letter before it, and its position in `timers`."""
    handling_timer: int | None = None
    restart: RestartState | None = None
    checkpointed_from: str | None = None
    resumed_from: str | None = None
    undo: Undo | None = None
    old_context: dict[Name, Any] = {}
    """Goes with `undo`."""
    spoiled_event: Event | None = None
    timeout_sec: float | int | None = None
    """What `deadline` was set from. Without a deadline, the machine has timed out."""
    cut_short: "list[StoredFiber] | None" = None
    """The retry state of what its timeout interrupted, until that error has its turn."""
    entered_at_us: int = 0
    """When it came to `state` from another. A snapshot of format 1 has 0, until the next event."""


class Proof(Stored):
    """A fact being proved, and how far that has come."""

    fact: Name
    rule: int = 0
    premise: int = 0


class RulesState(Stored, tag="rules"):
    facts: dict[Any, Any] = {}
    derived: dict[str, Any] = {}
    variables: dict[str, Any] = {}
    terminate_facts: list[Name] = []
    max_cycles: int = 0
    # Forward: the rules that are due.
    this_cycle: list[int] = []
    next_cycle: list[int] = []
    reached: int | None = None
    """The last rule looked at, while a cycle is under way."""
    cycles: int = 0
    # Backward.
    goals: list[Name] | None = None
    goals_tried: int = 0
    proofs: list[Proof] = []
    fired: dict[int, None] = {}
    # The task that is running, if any.
    firing: int | None = None
    firing_step: int = 0
    resolving: str | None = None
    resolvers_tried: dict[str, None] = {}
    # Live.
    topic: str | None = None
    interest: Interest | None = None
    deadline: Timer | None = None
    expired: bool = False


class StepState(Stored, tag="step"):
    """A step that makes a call, or runs a loop."""

    action: ProgramRef | None = None
    """The registered action that its type named when it began."""
    documents: dict[Name, Any] = {}
    loading: Name = None
    """The `doc:` reference that it is reading."""
    variables: dict[str, Any] = {}


class QuestionState(StepState, tag="question"):
    output_key: Name = None
    interest: Interest | None = None
    asks: dict[str, Any] = {}
    deadline: Timer | None = None
    reminder: Timer | None = None
    reminders_sec: list[float | int] = []
    """Those to come, the latest first."""


class AgentState(StepState, tag="agent"):
    phase: Literal["thinking", "acting", "asking", "escalating", "timed_out"] = "thinking"
    tools: list[dict[str, Any]] = []
    turn: dict[str, Any] = {}
    """The one in progress."""
    guidance: dict[int, Name] = {}
    """By the number of turns before it."""
    memory: dict[Name, Any] = {}
    watched_from: int = 0
    """The turns before this one do not count towards being stuck."""
    left_us: int = 0
    deadline: Timer | None = None
    """None while it is paused, and once it has timed out."""


class ProcessState(Stored, tag="process"):
    pass


class VisitState(Stored, tag="visit"):
    retries: int = 0
    is_pausing: bool = False
    foreign: list[int] = []
    """The positions of its children that are in another language."""
    last_error: str | None = None
    verdict: Failure | None = None
    """It ended the run after the action had finished, and a retry could only bring it again."""


FrameState = (
    MainState
    | InlineState
    | SequenceState
    | ParallelState
    | BranchState
    | ChoiceState
    | HandlerState
    | CallState
    | PostState
    | WaitState
    | MachineState
    | RulesState
    | StepState
    | QuestionState
    | AgentState
    | ProcessState
    | VisitState
)


class StoredFrame(Stored):
    place: str
    since_us: int
    state: FrameState


class StoredFiber(Stored):
    parent: int | None
    """The position of the fiber whose top frame started this one."""
    frames: list[StoredFrame]
    goes_on: bool = False
    """Whether it waits for its turn. It then has a value or a failure for its top frame, or a task to begin."""
    value: Any = None
    failure: Failure | None = None
    begin: str | None = None
    letter: Letter | None = None


class StoredInterpreter(Stored, tag="interpreter"):
    fibers: list[StoredFiber]
    """Parents before their children."""
    ready: list[int]
    retry_state: list[StoredFiber] | None
    """Only of a run that has ended, and can be retried."""
    upgrade: Upgrade | None
    upgrade_refusal: str | None
