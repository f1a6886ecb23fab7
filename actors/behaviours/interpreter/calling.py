"""Tasks that call out and may be retried: activities and `sync` children."""

import math
from collections.abc import Iterable
from copy import copy
from typing import Any

from callboard.actors.behaviours.calls import (
    Announcement,
    Call,
    Execute,
    RunChild,
    Work,
    child_id,
    work_for,
)
from callboard.actors.behaviours.interpreter import children, fields
from callboard.actors.behaviours.interpreter.frame import WAIT, Frame, Step
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.interpreter.stored import CallState, StoredFrame
from callboard.actors.behaviours.messages import DEFAULT_TOPIC
from callboard.actors.behaviours.timers import Timer
from callboard.actors.behaviours.world import World
from callboard.spec.errors import WorkflowError
from callboard.spec.program.activities import (
    DEBUG_EVENT,
    DELAY,
    EXECUTE_WORKFLOW,
    METRIC_EVENT,
    SHELL,
    RetryPolicy,
    Terms,
)
from callboard.spec.program.flow_control import CallLimit, call_limit
from callboard.spec.program.tree import Activity, Child, Value
from callboard.spec.values import codec

_CHILD_POLICY = RetryPolicy(max_attempts=1, timeout_sec=None)
_NEVER_CACHED = ("builtin.state.", "builtin.secret.")
_TOLD_OF_THE_RUN = frozenset({EXECUTE_WORKFLOW, DEBUG_EVENT, METRIC_EVENT})


def _computed_type(written: Value, scope: Scope, world: World) -> str:
    name = fields.text("type", written, scope, "")
    if name == SHELL:  # Validation could not check that no value is pasted into its command line.
        raise WorkflowError(f"{SHELL} cannot be chosen by an expression; write it as the type", "PermissionError")
    if (unknown := world.check_activity(name)) is not None:
        raise unknown.error()
    return name


def _cache_for_sec(task: Activity, name: str, scope: Scope) -> float | None:
    """None if the cache is off."""
    options = task.cache
    if not fields.flag(options.get("enable_cache"), scope, "cache_policy" in options):
        return None
    if fields.flag(options.get("disable"), scope) or name.startswith(_NEVER_CACHED):
        return None
    seconds = fields.seconds("expire_in_seconds", options.get("expire_in_seconds"), scope)
    return math.inf if seconds is None else float(seconds)


def _limits(task: Activity, scope: Scope) -> list[tuple[CallLimit, Any]]:
    """One whose value is null does not apply."""
    written = [(kind, limit.evaluate(scope, {}), key) for kind, limit, key in task.limits]
    try:
        return [
            (call_limit(kind, limit), key and key.evaluate(scope, {}))
            for kind, limit, key in written
            if limit is not None
        ]
    except ValueError as error:
        raise WorkflowError(str(error), "ValueError") from None


class CallFrame(Frame[Activity | Child, CallState]):
    __slots__ = ("call",)

    call: Call | None

    def start(self) -> Step:
        task, scope, core = self.task, self.scope, self.run.core
        self.call = None
        work: Work
        if not isinstance(task, Activity):
            events = children.first_events(task, scope, core)
            start = children.prepare_start(task.source, task.arguments, task.info, events, scope, core)
            is_exact = scope.activation.definition.document.language == "routes"
            work = RunChild(core.world.definition(start.program).name, start, is_exact=is_exact)
            policy = fields.policy(_CHILD_POLICY, task.policy, scope)
        else:
            name = task.activity_type
            if task.computed_type is not None:
                name = _computed_type(task.computed_type, scope, core.world)
            given = fields.arguments(task.arguments, scope, core.observer)
            terms = core.world.terms(name, given)
            if task.unsafe_to_repeat is not None:
                terms = Terms(terms.policy, task.unsafe_to_repeat, limits=terms.limits)
            policy = fields.policy(terms.policy, task.policy, scope) if task.policy else terms.policy
            is_async = task.async_topic is not None and fields.flag(task.async_if, scope, True)
            cache_for_sec = _cache_for_sec(task, name, scope) if task.cache and not is_async else None
            sys_info = None
            if name in _TOLD_OF_THE_RUN:
                sys_info = codec.to_payload(scope.computed("__sys_info__", {}))
            work = work_for(
                core,
                name,
                given,
                terms,
                cache_for_sec,
                sys_info,
                task.is_deferred,
                task.folds_result,
                task.place,
                _limits(task, scope) if task.limits else (),
            )
            if is_async:
                topic = fields.text("async_event_topic", task.async_topic, scope, DEFAULT_TOPIC)
                token = f"async-activity:{task.name or name}:{core.unique_id()}"
                self.run.calls.start(work, policy, Announcement(topic, token, name, task.name))
                return token
        self.call = self.run.calls.start(work, policy, self._answered)
        self.state.operation = self.call.operation
        return WAIT

    def rejoin(self) -> None:
        self.call = self.run.calls.get(self.state.operation) or self.state.left_behind
        self.run.calls.rejoin(self.state.operation, self._answered)

    def retry_state(self) -> StoredFrame:
        has_result = self.fiber.is_ready and not isinstance(self.fiber.pending, WorkflowError)
        state = CallState(self.state.operation, None if has_result else copy(self.call))
        return StoredFrame(self.task.place, self.since_us, state)

    def begins_again(self, *, has_failed: bool) -> bool:
        return has_failed and (self.call is None or not isinstance(self.call.work, RunChild))

    def revive(self) -> None:
        self.call, self.state.left_behind = self.state.left_behind, None
        if self.call is not None:
            self.run.withdraw(self.fiber)
            self.run.calls.adopt(self.call, self._answered)

    def release(self) -> None:
        self.run.calls.cancel(self.state.operation)

    def waits_for(self) -> str | None:
        call = self.run.calls.get(self.state.operation)
        if call is None:
            return None
        if isinstance(call.work, RunChild):
            what = f"the child {child_id(self.run.core, call.work.name, call.operation, call.attempt)!r}"
        else:
            what = f"the activity {call.work.activity_type if isinstance(call.work, Execute) else DELAY}"
        if call.phase == "pausing":
            return f"the pause before attempt {call.attempt} of {what}"
        return what if call.attempt == 1 else f"attempt {call.attempt} of {what}"

    def timers(self) -> Iterable[Timer | None]:
        call = self.run.calls.get(self.state.operation)
        return () if call is None else (call.timer, call.deadline)

    def _answered(self, outcome: Any) -> None:
        if isinstance(outcome, WorkflowError):
            self.state.left_behind = self.call
        self.run.wake(self.fiber, outcome)
