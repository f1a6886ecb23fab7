"""`on_event_error: dead_letter`: putting a machine back as it was before the event that it failed to handle.

The context is not copied for each event. `old_context` shares its values, and a scope copies one there just before it
is changed in place.
"""

from copy import copy
from typing import TYPE_CHECKING

from callboard.actors.behaviours.effects import Note
from callboard.actors.behaviours.interpreter.machines import restarts, state_timers
from callboard.actors.behaviours.interpreter.stored import MachineState, Undo
from callboard.actors.behaviours.messages import Event, Failure
from callboard.actors.behaviours.requests import service_error
from callboard.spec.values.storable import keep

if TYPE_CHECKING:
    from callboard.actors.behaviours.interpreter.machines.machine import MachineFrame


def remember(machine: "MachineFrame", event: Event) -> None:
    state = machine.state
    state.undo = Undo(
        event,
        state.state,
        machine.since_us,
        keep(state.variables),
        [copy(slot) for slot in state.timers],
        state.due.copy(),
        state.handling_timer,
        copy(state.restart),
    )
    state.old_context.update(machine.scope.context[0])


def forget(state: MachineState) -> None:
    if state.undo is not None:
        state.undo = None
        state.old_context.clear()


def take_back(machine: "MachineFrame", undo: Undo, failure: Failure) -> None:
    state, core = machine.state, machine.run.core
    for layer, old in ((machine.scope.context[0], state.old_context), (state.variables, undo.variables)):
        layer.clear()
        layer.update(old)
    forget(state)
    state_timers.detach(machine)
    restarts.detach(machine)
    if state.state != undo.state:
        core.observer.state_entered(undo.state)
    state.state, state.phase, machine.since_us = undo.state, "resting", undo.since_us
    state.timers, state.due, state.handling_timer = undo.timers, undo.due, undo.handling_timer
    state.restart = undo.restart
    state_timers.attach(machine)
    restarts.attach(machine)
    place = "" if failure.origin is None else f" in {failure.origin.task} at {failure.origin.position}"
    core.effects.append(Note("dead_letter", f"{failure.error_type}{place}: {failure.message}", undo.event))
    core.requests.refuse(undo.event, service_error(500, failure))
    state_timers.event_handled(machine)
