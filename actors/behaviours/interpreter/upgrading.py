"""Moving a run whose `main` is a state machine or a live rules engine to another version, while it is at rest."""

from typing import TYPE_CHECKING, Any

from msgspec import structs

from callboard.actors.behaviours.interpreter import fields
from callboard.actors.behaviours.interpreter.machine import MachineFrame
from callboard.actors.behaviours.interpreter.routines import MainFrame, fill_context
from callboard.actors.behaviours.interpreter.rules import RulesFrame, read_settings
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Upgrade
from callboard.actors.behaviours.world import NOBODY
from callboard.spec.errors import WorkflowError
from callboard.spec.program import Rules, StateMachine

if TYPE_CHECKING:
    from callboard.actors.behaviours.interpreter.interpreter import Interpreter


def misfit(run: "Interpreter", upgrade: Upgrade) -> str | None:
    """Why the run cannot move, as far as that shows without evaluating anything."""
    frames = run.main.frames
    frame = frames[1] if len(frames) > 1 else None
    new_main = run.core.world.definition(upgrade.program).program.body.main
    if isinstance(frame, RulesFrame) and frame.state.topic is not None:
        return None if isinstance(new_main, Rules) else "the new version's main is not a rules engine"
    if not isinstance(frame, MachineFrame):
        return "it is not in a state machine or live rules engine that is its main"
    if not isinstance(new_main, StateMachine):
        return "the new version's main is not a state machine"
    name = upgrade.states.get(frame.state.state, frame.state.state)
    if name not in new_main.states:
        return f"the new version has no state {name!r}; map it with --map-state {frame.state.state}=NEW"
    return f"the state {name!r} is terminal in the new version" if new_main.states[name].is_terminal else None


def move(run: "Interpreter", upgrade: Upgrade) -> str | None:
    """Gives the reason if the run does not fit, and then nothing has changed."""
    if (reason := misfit(run, upgrade)) is not None:
        return reason
    main, frame = run.main.frames[:2]
    assert isinstance(main, MainFrame)
    definition = run.core.world.definition(upgrade.program)
    task = definition.program.body.main
    context: dict[str, Any] = {}
    trial = Scope.of(structs.replace(main.scope.activation, definition=definition), context)
    try:
        fill_context(definition.program.body, {}, trial, NOBODY)
        context |= main.state.context
        if isinstance(frame, MachineFrame):
            assert isinstance(task, StateMachine)
            state = task.states[upgrade.states.get(frame.state.state, frame.state.state)]
            topic = fields.text("event_source_topic", task.topic, trial, DEFAULT_TOPIC)
            timeout_sec = fields.seconds("timeout_sec", task.timeout_sec, trial)
            periods = frame.periods_of(state, trial.apart({"event": None}, frame.info))
            frame.become(task, state, topic, timeout_sec, periods)
        else:
            assert isinstance(frame, RulesFrame)
            assert isinstance(task, Rules)
            settings = read_settings(task, trial, NOBODY)
            if not settings.keep_alive:
                return "the new version's rules engine is not live"
            frame.become(task, settings)
    except WorkflowError as error:
        return f"the new version fails with {error.error_type}: {error.error_message}"
    main.state.context.update(context)
    main.become(definition)
    return None
