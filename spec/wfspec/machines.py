"""State machines: their states must agree with their transitions, which are indexed by state and event type."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter

from msgspec import Struct

from callboard.spec.program.tree import CheckpointPolicy, State, StateMachine, StateTimer, Task, Transition, Value
from callboard.spec.source.source_file import Path
from callboard.spec.wfspec import models
from callboard.spec.wfspec.reader import Common, Reader, constant_of


class _Exits(Struct, frozen=True):
    """Transitions, grouped as a `State` holds them."""

    automatic: tuple[Transition, ...]
    by_event_type: dict[str, tuple[Transition, ...]]
    computed: tuple[Transition, ...]

    def before(self, later: "_Exits") -> "_Exits":
        """These transitions, and then the later ones. What these do not affect is shared with `later`."""
        by_event_type = later.by_event_type
        if affected := self.by_event_type | (later.by_event_type if self.computed else {}):
            by_event_type = by_event_type | {name: self.tried_for(name) + later.tried_for(name) for name in affected}
        return _Exits(self.automatic + later.automatic, by_event_type, self.computed + later.computed)

    def tried_for(self, event_type: str) -> tuple[Transition, ...]:
        return self.by_event_type.get(event_type, self.computed)


def _grouped(transitions: Sequence[Transition]) -> _Exits:
    computed = tuple(transition for transition in transitions if isinstance(transition.event_type, Value))
    typed: dict[str, list[Transition]] = defaultdict(list)
    for transition in transitions:
        if isinstance(transition.event_type, str):
            typed[transition.event_type].append(transition)
    return _Exits(
        tuple(transition for transition in transitions if transition.event_type is None),
        {name: tuple(sorted((*group, *computed), key=attrgetter("index"))) for name, group in typed.items()},
        computed,
    )


class MachineCompiler:
    def __init__(
        self, reader: Reader, machine: models.StateMachine, compile_callback: Callable[[models.Task], Task]
    ) -> None:
        self.reader = reader
        self.machine = machine
        self.compile_callback = compile_callback
        self.declared: dict[str, Path] = {}

    def compile(self, common: Common, is_main: bool) -> StateMachine:
        machine = self.machine
        for state in machine.states:
            self.reader.claim(state.name, (*state.at, "name"), self.declared, "state name")
            if state.checkpoint_policy and not is_main:
                message = "'checkpoint_policy' is allowed only in a state machine that is 'main' itself"
                self.reader.report(state.checkpoint_policy.at, message, of_key=True)
        self.check_declared(machine.initial_state, (*machine.at, "initial_state"), "initial_state")
        transitions = tuple(self.transition(index, written) for index, written in enumerate(machine.transitions))

        leaving: dict[str, list[Transition]] = defaultdict(list)
        for transition in transitions:
            for name in transition.from_states:
                leaving[name].append(transition)
        from_anywhere = _grouped([transition for transition in transitions if not transition.from_states])
        return StateMachine(
            **common,
            initial_state=machine.initial_state,
            states={
                state.name: self.state(state, _grouped(leaving[state.name]).before(from_anywhere))
                for state in machine.states
            },
            transitions=transitions,
            topic=self.reader.optional(machine, "event_source_topic"),
            timeout_sec=self.reader.optional(machine, "timeout_sec"),
        )

    def check_declared(self, name: str, path: Path, key: str) -> None:
        if self.declared and name not in self.declared:
            message = f"{key!r} names the undeclared state {name!r}"
            self.reader.report(path, message, self.reader.source.suggestion(name, self.declared))

    def callback(self, task: models.Task | None) -> Task | None:
        return self.compile_callback(task) if task else None

    def transition(self, index: int, written: models.Transition) -> Transition:
        path, trigger = (*written.at, "from_state"), written.trigger
        if isinstance(written.from_state, str):
            sources = {path: written.from_state}
        else:
            sources = {(*path, position): name for position, name in enumerate(written.from_state or ())}
        for source_path, name in sources.items():
            self.check_declared(name, source_path, "from_state")

        if written.to_state is not None:
            self.check_declared(written.to_state, (*written.at, "to_state"), "to_state")
        elif not (trigger and trigger.has("event_type")) and not self.reader.shapes.is_blank(
            (*written.at, "trigger", "event_type")
        ):
            message = "a transition without 'trigger.event_type' is automatic, and needs a 'to_state'"
            self.reader.report((*written.at, "to_state"), message, of_key=True)

        event_type = self.reader.optional(trigger, "event_type")
        return Transition(
            index=index,
            from_states=tuple(dict.fromkeys(sources.values())),
            to_state=written.to_state,
            event_type=constant_of(event_type) if event_type and event_type.is_constant else event_type,
            condition=self.reader.optional_condition(trigger, "condition"),
            action=self.callback(trigger.action if trigger else None),
        )

    def state(self, state: models.State, exits: _Exits) -> State:
        return State(
            name=state.name,
            is_terminal=state.is_terminal,
            on_enter=self.callback(state.on_enter),
            on_exit=self.callback(state.on_exit),
            timers=self.timers(state),
            checkpoint=self.checkpoint(state.checkpoint_policy) if state.checkpoint_policy else None,
            automatic=exits.automatic,
            by_event_type=exits.by_event_type,
            computed=exits.computed,
        )

    def timers(self, state: models.State) -> tuple[StateTimer, ...]:
        timers = []
        if timeout_sec := self.reader.optional(state, "timeout_sec"):
            timers.append(StateTimer(name=None, timeout_sec=timeout_sec, max_attempts=state.max_timeout_attempts))
        names: dict[str, Path] = {}
        for timer in state.timers:
            self.reader.claim(timer.name, (*timer.at, "name"), names, "timer name")
            timeout_sec = self.reader.value(timer, "timeout_sec")
            timers.append(StateTimer(name=timer.name, timeout_sec=timeout_sec, max_attempts=timer.max_timeout_attempts))
        return tuple(timers)

    def checkpoint(self, policy: models.CheckpointPolicy) -> CheckpointPolicy:
        return CheckpointPolicy(
            timeout_sec=self.reader.optional(policy, "timeout_sec"),
            event_count=policy.event_count,
            keep_context=policy.serialize_context,
            auto_resume=policy.auto_resume,
            enforce=policy.enforce,
        )
