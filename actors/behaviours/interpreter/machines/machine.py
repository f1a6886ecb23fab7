"""State machines.

    entering --(an automatic transition holds)-----------------+
       |                                                       v
    resting --(an event or timer finds a transition)--> chosen --> exiting --> acting --> entering
       ^                                                   |                     |
       +---------------------------------------------------+--(internal)---------+

Each phase but `resting` and `chosen` is named for the callback that runs during it.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import structs

from callboard.actors.behaviours.interpreter import fields
from callboard.actors.behaviours.interpreter.frame import AGAIN, WAIT, Frame, Step, Unwinding
from callboard.actors.behaviours.interpreter.machines import restarts, state_timers, undoing
from callboard.actors.behaviours.interpreter.retry_state import retry_state_of
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.interpreter.stored import MachineState, RetryState, StoredFrame
from callboard.actors.behaviours.mailbox import LEAVE, PASS, TAKE, Letter, Verdict
from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Event, Failure
from callboard.actors.behaviours.timers import Timer
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import State, StateMachine, Transition, Value
from callboard.spec.values.storable import keep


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
        self._set_deadline(timeout_sec)
        return self._enter(self.task.initial_state)

    def rejoin(self) -> None:
        state, core = self.state, self.run.core
        self._build_scope()
        core.mailbox.add_reader(state.topic, self)
        self.is_reading = True
        if state.interest is not None:
            core.mailbox.listen(state.interest, self._offered)
        core.timers.set(state.deadline, self._out_of_time)
        if state.cut_short is None:
            restarts.attach(self)
            state_timers.attach(self)

    def resume(self, value: Any) -> Step:
        try:
            return self._go_on()
        except WorkflowError as error:
            return self.recover(error)

    def _go_on(self) -> Step:
        state = self.state
        phase = state.phase
        if phase == "resting":
            state.spoiled_event = None
            if state.handling_timer is not None:  # This is a retry, and that timer's event was the failure.
                state_timers.start_afresh(self, state.handling_timer)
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
        if state.handling_timer is not None:
            state_timers.event_handled(self)
        return self._rest()

    def recover(self, unwinding: Unwinding) -> Step:
        state = self.state
        if isinstance(unwinding, WorkflowError):
            if state.cut_short is not None:
                retry_state, state.cut_short = RetryState(state.cut_short), None
                raise self.run.trail.follow(unwinding, retry_state)
            if state.undo is not None:
                undoing.take_back(self, state.undo, Failure.of(unwinding))
                return AGAIN
        raise unwinding

    def retry_state(self) -> StoredFrame:
        # A handler further out changes the context without a thought for the values that `old_context` shares.
        state = structs.replace(self.state, old_context=keep(self.state.old_context))
        return StoredFrame(self.task.place, self.since_us, state)

    def begins_again(self, *, has_failed: bool) -> bool:
        return not self.state.state

    def left_by_error(self, retry_state: RetryState) -> None:
        retry_state.from_machine = True
        retry_state.spoiled_event = retry_state.spoiled_event or self.state.spoiled_event

    def revive(self) -> None:
        if self.state.deadline is None and self.state.cut_short is None:
            self._set_deadline(self.state.timeout_sec)

    def release(self) -> None:
        self._stop_listening()
        state_timers.detach(self)
        restarts.detach(self)
        self.run.core.timers.cancel(self.state.deadline)
        if self.is_reading:
            self.run.core.mailbox.remove_reader(self.state.topic, self)

    def waits_for(self) -> str:
        types = " or ".join(repr(name) for name in self.current.by_event_type if not name.startswith("sys.timer"))
        return f"{types or 'an event'} on topic {self.state.topic!r}, in state {self.state.state!r}"

    def timers(self) -> Iterable[Timer | None]:
        return self.state.deadline, *(slot.timer for slot in self.state.timers)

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
            restarts.stop(self)
            state.entered_at_us = self.since_us = self.run.core.now_us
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
        state_timers.stop(self)
        state.phase = "exiting"
        return self.current.on_exit or AGAIN

    def _arm_timers(self) -> None:
        current = self.current
        if current.checkpoint is not None and self.state.restart is None:
            delay_sec = restarts.delay_of(current, self.inner)
            state_timers.start(self)
            restarts.start(self, delay_sec)
        else:
            state_timers.start(self)

    def _restart(self) -> Step:
        state, policy, restart_run = self.state, self.current.checkpoint, self.scope.activation.restart
        assert policy is not None
        assert restart_run is not None
        state_timers.stop(self)
        restarts.stop(self)
        state.variables.clear()
        state.variables["event"] = None
        try:
            restart_run(policy.keep_context)
            state.checkpointed_from = state.state
            state.resumed_from = state.state if policy.auto_resume else None
            if policy.auto_resume:
                self._arm_timers()
                return AGAIN
        except WorkflowError as error:
            raise self.run.trail.dead_end(error) from None
        return self._enter(self.task.initial_state)

    # Events

    def _rest(self) -> Step:
        state, core = self.state, self.run.core
        state.phase = "resting"
        state.variables["event"] = None
        if state.undo is not None:
            undoing.forget(state)
        if self.run.pending_upgrade is not None and self.run.upgrade_at_rest(self):
            self._build_scope()
            return AGAIN
        if state.restart is not None and state.restart.is_due:
            return self._restart()
        letter = next(core.mailbox.kept(state.topic, None, state.seen), None) if core.mailbox.size else None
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
        if letter.number > state.seen:
            state.seen = letter.number
        try:
            transition = self._choose(letter.event)
        except WorkflowError as error:
            self.wake(error)
        else:
            if transition is None:
                state.variables["event"] = None
                undoing.forget(state)
                if state.restart is None or not state.restart.is_due:
                    return PASS
                state.interest = None
                self.wake(None)
                return LEAVE
            state.phase, state.transition = "chosen", transition.index
            self.run.wake(self.fiber, None)
        state.interest = None
        self.fiber.letter = letter
        return TAKE

    def _choose(self, event: Event) -> Transition | None:
        state = self.state
        self.run.budget -= 1
        if self._dead_letters:
            undoing.remember(self, event)
        state.variables["event"] = event.as_mapping()
        try:
            chosen = self._first_that_takes(event.event_type)
        except WorkflowError:
            if state.undo is None and state.handling_timer is None:
                state.spoiled_event = event
            raise
        if chosen is not None and state.handling_timer is None:
            state.entered_at_us, self.since_us = state.entered_at_us or self.since_us, self.run.core.now_us
        return chosen

    def _first_that_takes(self, event_type: str | None) -> Transition | None:
        current = self.current
        chosen, matched = None, False
        for transition in () if event_type is None else current.by_event_type.get(event_type, current.computed):
            if type(transition.event_type) is Value and not self._names(transition.event_type, event_type):
                continue
            matched = True
            if transition.condition is None or transition.condition.evaluate(self.inner, {}):
                chosen = transition
                break
        if matched and self.state.restart is not None:
            restarts.count_event(self)
        return chosen

    def _names(self, computed: Value, event_type: str | None) -> bool:
        try:
            return event_type is not None and fields.text("event_type", computed, self.inner, None) == event_type
        except WorkflowError as error:
            if error.error_type == "NameError":
                return False
            raise

    def _handle_timer(self, index: int) -> Step:
        state, event = self.state, state_timers.event_of(self, index)
        state.handling_timer = index
        if (transition := self._choose(event)) is not None:
            return self._fire(transition)
        if state_timers.is_final(self, index):
            undoing.forget(state)
            cause = f"no transition takes {event.event_type!r} in state {state.state!r}"
            raise WorkflowError(f"{cause}, whose timer has run out of attempts", "StateTimeoutRetriesExhaustedError")
        state_timers.event_handled(self)
        return AGAIN

    def rouse(self) -> None:
        """Come to rest again, if at rest."""
        if self.state.interest is not None:
            self._stop_listening()
            self.wake(None)

    def _stop_listening(self) -> None:
        self.run.core.mailbox.stop_listening(self.state.interest)
        self.state.interest = None

    def _build_scope(self) -> None:
        self.inner = self.scope.apart(self.state.variables, self.info)
        self.inner.backups = (*self.inner.backups, self.state.old_context) if self._dead_letters else self.inner.backups

    # The machine's own timeout

    def _set_deadline(self, timeout_sec: float | None) -> None:
        self.run.core.timers.cancel(self.state.deadline)
        self.state.timeout_sec = timeout_sec
        self.state.deadline = self.run.core.set_timer(timeout_sec, self._out_of_time)

    def _out_of_time(self) -> None:
        state = self.state
        state.deadline = None
        self.rouse()
        retry_state = retry_state_of(self.fiber)
        del retry_state[0].frames[: self.fiber.frames.index(self) + 1]  # The error adds these as it passes them.
        state.cut_short = retry_state
        state_timers.detach(self)
        restarts.detach(self)
        message = f"the state machine reached its timeout_sec in state {state.state!r}"
        self.run.interrupt(self, WorkflowError(message, "StateMachineTimeoutError"))

    def become(self, task: StateMachine, name: str, trial: Scope) -> None:
        """Move to another version, whose context `trial` sees. If that raises, nothing has changed."""
        state, mailbox, old, new = self.state, self.run.core.mailbox, self.current, task.states[name]
        topic = fields.text("event_source_topic", task.topic, trial, DEFAULT_TOPIC)
        timeout_sec = fields.seconds("timeout_sec", task.timeout_sec, trial)
        inner = trial.apart(keep(state.variables), self.info)
        periods, restart_sec = state_timers.periods_of_new(old, new, inner), restarts.delay_of(new, inner)
        self.task, state.state = task, name
        state_timers.carry_over(self, old, periods)
        restarts.stop(self)
        restarts.start(self, restart_sec)
        if timeout_sec is None or state.deadline is None:
            self._set_deadline(timeout_sec)
        if topic != state.topic:
            mailbox.remove_reader(state.topic, self)
            mailbox.add_reader(topic, self)
            state.topic, state.seen = topic, 0
