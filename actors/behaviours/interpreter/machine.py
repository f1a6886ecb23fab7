"""State machines.

    entering --(an automatic transition holds)-----------------+
       |                                                       v
    resting --(an event or timer finds a transition)--> chosen --> exiting --> acting --> entering
       ^                                                   |                     |
       +---------------------------------------------------+--(internal)---------+

Each phase but `resting` and `chosen` is named for the callback that runs during it.
"""

from copy import copy
from functools import partial
from typing import Any

from callboard.actors.behaviours.effects import Note
from callboard.actors.behaviours.interpreter import fields
from callboard.actors.behaviours.interpreter.events import until
from callboard.actors.behaviours.interpreter.frame import AGAIN, WAIT, Frame, Step, Unwinding
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.interpreter.stored import MachineState, StateTimerState, Undo
from callboard.actors.behaviours.mailbox import Letter, Verdict
from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Event, Failure
from callboard.actors.behaviours.requests import service_error
from callboard.spec import codec
from callboard.spec.errors import WorkflowError
from callboard.spec.program import CheckpointPolicy, State, StateMachine, StateTimer, Transition, Value


def _period(timer: StateTimer, scope: Scope) -> float:
    written = timer.timeout_sec.evaluate(scope, {})
    timeout_sec = fields.as_number("a timer's timeout_sec", written)
    if timeout_sec is None or timeout_sec <= 0:
        raise fields.misfit("a timer's timeout_sec", "a positive number", written, "ValueError")
    return timeout_sec


