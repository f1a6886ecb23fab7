"""Rules engines: forward, backward and live.

A resolver, a task value or an action may wait, so the search cannot live on Python's stack. Each call does one
small piece of it, and `RulesState` says where to go on.
"""

import sys
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert

from callboard.actors.behaviours.interpreter import fields
from callboard.actors.behaviours.interpreter.frame import AGAIN, WAIT, Frame, Signal, Step, Unwinding
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.interpreter.stored import Proof, RulesState
from callboard.actors.behaviours.mailbox import Letter, Verdict
from callboard.actors.behaviours.messages import DEFAULT_TOPIC
from callboard.actors.behaviours.timers import Timer
from callboard.actors.behaviours.world import Observer
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Rule, Rules, Task
from callboard.spec.values import codec
from callboard.spec.values.storable import keep

_FACTS_EVENT = "set_facts"


class Settings(Struct, forbid_unknown_fields=True):
    facts: dict[str, Any] = {}
    run_mode: Literal["forward", "backward"] = "forward"
    terminate_facts: list[str] = []
    keep_alive: bool = False
    fact_source_topic: str = DEFAULT_TOPIC
    timeout_sec: float | None = None
    max_iterations: Annotated[int, Meta(ge=1)] = 1000


def read_settings(task: Rules, scope: Scope, observer: Observer) -> Settings:
    given = fields.arguments(task.settings, scope, observer)
    try:
        settings = convert({key: value for key, value in given.items() if value is not None}, Settings)
    except ValidationError as error:
        raise WorkflowError(f"rules_engine.input: {error}", "ValueError") from None
    settings.max_iterations = min(settings.max_iterations, sys.maxsize)
    return settings


def _goals(settings: Settings) -> list[str] | None:
    if settings.run_mode == "forward":
        return None
    return [*(name for name, value in settings.facts.items() if value is None), *settings.terminate_facts]


