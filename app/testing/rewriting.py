"""A case's changes to program trees. The interpreter runs the result as it would any other tree."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, structs

from callboard.spec.expressions import constant, mapping_of
from callboard.spec.program.document import Document
from callboard.spec.program.tree import (
    Activity,
    Arguments,
    CallFunction,
    Child,
    Locals,
    Loop,
    Program,
    Routine,
    Set,
    Task,
    Tasks,
    Value,
    Variables,
    Write,
)

Call = Activity | Child | CallFunction

# No document can write these names or places.
_MOCK = "~mock/"
_UNIT = "~unit/"

_GIVEN_RESULT = Value(lambda variables, _: variables.layers[-1][_MOCK])


def named_tasks(document: Document) -> Iterator[tuple[Program, Task]]:
    """Each with the workflow that it belongs to, which may be one written inside the document."""
    innermost_first = sorted(document.programs, key=len, reverse=True)
    for task in document.tasks.values():
        if task.name is not None:
            owner = next(place for place in innermost_first if not place or task.place.startswith(f"{place}/"))
            yield document.programs[owner], task


def with_mocks(document: Document, results: Mapping[tuple[str, str], Value]) -> Document:
    """`results` are by workflow and task name.

    A mocked task becomes the call of a function that only gives the result, and keeps its input, output and guards.
    """
    stand_ins: dict[int, Task] = {}
    functions: dict[str, Routine] = {}
    added: dict[str, Task] = {}
    mocked_types = set()
    for program, task in named_tasks(document):
        if isinstance(task, Call) and (key := (program.name, task.label)) in results:
            place = _MOCK + task.place
            added[place] = Tasks(place=place, position=task.position, kind="mock", children=())
            functions[place] = Routine(main=added[place], output=_GIVEN_RESULT, position=task.position)
            common = {field: getattr(task, field) for field in Task.__struct_fields__}
            stand_ins[id(task)] = CallFunction(
                **common, function=place, arguments=_with_result(task.arguments, results[key])
            )
            mocked_types |= {task.activity_type} if isinstance(task, Activity) else set()
    if not stand_ins:
        return document
    programs, tasks = _rebuilt((document.programs, document.tasks), stand_ins, {})
    return structs.replace(
        document,
        programs={
            place: structs.replace(program, functions=program.functions | functions)
            for place, program in programs.items()
        },
        tasks=tasks | added,
        activity_uses=tuple(use for use in document.activity_uses if use.activity_type not in mocked_types),
    )


def _with_result(arguments: Arguments, result: Value) -> Arguments:
    """The result travels as one more argument, since those are evaluated in the task's own scope."""

    def evaluate(variables: Variables, local: Locals) -> Any:
        given = arguments.value.evaluate(variables, local)
        if not isinstance(given, dict | None) and not arguments.takes_any:
            return given  # It is refused, as the real call's would be.
        return (given if isinstance(given, dict) else {}) | {_MOCK: result.evaluate(variables, local)}

    return structs.replace(arguments, value=Value(evaluate, names=None, mutated=None))


def _rebuilt(part: Any, stand_ins: dict[int, Task], copies: dict[int, Any]) -> Any:
    """A copy, since compiled documents are shared. What occurs twice in it is still one object."""
    if isinstance(part, tuple):
        return tuple(_rebuilt(item, stand_ins, copies) for item in part)
    if isinstance(part, dict):
        return {key: _rebuilt(item, stand_ins, copies) for key, item in part.items()}
    if not isinstance(part, Struct) or isinstance(part, Value):
        return part
    if id(part) not in copies:
        source = stand_ins.get(id(part), part)
        copies[id(part)] = type(source)(**_rebuilt(structs.asdict(source), stand_ins, copies))
    return copies[id(part)]


def under_test(document: Document, step_name: str | None, setup: tuple[Write, ...]) -> Document:
    """The workflow, or just one of its tasks, with what the checks see as its output, under the key `seen`.

    So a `terminate_message` beside that key is the run's own, and not one that it passes on from a child. A single task
    is run after the writes of `setup`.
    """
    body, tasks = document.entry.body, document.tasks
    if step_name is not None:
        step = next(task for owner, task in named_tasks(document) if not owner.place and task.name == step_name)
        given = Set(place=f"{_UNIT}input", position=step.position, kind="input", writes=setup, is_quiet=True)
        # A container in a loop, so that an `exit`, a `break` or a `continue` has something to leave.
        container = Tasks(place=f"{_UNIT}tasks", position=step.position, kind="unit", children=(given, step))
        loop = Loop(
            place=f"{_UNIT}loop",
            position=step.position,
            kind="unit",
            items=constant([0]),
            item_name="__unit__",
            do=container,
        )
        context = Value(lambda variables, _: variables.layers[-1])
        body = structs.replace(body, main=loop, output=context, output_after_terminate=context)
        tasks = tasks | {given.place: given, container.place: container, loop.place: loop}
    body = structs.replace(
        body,
        output=mapping_of({"seen": body.output or constant({})}),
        output_after_terminate=mapping_of({"seen": body.output_after_terminate or constant({})}),
    )
    programs = document.programs | {"": structs.replace(document.entry, body=body)}
    return structs.replace(document, programs=programs, tasks=tasks)