class MachineFrame(Frame[StateMachine, MachineState]):
    __slots__ = ("is_reading",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.is_reading = False

    @property
    def seen(self) -> int:
        return self.state.seen

    @property
    def current(self) -> State:
        return self.task.states[self.state.state]

    @property
    def _dead_letters(self) -> bool:
        return self.scope.activation.definition.program.dead_letters_errors

    def start(self) -> Step:
        state = self.state
        state.topic = fields.text("event_source_topic", self.task.topic, self.scope, DEFAULT_TOPIC)
        timeout_sec = fields.seconds("timeout_sec", self.task.timeout_sec, self.scope)
        state.variables["event"] = None
        self.rejoin()
        state.deadline = self.run.core.set_timer(timeout_sec, self._out_of_time)
        return self._enter(self.task.initial_state)

    def rejoin(self) -> None:
        state, core = self.state, self.run.core
        self._build_scope()
        core.mailbox.add_reader(state.topic, self)
        self.is_reading = True
        if state.interest is not None:
            core.mailbox.listen(state.interest, self._offered)
        core.timers.set(state.deadline, self._out_of_time)
        core.timers.set(state.restart_timer, self._restart_timer_fired)
        self._set_timers_again()

    def resume(self, value: Any) -> Step:
        try:
            return self._go_on()
        except WorkflowError as error:
            return self.recover(error)

    def _go_on(self) -> Step:
        state = self.state
        phase = state.phase
        if phase == "resting":
            return self._rest()
        if phase == "entering":
            return self._settle_in()
        transition = self.task.transitions[state.transition]
        if phase == "chosen":
            return self._fire(transition)
        if phase == "exiting":
            state.phase = "acting"
            return transition.action or AGAIN
        if transition.to_state is not None:
            return self._enter(transition.to_state)
        self._event_handled()
        return self._rest()

    def recover(self, unwinding: Unwinding) -> Step:
        if isinstance(unwinding, WorkflowError) and self.state.undo is not None:
            return self._take_back(self.state.undo, unwinding)
        self.run.machine_failed = isinstance(unwinding, WorkflowError)
        raise unwinding

    def begins_again(self, *, has_failed: bool) -> bool:
        return not self.state.state

    def revive(self) -> None:
        state = self.state
        if self.fiber.is_ready and self.fiber.letter is None:
            self._stop_listening()
            if state.deadline is None:
                timeout_sec = fields.seconds("timeout_sec", self.task.timeout_sec, self.scope)
                state.deadline = self.run.core.set_timer(timeout_sec, self._out_of_time)
            if state.phase in ("resting", "entering"):
                self._cancel_timers()
                state.phase = "entering"

    def release(self) -> None:
        self._stop_listening()
        self._cancel_timers()
        self._cancel_restart()
        self.run.core.timers.cancel(self.state.deadline)
        if self.is_reading:
            self.run.core.mailbox.remove_reader(self.state.topic, self)

    def waits_for(self) -> str:
        state = self.state
        timers = [timer for timer in (state.deadline, *(slot.timer for slot in state.timers)) if timer is not None]
        types = " or ".join(repr(name) for name in self.current.by_event_type if not name.startswith("sys.timer"))
        first = min(timers, key=lambda timer: timer.due_us, default=None)
        return f"{types or 'an event'} on topic {state.topic!r}, in state {state.state!r}{until(first)}"

    def info(self) -> dict[str, Any]:
        return {
            "name": self.task.name or "unnamed_state_machine",
            "current_state": self.state.state,
            "checkpointed_from_state": self.state.checkpointed_from,
            "resumed_from_state": self.state.resumed_from,
        }

    # Moving between states

    def _enter(self, name: str) -> Step:
        state = self.state
        if name != state.state:
            self._cancel_restart()
            self.since_us = self.run.core.now_us
        state.state, state.phase = name, "entering"
        self.run.core.observer.state_entered(name)
        return self.current.on_enter or AGAIN

    def _settle_in(self) -> Step:
        state, current = self.state, self.current
        if current.is_terminal:
            return current.name
        if current.automatic:
            event, state.variables["event"] = state.variables["event"], None
            for transition in current.automatic:
                if transition.condition is None or transition.condition.evaluate(self.inner, {}):
                    return self._fire(transition)
            state.variables["event"] = event
        self._arm_timers()
        return self._rest()

    def _fire(self, transition: Transition) -> Step:
        state = self.state
        state.transition = transition.index
        if transition.to_state is None:
            state.phase = "acting"
            return transition.action or AGAIN
        self._cancel_timers()
        state.phase = "exiting"
        return self.current.on_exit or AGAIN

    # Events

    def _rest(self) -> Step:
        state, core = self.state, self.run.core
        state.phase = "resting"
        state.variables["event"] = None
        if state.undo is not None:
            self._forget_undo()
        if self.run.upgrade is not None and self.run.upgrade_at_rest(self):
            self._build_scope()
            return AGAIN
        if state.restart_is_due:
            return self._restart()
        letter = next(core.mailbox.kept(state.topic, None, state.seen), None) if len(core.mailbox) else None
        if state.due and (letter is None or state.due[0][0] < letter.number):
            return self._handle_timer(state.due.pop(0)[1])
        if letter is None:
            state.interest = core.listen(state.topic, None, self._offered)
            return WAIT
        state.seen = letter.number
        try:
            transition = self._choose(letter.event)
        except WorkflowError:
            core.mailbox.take(letter)
            raise
        if transition is None:
            core.mailbox.pass_over(letter)
            return AGAIN
        core.mailbox.take(letter)
        return self._fire(transition)

    def _offered(self, letter: Letter) -> Verdict:
        state = self.state
        state.seen = max(state.seen, letter.number)
        try:
            transition = self._choose(letter.event)
        except WorkflowError as error:
            self.wake(error)
        else:
            if transition is None:
                state.variables["event"] = None
                self._forget_undo()
                if not state.restart_is_due:
                    return Verdict.PASS
                state.interest = None
                self.wake(None)
                return Verdict.LEAVE
            state.phase, state.transition = "chosen", transition.index
            self.wake(None)
        state.interest = None
        self.fiber.letter = letter
        return Verdict.TAKE

    def _choose(self, event: Event) -> Transition | None:
        state = self.state
        self.run.budget -= 1
        state.variables["event"] = event.as_mapping()
        if self._dead_letters:
            timers, due = [copy(slot) for slot in state.timers], state.due.copy()
            state.undo = Undo(event, state.state, timers, due, state.handling_timer)
            state.old_context.update(self.scope.context[0])
        try:
            chosen = self._first_that_takes(event.event_type)
        except WorkflowError:
            if state.undo is None and state.handling_timer is None:
                self.run.spoiled_event = event
            raise
        if chosen is not None and state.handling_timer is None:
            self.since_us = self.run.core.now_us
        return chosen

    def _first_that_takes(self, event_type: str | None) -> Transition | None:
        current = self.current
        chosen, matched = None, False
        for transition in () if event_type is None else current.by_event_type.get(event_type, current.computed):
            if isinstance(transition.event_type, Value) and not self._names(transition.event_type, event_type):
                continue
            matched = True
            if transition.condition is None or transition.condition.evaluate(self.inner, {}):
                chosen = transition
                break
        if matched and current.checkpoint is not None:
            self._count_event()
        return chosen

    def _names(self, computed: Value, event_type: str | None) -> bool:
        try:
            return event_type is not None and fields.text("event_type", computed, self.inner, None) == event_type
        except WorkflowError as error:
            if error.error_type == "NameError":
                return False
            raise

    def _event_handled(self) -> None:
        """The machine is still in the same visit, so a timer whose event that was goes on."""
        state = self.state
        index, state.handling_timer = state.handling_timer, None
        if index is None:
            return
        slot, limit = state.timers[index], self.current.timers[index].max_attempts
        slot.handled += 1
        if not limit or slot.handled < limit:
            self._arm(index)
        elif slot.handled == limit:
            state.due.insert(0, [-1, index])

    def _stop_listening(self) -> bool:
        was_listening = self.state.interest is not None
        self.run.core.mailbox.stop_listening(self.state.interest)
        self.state.interest = None
        return was_listening

    # Timers

    def _arm_timers(self) -> None:
        state = self.state
        state.timers = [StateTimerState() for _ in self.current.timers]
        for index in range(len(state.timers)):
            self._arm(index)
        policy = self._restart_policy()
        if policy is not None and state.restart_timer is None and not state.restart_is_due:
            delay_sec = fields.seconds("checkpoint_policy.timeout_sec", policy.timeout_sec, self.inner)
            state.restart_timer = self.run.core.set_timer(delay_sec, self._restart_timer_fired)

    def _arm(self, index: int, timeout_sec: float | None = None) -> None:
        timeout_sec = timeout_sec or _period(self.current.timers[index], self.inner)
        slot = self.state.timers[index]
        slot.timeout_sec = timeout_sec
        slot.timer = self.run.core.set_timer(timeout_sec, partial(self._timer_fired, index))

    def _timer_fired(self, fired: int) -> None:
        state, core = self.state, self.run.core
        due_us = getattr(state.timers[fired].timer, "due_us", 0)
        # Those due together go in the order of their declaration, whichever was armed first.
        for index, slot in enumerate(state.timers):
            if slot.timer is not None and slot.timer.due_us == due_us:
                core.timers.cancel(slot.timer)
                slot.timer = None
                state.due.append([core.mailbox.last_number, index])
        self.rouse()

    def _handle_timer(self, index: int) -> Step:
        state, declared = self.state, self.current.timers[index]
        slot = state.timers[index]
        is_final = 0 < declared.max_attempts == slot.handled
        event_type = ".".join(filter(None, ("sys.timer", declared.name, "final" if is_final else None)))
        data = {
            "state_name": state.state,
            "timer_name": declared.name,
            "timeout_sec": slot.timeout_sec,
            "retry_count": slot.handled,
        }
        event = self.run.core.new_event(state.topic, event_type, codec.encode(data), codec.EMPTY_MAPPING)
        state.handling_timer = index
        if (transition := self._choose(event)) is not None:
            return self._fire(transition)
        if is_final:
            self._forget_undo()
            message = (
                f"no transition takes {event_type!r} in state {state.state!r}, whose timer has run out of attempts"
            )
            raise WorkflowError(message, "StateTimeoutRetriesExhaustedError")
        self._event_handled()
        return AGAIN

    def _cancel_timers(self) -> None:
        state = self.state
        for slot in state.timers:
            self.run.core.timers.cancel(slot.timer)
        state.timers, state.due, state.handling_timer = [], [], None

    def _out_of_time(self) -> None:
        state = self.state
        state.deadline = None
        state.phase = "entering"  # For a retry, since its callback is lost.
        self._forget_undo()
        self._stop_listening()
        self._cancel_timers()
        self._cancel_restart()
        message = f"the state machine reached its timeout_sec in state {state.state!r}"
        self.run.interrupt(self, WorkflowError(message, "StateMachineTimeoutError"))

    def _set_timers_again(self) -> None:
        for index, slot in enumerate(self.state.timers):
            self.run.core.timers.set(slot.timer, partial(self._timer_fired, index))

    # on_event_error: dead_letter

    def _build_scope(self) -> None:
        self.inner = self.scope.apart(self.state.variables, self.info)
        self.inner.backups = (*self.inner.backups, self.state.old_context) if self._dead_letters else self.inner.backups

    def _forget_undo(self) -> None:
        self.state.undo = None
        self.state.old_context.clear()

    def _take_back(self, undo: Undo, error: WorkflowError) -> Step:
        state, core, context = self.state, self.run.core, self.scope.context[0]
        context.clear()
        context.update(state.old_context)
        self._forget_undo()
        self._cancel_timers()
        state.state, state.phase, state.timers, state.due = undo.state, "resting", undo.timers, undo.due
        state.handling_timer = undo.handling_timer
        self._set_timers_again()
        self.run.machine_failed = False
        failure = Failure.of(error)
        place = "" if failure.origin is None else f" in {failure.origin.task} at {failure.origin.position}"
        core.effects.append(Note("dead_letter", f"{failure.error_type}{place}: {failure.message}", undo.event))
        core.requests.refuse(undo.event, service_error(500, failure))
        self._event_handled()
        return AGAIN

    # Upgrades

    def rouse(self) -> None:
        """Come to rest again, if at rest."""
        if self._stop_listening():
            self.wake(None)

    def periods_of(self, state: State, scope: Scope) -> dict[str | None, float]:
        """Of the timers that a state of another version has and this one lacks."""
        known = {timer.name for timer in self.current.timers}
        return {timer.name: _period(timer, scope) for timer in state.timers if timer.name not in known}

    def become(
        self, task: StateMachine, new: State, topic: str, timeout_sec: float | None, periods: dict[str | None, float]
    ) -> None:
        state, core = self.state, self.run.core
        old_names = [timer.name for timer in self.current.timers]
        slots, due = dict(zip(old_names, state.timers, strict=True)), state.due
        positions = {timer.name: index for index, timer in enumerate(new.timers)}
        self._cancel_timers()
        self._cancel_restart()
        self.task, state.state = task, new.name
        state.timers = [slots.get(timer.name) or StateTimerState() for timer in new.timers]
        state.due = [[after, positions[old_names[index]]] for after, index in due if old_names[index] in positions]
        self._set_timers_again()
        for name, period_sec in periods.items():
            self._arm(positions[name], period_sec)
        if timeout_sec is None or state.deadline is None:
            core.timers.cancel(state.deadline)
            state.deadline = core.set_timer(timeout_sec, self._out_of_time)
        if topic != state.topic:
            core.mailbox.remove_reader(state.topic, self)
            core.mailbox.add_reader(topic, self)
            state.topic, state.seen = topic, 0

    # checkpoint_policy

    def _restart_policy(self) -> CheckpointPolicy | None:
        policy = self.current.checkpoint
        return policy if policy is not None and policy.enforce and self.scope.activation.restart else None

    def _count_event(self) -> None:
        policy = self._restart_policy()
        if policy is not None and policy.event_count is not None:
            self.state.events_counted += 1
            self.state.restart_is_due |= self.state.events_counted >= policy.event_count

    def _restart_timer_fired(self) -> None:
        self.state.restart_timer, self.state.restart_is_due = None, True
        self.rouse()

    def _cancel_restart(self) -> None:
        state = self.state
        self.run.core.timers.cancel(state.restart_timer)
        state.restart_timer, state.restart_is_due, state.events_counted = None, False, 0

    def _restart(self) -> Step:
        state, policy, restart_run = self.state, self.current.checkpoint, self.scope.activation.restart
        assert policy is not None
        assert restart_run is not None
        self._cancel_timers()
        self._cancel_restart()
        state.variables.clear()
        state.variables["event"] = None
        restart_run(policy.keep_context)
        state.checkpointed_from = state.state
        state.resumed_from = state.state if policy.auto_resume else None
        if not policy.auto_resume:
            return self._enter(self.task.initial_state)
        self._arm_timers()
        return AGAIN
