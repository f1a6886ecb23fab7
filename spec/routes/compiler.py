"""A process as a program tree."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from callboard.spec.errors import InvalidDocument, Problem, WorkflowError
from callboard.spec.program.document import ActivityUse, Catalog, Document
from callboard.spec.program.refs import name_problem
from callboard.spec.program.tree import Activity, Intake, Program, Routine, Task
from callboard.spec.routes.actions import CHILD_KINDS, ActionReader, Use, outgoing, value_of
from callboard.spec.routes.checks import Checks, Draft
from callboard.spec.routes.config import Setting, configuration, read_settings
from callboard.spec.routes.evaluation import evaluator
from callboard.spec.routes.nodes import Process, Visit, matches
from callboard.spec.routes.reader import Reader
from callboard.spec.routes.routing import Routing
from callboard.spec.routes.schema_reader import SchemaReader
from callboard.spec.routes.schemas import Misfit, Schema
from callboard.spec.routes.types import Type
from callboard.spec.source.source_file import SourceFile

PROCESS_KEYS = ("name", "tasks", "input_schema", "config_schema", "$defs", "output")
TASK_KEYS = ("id", "action", "output", "switch", "on_error", "timeout", "only_once")


def compile_process(source: SourceFile) -> Document:
    reader = Reader(source)
    written = reader.mapping(source.data, (), "the document", PROCESS_KEYS, "name", "tasks")
    name = reader.field(written, (), "name", str)
    if name is not None and (problem := name_problem(name)):
        reader.report(("name",), problem)
    schemas = SchemaReader(reader)
    input_schema, config_schema = (schemas.optional(written, (), key) for key in ("input_schema", "config_schema"))
    schemas.finish()
    settings = read_settings(reader, name, config_schema) if config_schema and not source.problems else []
    drafts, output = _read_tasks(reader, schemas, settings), reader.shape(written, (), "output")
    schemas.finish()
    if source.problems:  # Types would only be guesses.
        raise InvalidDocument(source.problems)
    declared = {key: schema.type for key, schema in (("input", input_schema), ("config", config_schema)) if schema}
    checks = Checks(reader, drafts, declared, settings)
    output_types = checks.run(output)
    if source.problems:
        raise InvalidDocument(source.problems)

    main = Process(
        place="tasks",
        position=source.position(("tasks",), of_key=True),
        kind="tasks",
        is_quiet=True,
        visits={draft.id: _visit(source, draft) for draft in drafts},
        input_schema=input_schema,
        output_types=output_types,
    )
    configure = partial(configuration, config_schema, settings) if config_schema else None
    intake = Intake(partial(_context, input_schema), configure, is_typed=True)
    body = Routine(
        intake=intake, main=main, output=value_of(outgoing(evaluator(output))), position=source.position(("output",))
    )
    tasks: list[Task] = [main, *main.visits.values(), *(part for draft in drafts for part in draft.action.parts)]
    uses = [use for use, _ in checks.child_inputs]
    return Document(
        programs={"": Program(place="", name=name, metadata={}, body=body, functions={}, neighbours={})},
        tasks={task.place: task for task in tasks},
        activity_uses=tuple(_activity_use(source, draft) for draft in drafts if draft.action.kind == "activity"),
        constant_refs=tuple(dict.fromkeys(use.name for use in uses)),
        misreadings=tuple(source.misreadings),
        language="routes",
        pinned=tuple(dict.fromkeys(use.name for use in uses if use.version is None)),
        check_links=partial(_check_children, reader, drafts, checks.child_inputs),
    )


def _context(schema: Schema | None, given: Any) -> dict[str, Any]:
    if schema is None:
        return {"outputs": {}}
    is_omitted = given is None and "null" not in schema.type.kinds
    try:
        return {"input": schema.conform({} if is_omitted else given), "outputs": {}}
    except Misfit as misfit:
        raise WorkflowError(misfit.describe("input"), "engine.input") from None


def _read_tasks(reader: Reader, schemas: SchemaReader, settings: list[Setting]) -> list[Draft]:
    listed = reader.field(reader.source.data, (), "tasks", list)
    if listed == []:
        reader.report(("tasks",), "'tasks' must not be empty")
    tasks = [
        reader.mapping(task, ("tasks", n), "a task", TASK_KEYS, "id", "switch") for n, task in enumerate(listed or ())
    ]
    ids = [reader.field(task, ("tasks", index), "id", str) for index, task in enumerate(tasks)]
    routing, drafts, seen = Routing(reader, [name or "" for name in ids]), [], set()
    for index, (name, task) in enumerate(zip(ids, tasks, strict=True)):
        path = ("tasks", index)
        if name is not None and name in ("", "end", "next"):
            reader.report((*path, "id"), f"{name!r} cannot be an id")
        elif name is not None and name in seen:
            reader.report((*path, "id"), "an earlier task has this id too")
        seen.add(name)
        output = None if task.get("output") is None else reader.shape(task, path, "output")
        arms, cases = routing.arms(task, path)
        action = ActionReader(reader, schemas, settings, task, path).read([output, *cases] if output else cases)
        rules = routing.rules(task, path, has_children=action.kind in CHILD_KINDS)
        drafts.append(Draft(id=name, path=path, action=action, output=output, arms=arms, cases=cases, rules=rules))
    return drafts


def _visit(source: SourceFile, draft: Draft) -> Visit:
    return Visit(
        place=f"tasks/{draft.path[1]}",
        position=source.position(draft.path),
        kind=draft.action.kind,
        name=draft.id,
        action=draft.action.task,
        schema=draft.action.schema,
        responses=draft.action.responses,
        has_reply_fields=bool(draft.action.reply_fields),
        spawns=tuple(use.spawn for use in draft.action.uses),
        shape=evaluator(draft.output) if draft.output else None,
        arms=tuple(draft.arms),
        rules=tuple(draft.rules),
    )


def _activity_use(source: SourceFile, draft: Draft) -> ActivityUse:
    task, path, given = draft.action.task, (*draft.path, "action"), dict(draft.action.slots)["input"]
    assert isinstance(task, Activity)
    parts = dict(zip(given.value, given.parts, strict=True)) if given.operation == "object" else {}
    fields = {key: source.position((*path, "input", key), of_key=True) for key in parts}
    position = source.position((*path, "name"))
    return ActivityUse(
        activity_type=task.activity_type,
        position=position,
        fields=fields if given.operation == "object" else None,
        constants={key: part.value for key, part in parts.items() if part.operation == "constant"},
        computed={key: part.text for key, part in parts.items() if part.operation == "text"},
    )


def _check_children(
    reader: Reader, drafts: list[Draft], inputs: list[tuple[Use, Type]], catalog: Catalog
) -> Iterator[Problem]:
    raised: dict[int, set[str] | None] = {}  # By task. None if a child is in another language.

    for use, given in inputs:
        found = catalog.workflow(use.name, use.version)
        child = None if isinstance(found, str) else found.entry.body.main
        if isinstance(found, str):
            yield reader.problem((*use.path, "name"), found)
        if not isinstance(child, Process):
            raised[use.path[1]] = None
            continue
        if (codes := raised.setdefault(use.path[1], set())) is not None:
            codes |= child.raised
        if child.input_schema and (misfit := child.input_schema.could_miss(given, narrows=False)):
            yield reader.problem(use.input.at or use.path, f"for {use.name!r}, {misfit.describe('input')}")
        schema = use.spawn.schema
        misfits = (schema.could_miss(output, narrows=True) for output in child.output_types) if schema else ()
        if misfit := next(filter(None, misfits), None):
            message = f"{use.name!r} could miss the result_schema: its {misfit.describe('output')}"
            yield reader.problem((*use.path, "result_schema"), message)
    for index, codes in raised.items():
        for number, rule in enumerate(drafts[index].rules if codes is not None else ()):
            for pattern in rule.patterns:
                if codes is not None and not any(matches(pattern, code) for code in codes):
                    hint = f"it can raise {', '.join(sorted(codes))}" if codes else "a rule in the child must raise it"
                    path = ("tasks", index, "on_error", number, "code")
                    yield reader.problem(path, f"no child raises a code that matches {pattern!r}", hint)
