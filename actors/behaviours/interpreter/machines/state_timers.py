"""The timers of the state that a machine is in."""

from functools import partial
from typing import TYPE_CHECKING

from callboard.actors.behaviours.interpreter import fields
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.interpreter.stored import StateTimerState
from callboard.actors.behaviours.messages import Event
from callboard.spec.program.tree import State, StateTimer
from callboard.spec.values import codec

if TYPE_CHECKING:
    from callboard.actors.behaviours.interpreter.machines.machine import MachineFrame


def period_of(timer: StateTimer, scope: Scope) -> float:
    written = timer.timeout_sec.evaluate(scope, {})
    timeout_sec = fields.as_number("a timer's timeout_sec", written)
    if timeout_sec is None or timeout_sec <= 0:
        raise fields.misfit("a timer's timeout_sec", "a positive number", written, "ValueError")
    return timeout_sec


def start(machine: "MachineFrame") -> None:
    declared = machine.current.timers
    periods = [period_of(timer, machine.inner) for timer in declared]
    machine.state.timers = [StateTimerState() for _ in declared]
    for index, period_sec in enumerate(periods):
        _arm(machine, index, period_sec)


def start_afresh(machine: "MachineFrame", index: int) -> None:
    _arm(machine, index, period_of(machine.current.timers[index], machine.inner))
    machine.state.timers[index].handled, machine.state.handling_timer = 0, None


def attach(machine: "MachineFrame") -> None:
    for index, slot in enumerate(machine.state.timers):
        machine.run.core.timers.set(slot.timer, partial(_fired, machine, index))


def detach(machine: "MachineFrame") -> None:
    """They do not fire, but keep their deadlines."""
    for slot in machine.state.timers:
        machine.run.core.timers.cancel(slot.timer)


def stop(machine: "MachineFrame") -> None:
    detach(machine)
    machine.state.timers, machine.state.due, machine.state.handling_timer = [], [], None


def is_final(machine: "MachineFrame", index: int) -> bool:
    return 0 < machine.current.timers[index].max_attempts <= machine.state.timers[index].handled


def event_of(machine: "MachineFrame", index: int) -> Event:
    state, name = machine.state, machine.current.timers[index].name
    slot = state.timers[index]
    event_type = ".".join(filter(None, ("sys.timer", name, "final" if is_final(machine, index) else None)))
    data = {"state_name": state.state, "timer_name": name, "timeout_sec": slot.timeout_sec, "retry_count": slot.handled}
    return machine.run.core.new_event(state.topic, event_type, codec.encode(data), codec.EMPTY_MAPPING)


def event_handled(machine: "MachineFrame") -> None:
    """The machine is still in the same visit, so a timer whose event that was goes on."""
    state = machine.state
    if (index := state.handling_timer) is None:
        return
    slot, declared = state.timers[index], machine.current.timers[index]
    if not declared.max_attempts or slot.handled + 1 < declared.max_attempts:
        _arm(machine, index, period_of(declared, machine.inner))
    elif slot.handled + 1 == declared.max_attempts:
        state.due.insert(0, [-1, index])
    slot.handled += 1
    state.handling_timer = None


def periods_of_new(old: State, new: State, scope: Scope) -> dict[str | None, float]:
    known = {timer.name for timer in old.timers}
    return {timer.name: period_of(timer, scope) for timer in new.timers if timer.name not in known}


def carry_over(machine: "MachineFrame", old: State, periods: dict[str | None, float]) -> None:
    """After an upgrade. Timers are matched by name, and keep their deadlines; the new ones start now."""
    state, new = machine.state, machine.current
    old_names = [timer.name for timer in old.timers]
    slots, due = dict(zip(old_names, state.timers, strict=True)), state.due
    positions = {timer.name: index for index, timer in enumerate(new.timers)}
    stop(machine)
    state.timers = [slots.get(timer.name) or StateTimerState() for timer in new.timers]
    state.due = [[after, positions[old_names[index]]] for after, index in due if old_names[index] in positions]
    attach(machine)
    for name, period_sec in periods.items():
        _arm(machine, positions[name], period_sec)


def _arm(machine: "MachineFrame", index: int, period_sec: float) -> None:
    slot, core = machine.state.timers[index], machine.run.core
    slot.timeout_sec = period_sec
    delay_sec = core.delay_of_round(_place_of(machine, index), period_sec) if core.rounds else period_sec
    slot.timer = core.set_timer(delay_sec, partial(_fired, machine, index))


def _place_of(machine: "MachineFrame", index: int) -> str:
    return f"{machine.task.place} {machine.state.state} {index}"


def _fired(machine: "MachineFrame", fired: int) -> None:
    state, core = machine.state, machine.run.core
    due_us = getattr(state.timers[fired].timer, "due_us", 0)
    # Those due together go in the order of their declaration, whichever was armed first.
    for index, slot in enumerate(state.timers):
        if slot.timer is not None and slot.timer.due_us == due_us:
            core.timers.cancel(slot.timer)
            core.rounds.ended(_place_of(machine, index))
            slot.timer = None
            state.due.append([core.mailbox.last_number, index])
    machine.rouse()
