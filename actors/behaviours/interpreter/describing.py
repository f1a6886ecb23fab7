"""Where an interpreted run stands, read off its frames."""

from typing import TYPE_CHECKING, Any

from callboard.actors.behaviours.calls import FAILURES_IN_A_ROW, RunChild
from callboard.actors.behaviours.description import WAITS_LISTED, Description, Detail, Wait
from callboard.actors.behaviours.interpreter.frame import Frame
from callboard.actors.behaviours.interpreter.stored import (
    CallState,
    MachineState,
    MainState,
    RulesState,
    VisitState,
    WaitState,
)
from callboard.actors.behaviours.mailbox import Interest
from callboard.spec.program.tree import StateMachine

if TYPE_CHECKING:
    from callboard.actors.behaviours.interpreter.interpreter import Interpreter

_WAITS_SEARCHED = 10_000
"""For those that ask something of a person. It bounds what a wide fan-out adds to each checkpoint."""


def describe(run: "Interpreter", detail: Detail) -> Description:
    states, frames = main_states(run), _waiting_frames(run, with_retried=detail != "summary")
    description = Description(is_upgrading=run.pending_upgrade is not None, upgrade_refusal=run.upgrade_refusal)
    for state in reversed(states):  # The outermost counts.
        if type(state) is MachineState:
            description.machine_state, description.in_state_since_us = state.state, state.entered_at_us or None
        elif type(state) is MainState:
            description.is_cancelling = state.is_winding_down
    for frame in frames:
        if description.waiting_since_us is None or frame.since_us < description.waiting_since_us:
            description.waiting_since_us = frame.since_us
        if (asked := frame.asks()) and asked["kind"] not in description.asks:
            description.asks = tuple(sorted((*description.asks, asked["kind"])))
        if description.machine_state is None and _retries_of_visit(frame) >= FAILURES_IN_A_ROW:
            description.is_failing = True
    if detail != "summary":
        description.waiting = [wait for frame in frames if (wait := _wait_of(frame)) is not None]
    if detail == "variables":
        description.variables = next((state.context for state in states if isinstance(state, MainState)), {})
        description.facts = next((state.facts for state in states if isinstance(state, RulesState)), None)
    return description


def main_states(run: "Interpreter") -> list[Any]:
    """Of the main fiber's frames. For a failed run, of those that a retry would bring back."""
    retry_state = run.trail.retry_state.fibers
    return [frame.state for frame in run.main.frames or (retry_state[0].frames if retry_state else ())]


def _waiting_frames(run: "Interpreter", *, with_retried: bool) -> list[Frame[Any, Any]]:
    frames, searched, retried_left = [], 0, WAITS_LISTED * with_retried
    for _, fiber in run.main.family():
        if fiber.is_ready or (frame := fiber.frames[-1]).branches():
            continue
        if searched < WAITS_LISTED or frame.asks():
            frames.append(frame)
        elif retried_left and _is_retried(frame):
            retried_left -= 1
            frames.append(frame)
        if (searched := searched + 1) == _WAITS_SEARCHED:
            break
    return frames


def _is_retried(frame: Frame[Any, Any]) -> bool:
    call = frame.run.calls.get(frame.state.operation) if isinstance(frame.state, CallState) else None
    return call is not None and call.attempt > 1


def _retries_of_visit(frame: Frame[Any, Any]) -> int:
    frames = frame.fiber.frames
    return visit.retries if len(frames) > 1 and type(visit := frames[-2].state) is VisitState else 0


def _wait_of(frame: Frame[Any, Any]) -> Wait | None:
    if (what := frame.waits_for()) is None:
        return None
    wait = Wait.of(frame.task, what, frame.since_us, *frame.timers())
    if (asks := frame.asks()) is not None:
        wait.asks, wait.topic, wait.event_types = asks, asks["topic"], [asks["event_type"]]
        return wait
    match frame.state, frame.task:
        case MachineState(topic=topic, state=state), StateMachine(states=states):
            wait.topic = topic
            wait.event_types = [name for name in states[state].by_event_type if not name.startswith("sys.timer")]
        case WaitState(interest=Interest() as interest) | RulesState(interest=Interest() as interest), _:
            wait.topic, wait.event_types = interest.topic, list(filter(None, [interest.event_type]))
        case CallState(operation=operation), _:
            if (call := frame.run.calls.get(operation)) is not None:
                wait.add_call(call)
                wait.child = frame.run.calls.child_id_of(call) if isinstance(call.work, RunChild) else None
    match frame.fiber.frames[-2:]:  # The routes language retries by its own rules, a level above the call.
        case [Frame(state=VisitState() as visit), _] if visit.retries:
            wait.attempt, wait.last_error = visit.retries + 1, visit.last_error
            wait.next_try = wait.until if visit.is_pausing else None
    return wait
