"""Moving a run whose `main` is a state machine or a live rules engine to another version, while it is at rest."""

from typing import TYPE_CHECKING, Any

from msgspec import structs

from callboard.actors.behaviours.interpreter.machines.machine import MachineFrame
from callboard.actors.behaviours.interpreter.routines import MainFrame, fill_context
from callboard.actors.behaviours.interpreter.rules import RulesFrame, read_settings
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.messages import Upgrade, printable
from callboard.actors.behaviours.world import NOBODY
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Rules, StateMachine
from callboard.spec.values.storable import keep

if TYPE_CHECKING:
    from callboard.actors.behaviours.interpreter.interpreter import Interpreter


def ask(run: "Interpreter", upgrade: Upgrade) -> None:
    """It moves when it next comes to rest, which may be at once."""
    run.pending_upgrade, run.upgrade_refusal = upgrade, None
    if len(run.main.frames) == 2 and isinstance(frame := run.main.frames[1], (MachineFrame, RulesFrame)):
        frame.rouse()


def wrong_kind(run: "Interpreter", upgrade: Upgrade) -> str | None:
    """Why the run cannot move, wherever it comes to rest."""
    frames = run.main.frames
    frame = frames[1] if len(frames) > 1 else None
    new_main = run.core.world.definition(upgrade.program).program.body.main
    if frames[0].state.is_winding_down:
        return "it is being cancelled"
    if isinstance(frame, RulesFrame) and frame.state.topic is not None:
        return None if isinstance(new_main, Rules) else "the new version's main is not a rules engine"
    if not isinstance(frame, MachineFrame):
        return "it is not in a state machine or live rules engine that is its main"
    return None if isinstance(new_main, StateMachine) else "the new version's main is not a state machine"


def move(run: "Interpreter", upgrade: Upgrade) -> None:
    refusal = wrong_kind(run, upgrade) or _try_moving(run, upgrade)
    if refusal is None:
        run.upgraded_to = upgrade.program
        run.core.observer.upgraded(run.core.world.definition(upgrade.program).version)
    else:
        run.upgrade_refusal = printable(refusal)
        run.core.warn(f"not upgraded: {refusal}")


def _try_moving(run: "Interpreter", upgrade: Upgrade) -> str | None:
    """Gives the reason if the run does not fit, and then nothing has changed."""
    main, frame = run.main.frames[:2]
    assert isinstance(main, MainFrame)
    definition = run.core.world.definition(upgrade.program)
    task = definition.program.body.main
    context: dict[str, Any] = {}
    trial = Scope.of(structs.replace(main.scope.activation, definition=definition), context)
    try:
        fill_context(definition.program.body, {}, trial, NOBODY)
        added = {name: value for name, value in context.items() if name not in main.state.context}
        context |= keep(main.state.context)
        if isinstance(frame, MachineFrame):
            assert isinstance(task, StateMachine)
            old = frame.state.state
            name = upgrade.states.get(old, old)
            if name not in task.states:
                return f"the new version has no state {name!r}; map it with --map-state {old}=NEW"
            if task.states[name].is_terminal:
                return f"the state {name!r} is terminal in the new version"
            frame.become(task, name, trial)
        else:
            assert isinstance(frame, RulesFrame)
            assert isinstance(task, Rules)
            settings = read_settings(task, trial, NOBODY)
            if not settings.keep_alive:
                return "the new version's rules engine is not live"
            frame.become(task, settings)
    except WorkflowError as error:
        return f"the new version fails with {error.error_type}: {error.error_message}"
    main.state.context.update(added)
    main.become(definition)
    return None
