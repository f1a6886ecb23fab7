"""When a state's `checkpoint_policy` makes a restart due. Only a machine under such a policy has a `restart`."""

from functools import partial
from typing import TYPE_CHECKING

from callboard.actors.behaviours.interpreter import fields
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.interpreter.stored import RestartState
from callboard.spec.program.tree import State

if TYPE_CHECKING:
    from callboard.actors.behaviours.interpreter.machines.machine import MachineFrame


def delay_of(state: State, scope: Scope) -> float | None:
    if state.checkpoint is None or not _applies(state, scope):
        return None
    return fields.seconds("checkpoint_policy.timeout_sec", state.checkpoint.timeout_sec, scope)


def start(machine: "MachineFrame", delay_sec: float | None) -> None:
    if _applies(machine.current, machine.scope):
        machine.state.restart = RestartState(timer=machine.run.core.set_timer(delay_sec, partial(_fired, machine)))


def attach(machine: "MachineFrame") -> None:
    if (restart := machine.state.restart) is not None:
        machine.run.core.timers.set(restart.timer, partial(_fired, machine))


def detach(machine: "MachineFrame") -> None:
    if (restart := machine.state.restart) is not None:
        machine.run.core.timers.cancel(restart.timer)


def stop(machine: "MachineFrame") -> None:
    detach(machine)
    machine.state.restart = None


def count_event(machine: "MachineFrame") -> None:
    restart, policy = machine.state.restart, machine.current.checkpoint
    if restart is not None and policy is not None and policy.event_count is not None:
        restart.events_counted += 1
        restart.is_due |= restart.events_counted >= policy.event_count


def _applies(state: State, scope: Scope) -> bool:
    return state.checkpoint is not None and state.checkpoint.enforce and scope.activation.restart is not None


def _fired(machine: "MachineFrame") -> None:
    restart = machine.state.restart
    assert restart is not None
    restart.timer, restart.is_due = None, True
    machine.rouse()
