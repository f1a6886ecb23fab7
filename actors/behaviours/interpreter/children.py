"""Finding the workflow that a task names, and preparing its start."""

from typing import Any

from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.interpreter import fields
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Event, Failure, Lineage, ProgramRef, Start, printable
from callboard.actors.behaviours.nesting import callers_above_detached, check_room_for_child
from callboard.actors.behaviours.world import World
from callboard.spec.program.refs import Ref, parse_ref
from callboard.spec.program.tree import Arguments, ByText, Child, Embedded, Source, Value
from callboard.spec.values import codec
from callboard.spec.values.storable import keep


def find(source: Source, scope: Scope, world: World) -> ProgramRef:
    check_room_for_child(scope.activation.callers)
    return _look_up(source, scope, world)


def _look_up(source: Source, scope: Scope, world: World) -> ProgramRef:
    caller = scope.activation.definition
    if isinstance(source, Embedded):
        return ProgramRef(caller.ref.digest, source.place, caller.ref.texts)
    if isinstance(source, ByText):
        written = source.texts.evaluate(scope, {})
        texts = [written] if isinstance(written, str) else written
        if not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
            raise fields.misfit("contents_yaml", "text, or a list of texts", written, "WorkflowSpecError")
        built = ProgramRef(caller.ref.digest, "", tuple(map(printable, texts)))
        found = world.check(built) or built
    else:
        ref = parse_ref(source.ref.evaluate(scope, {}))
        if ref.namespace is None and ref.package is None and ref.name in caller.program.neighbours:
            return ProgramRef(caller.ref.digest, caller.program.neighbours[ref.name], caller.ref.texts)
        if ref == Ref(caller.program.name) and caller.ref.texts:
            return caller.ref  # It was built at run time, and is published nowhere.
        found = world.resolve(ref, caller.ref)
    if isinstance(found, Failure):
        raise found.error()
    return found


def inherited_info(overrides: dict[str, Value], scope: Scope) -> dict[str, Any]:
    info: dict[str, Any] = keep(
        scope.activation.info | {key: item.evaluate(scope, {}) for key, item in overrides.items()}
    )
    return info


def first_events(task: Child, scope: Scope, core: Core) -> tuple[Event, ...]:
    if task.entity_arguments is None:
        return ()
    written = fields.mapping("entity_workflow_args", task.entity_arguments.evaluate(scope, {}))
    if written.get("signal_name") is None and written.get("signal_input") is None:
        return ()
    signal = fields.mapping("signal_input", written.get("signal_input"))
    event = core.new_event(
        fields.as_text("signal_name", written.get("signal_name"), DEFAULT_TOPIC),
        fields.as_text("event_type", signal.get("event_type"), None),
        codec.checked_payload(signal.get("data")),
        codec.checked_payload(fields.mapping("metadata", signal.get("metadata"))),
    )
    return (event,)


def prepare_start(
    source: Source,
    arguments: Arguments,
    info: dict[str, Value],
    events: tuple[Event, ...],
    scope: Scope,
    core: Core,
    *,
    is_nested: bool = True,
) -> Start:
    caller = scope.activation
    callers = caller.callers if is_nested else callers_above_detached(caller.callers, core.world)
    check_room_for_child(callers)
    program = _look_up(source, scope, core.world)
    lineage = Lineage(
        caller.run_info()["trace_id"],
        (*callers, caller.definition.name),
        codec.checked_payload(inherited_info(info, scope)),
        core.labels,
    )
    if arguments.takes_any:
        return Start(program, codec.to_payload(arguments.value.evaluate(scope, {})), lineage, events)
    return Start(program, codec.checked_payload(fields.arguments(arguments, scope, core.observer)), lineage, events)
