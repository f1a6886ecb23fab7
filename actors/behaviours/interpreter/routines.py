"""The frames that hold a context: the run's own workflow, a function, an inline child."""

from collections.abc import Mapping
from typing import Any

from callboard.actors.behaviours.interpreter import children, fields
from callboard.actors.behaviours.interpreter.frame import AGAIN, WAIT, Frame, Signal, Step, Unwinding
from callboard.actors.behaviours.interpreter.scope import Activation, Scope
from callboard.actors.behaviours.interpreter.stored import InlineState, MainState
from callboard.actors.behaviours.interpreter.writes import perform
from callboard.actors.behaviours.messages import CANCELLED, Failure, Outcome
from callboard.actors.behaviours.world import Definition, Observer, World
from callboard.spec.errors import Origin, WorkflowError
from callboard.spec.program.tree import CallFunction, Child, Intake, Routine, Task, is_reserved
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload
from callboard.spec.values.encoded_lists import folded
from callboard.spec.values.json_payload import exact_json_of, json_of
from callboard.spec.values.plain import packed
from callboard.spec.values.storable import keep
from callboard.spec.wording import brief


def fill_context(routine: Routine, given: Mapping[Any, Any], scope: Scope, observer: Observer) -> None:
    context = scope.context[0]
    try:
        perform(routine.context, scope, {}, observer)
    except WorkflowError as error:
        error.origin = Origin("context", routine.context_position or routine.position)
        raise
    for name, default in routine.defaults.items():
        if name not in given:
            context[name] = keep(default)
    for name, value in given.items():
        if not is_reserved(key := name if isinstance(name, str) else brief(name)):
            context[key] = value


def take_in(intake: Intake, given: Payload, scope: Scope, world: World) -> None:
    context = scope.context[0]
    context.update(intake.context(exact_json_of(given) if intake.is_typed else folded(given, json_of)))
    if intake.configuration is not None:
        found = world.configuration(scope.activation.definition.ref)
        if isinstance(found, Failure):
            raise found.error()
        context["config"] = codec.decode(found.values)


def _output_origin(routine: Routine) -> Origin:
    return Origin("output", routine.output_position or routine.position)


def _output(routine: Routine, scope: Scope, terminated: Signal | None, *, to_encode: bool = False) -> Any:
    scope.activation.root.clear()
    written = routine.output if terminated is None else routine.output_after_terminate
    try:
        value = {} if written is None else written.evaluate(scope, {})
        output = keep(packed(value) if to_encode else value)
    except WorkflowError as error:
        error.origin = _output_origin(routine)
        raise
    if terminated is None:
        return output
    return (output if isinstance(output, dict) else {"result": output}) | {"terminate_message": terminated.argument}


