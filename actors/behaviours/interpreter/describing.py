"""Where an interpreted run stands, read off its frames."""

from collections.abc import Iterator
from itertools import islice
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
    states, frames = main_states(run), list(_waiting_frames(run, with_retried=detail != "summary"))
    machine = next((state for state in states if isinstance(state, MachineState)), None)
    description = Description(
        None if machine is None else machine.state,
        min((frame.since_us for frame in frames), default=None),
        tuple(sorted({asked["kind"] for frame in frames if (asked := frame.asks())})),
        run.pending_upgrade is not None,
        run.upgrade_refusal,
        in_state_since_us=None if machine is None else machine.entered_at_us or None,
    )
    if machine is None:
        description.is_failing = any(_retries_of_visit(frame) >= FAILURES_IN_A_ROW for frame in frames)
    description.is_cancelling = bool(states) and isinstance(states[0], MainState) and states[0].is_winding_down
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


def _waiting_frames(run: "Interpreter", *, with_retried: bool) -> Iterator[Frame[Any, Any]]:
    if not run.main.frames:
        return
    tops = (fiber.frames[-1] for _, fiber in run.main.family() if not fiber.is_ready)
    waits = islice((frame for frame in tops if not frame.branches()), _WAITS_SEARCHED)
    retried_left = WAITS_LISTED * with_retried
    for number, frame in enumerate(waits):
        if number < WAITS_LISTED or frame.asks():
            yield frame
        elif retried_left and _is_retried(frame):
            retried_left -= 1
            yield frame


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