class RulesFrame(Frame[Rules, RulesState]):
    __slots__ = ("being_proved", "due")

    def start(self) -> Step:
        state, core = self.state, self.run.core
        settings = read_settings(self.task, self.scope, core.observer)
        state.facts = settings.facts
        state.terminate_facts, state.max_cycles = settings.terminate_facts, settings.max_iterations
        state.goals = _goals(settings)
        if state.goals is None:
            state.next_cycle = list(range(len(self.task.rules)))
        self.rejoin()
        if settings.keep_alive:
            state.topic = fields.as_text("fact_source_topic", settings.fact_source_topic, DEFAULT_TOPIC)
            state.deadline = core.set_timer(fields.as_number("timeout_sec", settings.timeout_sec), self._expired)
        return AGAIN

    def rejoin(self) -> None:
        state, core = self.state, self.run.core
        self.inner = self.scope.apart(state.variables)
        self.due = {*state.this_cycle, *state.next_cycle}
        self.being_proved = {proof.fact for proof in state.proofs}
        core.timers.set(state.deadline, self._expired)
        if state.interest is not None:
            core.mailbox.listen(state.interest, self._offered)

    def resume(self, value: Any) -> Step:
        state = self.state
        if state.resolving is not None:
            fact, state.resolving = state.resolving, None
            if value is not None:
                self._store(fact, value)
        elif state.firing is not None:
            rule = self.task.rules[state.firing]
            if state.firing_step <= len(rule.assertions):
                self._assert(rule.assertions[state.firing_step - 1][0], value)
            return self._go_on_firing(rule)
        elif value is not None:
            self._learn(value["data"])
        if state.terminate_facts and all(state.derived.get(name) is not None for name in state.terminate_facts):
            return state.derived
        step = self._forward() if state.goals is None else self._backward(state.goals)
        return self._settled() if step is None else step

    def recover(self, unwinding: Unwinding) -> Step:
        state = self.state
        if isinstance(unwinding, Signal):
            raise unwinding
        if state.firing is None:
            what = f"the resolver of {state.resolving!r}"
        else:
            what = f"rule {self.task.rules[state.firing].id!r}"
        self.run.core.warn(f"{what} failed with {unwinding.error_type}: {unwinding.error_message}")
        state.firing = state.resolving = None
        return AGAIN

    def release(self) -> None:
        self.run.core.mailbox.stop_listening(self.state.interest)
        self.run.core.timers.cancel(self.state.deadline)

    def begins_again(self, *, has_failed: bool) -> bool:
        return not self.state.max_cycles

    def revive(self) -> None:
        self.state.cycles = 0

    def waits_for(self) -> str:
        return f"the event {_FACTS_EVENT!r} on topic {self.state.topic!r}"

    def timers(self) -> Iterable[Timer | None]:
        return (self.state.deadline,)

    # The two searches. Each gives None when it has nothing left to do.

    def _forward(self) -> Step:
        state = self.state
        while True:
            if not state.this_cycle:
                state.reached = None
                if not state.next_cycle:
                    return None
                if state.cycles >= state.max_cycles:
                    rule_id = self.task.rules[min(state.next_cycle)].id
                    message = f"rule {rule_id!r} is still due after max_iterations ({state.max_cycles}) cycles"
                    raise WorkflowError(message, "RulesIterationLimitError")
                state.this_cycle, state.next_cycle = sorted(state.next_cycle), []
                state.cycles += 1
            index = state.reached = state.this_cycle[0]
            rule = self.task.rules[index]
            for fact in rule.facts:
                if (resolver := self._resolver(fact)) is not None:
                    return resolver
            self.due.remove(heappop(state.this_cycle))
            if self._holds(rule):
                return self._fire(index)

    def _backward(self, goals: list[str]) -> Step:
        state = self.state
        if not state.proofs:
            if state.goals_tried == len(goals):
                return None
            state.goals_tried += 1
            return self._prove(goals[state.goals_tried - 1])
        proof = state.proofs[-1]
        candidates = self.task.writers.get(proof.fact, ())
        if proof.rule == len(candidates) or (proof.premise == 0 and state.facts.get(proof.fact) is not None):
            self.being_proved.remove(state.proofs.pop().fact)
            return self._resolver(proof.fact) or AGAIN
        index = candidates[proof.rule]
        rule = self.task.rules[index]
        if index not in state.fired and proof.premise < len(rule.facts):
            proof.premise += 1
            return self._prove(list(rule.facts)[proof.premise - 1])
        proof.rule, proof.premise = proof.rule + 1, 0
        if index in state.fired or not self._holds(rule):
            return AGAIN
        state.fired[index] = None
        return self._fire(index)

    def _prove(self, fact: str) -> Step:
        if self.state.facts.get(fact) is None and fact not in self.being_proved:
            self.being_proved.add(fact)
            self.state.proofs.append(Proof(fact))
        return AGAIN

    # Rules and facts

    def _resolver(self, fact: str) -> Task | None:
        state = self.state
        if fact not in self.task.resolvers or state.facts.get(fact) is not None or fact in state.resolvers_tried:
            return None
        state.resolving = fact
        state.resolvers_tried[fact] = None
        state.variables.clear()
        return self.task.resolvers[fact]

    def _premises(self, rule: Rule) -> dict[str, Any]:
        facts = self.state.facts
        return {alias: facts.get(fact) for fact, alias in rule.facts.items()}

    def _holds(self, rule: Rule) -> bool:
        self.run.budget -= 1
        try:
            premises = self._premises(rule)
            if rule.condition.mutated != frozenset():  # A change in place would make no rule due.
                premises = keep(premises)
            return bool(rule.condition.evaluate(self.scope.alone(), premises))
        except WorkflowError as error:
            self.run.core.warn(f"rule {rule.id!r} counts as false: {error.error_type}: {error.error_message}")
            return False

    def _fire(self, index: int) -> Step:
        self.state.firing, self.state.firing_step = index, 0
        self.run.core.observer.rule_fired(self.task, self.task.rules[index].id)
        return self._go_on_firing(self.task.rules[index])

    def _go_on_firing(self, rule: Rule) -> Step:
        state = self.state
        state.variables.clear()
        while state.firing_step < len(rule.assertions):
            fact, value = rule.assertions[state.firing_step]
            state.firing_step += 1
            if isinstance(value, Task):
                state.variables.update(keep(self._premises(rule)))
                return value
            self._assert(fact, value.evaluate(self.inner, {}))
        action = state.firing_step - len(rule.assertions)
        if action == len(rule.actions):
            state.firing = None
            return AGAIN
        state.firing_step += 1
        return rule.actions[action]

    def _assert(self, fact: str, value: Any) -> None:
        self.state.derived[fact] = keep(value)
        self._store(fact, value)

    def _store(self, fact: Any, value: Any) -> None:
        state = self.state
        old, state.facts[fact] = state.facts.get(fact), value
        # Compared as stored too, since NaN is unequal to itself unless it happens to be the same object.
        if state.goals is not None or old == value or codec.encode(old) == codec.encode(value):
            return
        for index in self.task.readers.get(fact, ()):
            if index not in self.due:
                self.due.add(index)
                if state.reached is not None and index > state.reached:
                    heappush(state.this_cycle, index)
                else:
                    state.next_cycle.append(index)

    # Live mode

    def _settled(self) -> Step:
        state, core = self.state, self.run.core
        if state.topic is None or state.expired:
            return state.derived
        if self.run.pending_upgrade is not None and self.run.upgrade_at_rest(self):
            return AGAIN
        letter = next(core.mailbox.kept(state.topic, _FACTS_EVENT), None)
        if letter is None:
            state.interest = core.listen(state.topic, _FACTS_EVENT, self._offered)
            return WAIT
        core.mailbox.take(letter)
        self._learn(codec.decode(letter.event.data))
        return AGAIN

    def _offered(self, letter: Letter) -> Verdict:
        self.state.interest = None
        self.wake({"data": codec.decode(letter.event.data)})
        self.fiber.letter = letter
        return Verdict.TAKE

    def _learn(self, facts: Any) -> None:
        state = self.state
        if not isinstance(facts, dict):
            self.run.core.warn(str(fields.misfit(f"the data of a {_FACTS_EVENT} event", "a mapping", facts)))
            return
        self.since_us = self.run.core.now_us
        state.cycles = state.goals_tried = 0
        state.resolvers_tried.clear()
        for fact, value in facts.items():
            self._store(fact, value)

    def _expired(self) -> None:
        self.state.deadline, self.state.expired = None, True
        self.rouse()

    def rouse(self) -> None:
        """Come to rest again, if at rest."""
        if self.state.interest is not None:
            self.run.core.mailbox.stop_listening(self.state.interest)
            self.state.interest = None
            self.wake(None)

    def become(self, task: Rules, settings: Settings) -> None:
        """Rules are matched by id. Only new ones are due: the others have seen these facts."""
        state, core = self.state, self.run.core
        timeout_sec = fields.as_number("timeout_sec", settings.timeout_sec)
        old_ids = {rule.id for rule in self.task.rules}
        fired_ids = {self.task.rules[index].id for index in state.fired}
        self.task = task
        state.fired = {index: None for index, rule in enumerate(task.rules) if rule.id in fired_ids}
        state.terminate_facts, state.max_cycles = settings.terminate_facts, settings.max_iterations
        state.goals = _goals(settings)
        state.topic, state.cycles, state.goals_tried = settings.fact_source_topic, 0, 0
        if state.goals is None:
            state.next_cycle = [index for index, rule in enumerate(task.rules) if rule.id not in old_ids]
        self.due = set(state.next_cycle)
        for fact, value in settings.facts.items():
            if fact not in state.facts:
                self._store(fact, value)
        if timeout_sec is None or state.deadline is None:
            core.timers.cancel(state.deadline)
            state.deadline = core.set_timer(timeout_sec, self._expired)