class MainFrame(Frame[Task, MainState]):
    """The bottom of a run. Its task is only there to give it a position."""

    __slots__ = ("routine",)
    stands_for_task = False

    def __init__(self, run: Any, fiber: Any, state: MainState) -> None:
        run.core.trace_id = state.lineage.trace_id
        definition = run.core.world.definition(state.program)
        activation = Activation(
            definition=definition,
            root=state.variables,
            callers=state.lineage.callers,
            info=codec.decode(state.lineage.info),
            run_info=self._run_info,
            restart=self._restart,
        )
        self.routine: Routine = definition.program.body
        super().__init__(run, fiber, self.routine.main, Scope.of(activation, state.context), state)

    def start(self) -> Step:
        try:
            self._restart(False, is_first=True)
        except WorkflowError as error:
            return self.recover(self.run.trail.dead_end(error))
        return self.routine.main

    def resume(self, value: Any) -> Step:
        if self.state.is_winding_down:
            self.run.stop(CANCELLED)
            return WAIT
        if self.state.is_restarting:
            self.state.is_restarting = False
            return self.routine.main
        return self._complete(None)

    def become(self, definition: Definition) -> None:
        self.state.program, self.scope.activation.definition = definition.ref, definition
        self.routine = definition.program.body
        self.task = self.routine.main

    def recover(self, unwinding: Unwinding) -> Step:
        if isinstance(unwinding, WorkflowError):
            self.run.trail.add(self, unwinding)
            self.run.stop(Outcome("failed", failure=Failure.of(unwinding)))
            return WAIT
        if unwinding.kind == "terminate":
            return self._complete(unwinding)
        try:
            self._restart(unwinding.argument)
        except WorkflowError as error:
            return self.recover(self.run.trail.dead_end(error))
        self.state.is_restarting = True
        return AGAIN

    def _complete(self, terminated: Signal | None) -> Step:
        try:
            output = codec.checked_payload(_output(self.routine, self.scope, terminated, to_encode=True))
        except WorkflowError as error:
            error.origin = _output_origin(self.routine)  # Folded lists are measured only once they are encoded.
            return self.recover(self.run.trail.dead_end(error))
        self.run.stop(Outcome("completed", output))
        del self.scope, self.inner  # They refer back to this frame, which would keep the whole run for the collector.
        return WAIT

    def _restart(self, keep_context: bool, is_first: bool = False) -> None:
        state = self.state
        state.restarted = not is_first
        state.variables.clear()
        self.run.calls.cancel_announced()
        if not keep_context:
            state.context.clear()
            if self.routine.intake is None:
                fill_context(self.routine, codec.decode(state.input) or {}, self.scope, self.run.core.observer)
            else:
                take_in(self.routine.intake, state.input, self.scope, self.run.core.world)
                self.run.core.observer.context_made(state.context)

    def _run_info(self) -> dict[str, Any]:
        state = self.state
        return {
            "workflow_id": self.run.core.id,
            "trace_id": state.lineage.trace_id,
            "is_continue_as_new": state.restarted,
        }


class InlineFrame(Frame[CallFunction | Child, InlineState]):
    __slots__ = ("routine",)

    def start(self) -> Step:
        task, scope, core = self.task, self.scope, self.run.core
        if isinstance(task, Child):
            self.state.program = children.find(task.source, scope, core.world)
            self.state.info = children.inherited_info(task.info, scope)
            if self.state.info.get("enable_otel_trace"):
                core.observer.happened("trace_enabled", {})
        elif task.function in scope.activation.functions:
            chain = " -> ".join((*scope.activation.functions, task.function))
            raise WorkflowError(f"a function cannot call itself: {chain}", "RecursionError")
        given = fields.arguments(task.arguments, scope, core.observer)
        if isinstance(task, Child):
            for event in children.first_events(task, scope, core):
                self.run.post.post_to_self(event)
        self.rejoin()
        if self.routine.intake is None:
            fill_context(self.routine, given, self.inner, core.observer)
        else:
            take_in(self.routine.intake, codec.encode(given), self.inner, core.world)
        return self.routine.main

    def rejoin(self) -> None:
        state, caller = self.state, self.scope.activation
        activation = Activation(
            definition=caller.definition,
            root=state.variables,
            callers=caller.callers,
            info=caller.info,
            run_info=caller.run_info,
            is_foreign=caller.is_foreign,
        )
        if isinstance(self.task, CallFunction):
            activation.functions = (*caller.functions, self.task.function)
            self.routine = caller.definition.program.functions[self.task.function]
            self.inner = Scope.of(activation, state.context, self.scope.machine_info)
            return
        assert state.program is not None
        activation.definition = self.run.core.world.definition(state.program)
        activation.callers = (*caller.callers, caller.definition.name)
        activation.info = state.info
        activation.is_foreign |= activation.definition.document is not caller.definition.document
        self.routine = activation.definition.program.body
        self.inner = Scope.of(activation, state.context)

    def resume(self, value: Any) -> Step:
        return self._complete(None)

    def recover(self, unwinding: Unwinding) -> Step:
        if isinstance(unwinding, Signal) and unwinding.kind == "terminate":
            return self._complete(unwinding)
        raise unwinding

    def _complete(self, terminated: Signal | None) -> Step:
        try:
            output = _output(self.routine, self.inner, terminated)
            # Long numbers and folded lists must reach the caller as they would from a run of its own.
            return output if self.routine.intake is None else codec.decode(codec.encode(output))
        except WorkflowError as error:
            raise self.run.trail.dead_end(error) from None
