"""A steps workflow as a program tree."""

from collections.abc import Iterator
from functools import partial
from typing import Any, TypedDict

from callboard.spec.errors import InvalidDocument, Position, Problem, WorkflowError
from callboard.spec.program.document import Catalog, Document
from callboard.spec.program.tree import (
    Branches,
    Handler,
    Intake,
    Join,
    Locals,
    Loop,
    Output,
    Program,
    Routine,
    Set,
    Task,
    Tasks,
    Value,
    Variables,
)
from callboard.spec.source.source_file import Path, SourceFile
from callboard.spec.steps import agents, nodes
from callboard.spec.steps.actions import MATCHER, OAUTH_TOOLS, TABLE
from callboard.spec.steps.checks import NUMBER, PROPERTIES, REQUIRED, STEP_KEYS, Checker
from callboard.spec.steps.columns import fields_measured, fields_read
from callboard.spec.steps.properties import Properties, Visible, is_reserved
from callboard.spec.steps.references import paths_in
from callboard.spec.wording import brief, suggesting

_STRATEGIES = ("stop_on_error", "fail_fast", "continue_on_error")
_DEFINITION_KEYS = ("actions", "condition", "schedule")
_TOPICS = {"PbotApproval": "approval", "PbotForm": "form"}
_OAUTH_REQUIRED = {"gmail_send": ("to",), "slack_post": ("channel", "text")}


class _Common(TypedDict):
    place: str
    position: Position
    kind: str
    name: str


class _StepFields(_Common):
    index: int
    top_index: int
    is_in_loop: bool
    properties: Properties
    result_is_read: bool


def compile_workflow(source: SourceFile) -> Document:
    return _Compiler(source).document()


def _intake(given: Any) -> dict[str, Any]:
    if given is not None and not isinstance(given, dict):
        raise WorkflowError(f"the input must be an object, not {brief(given)}", "ValidationError")
    return {"input": given or {}}


def _outputs(written: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in written.items() if not is_reserved(name)}


def _run_output(variables: Variables, _: Locals) -> Any:
    context = variables.layers[-1]
    return {"status": context[nodes.STATUS]} if nodes.STATUS in context else _outputs(context)


def _entry(variables: Variables, **fields: Any) -> dict[str, Any]:
    return {"index": next(layer[nodes.ITEM_INDEX] for layer in variables.layers if nodes.ITEM_INDEX in layer), **fields}


def _success(variables: Variables, _: Locals) -> Any:
    return _entry(variables, success=True, result=_outputs(variables.layers[0]))


def _failure(variables: Variables, _: Locals) -> Any:
    error = variables.layers[0]["_"]
    return _entry(variables, success=False, error={key: error[key] for key in ("error_type", "error_message")})


class _Compiler:
    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.check = Checker(source)
        self.tasks: dict[str, Task] = {}
        self.named: list[tuple[str, Path, dict[str, Any] | None]] = []
        """The steps and tools that name an action or an activity, with a step's properties."""
        self.neighbours: list[str] = []
        """Names of the definitions that it uses."""

    def document(self) -> Document:
        source, check, path = self.source, self.check, ("definition",)
        name = check.name(source.data, "name")
        definition = check.field(source.data, (), "definition", dict, required=True)
        if definition is None:
            raise InvalidDocument(source.problems)
        check.spelling(definition, path, _DEFINITION_KEYS)
        for key in filter(source.data.__contains__, _DEFINITION_KEYS):
            source.report_misreading((key,), f"{key!r} has no effect here", "move it into 'definition'", of_key=True)
        main = nodes.Workflow(
            place="definition",
            position=source.position((*path, "condition"), of_key=True),
            kind="condition",
            fields_read=fields_read(definition),
            fields_measured=fields_measured(definition),
            gate=self.test(definition, path, 0),
            children=self.steps(check.field(definition, path, "actions", list, required=True), (*path, "actions")),
            is_quiet=True,
            raw_is_read=False,
        )
        schedule = check.schedule(definition)
        if source.problems:
            raise InvalidDocument(source.problems)
        body = Routine(
            intake=Intake(_intake), main=self.add(main), output=Value(_run_output), position=source.position(())
        )
        program = Program(place="", name=name, metadata={}, body=body, functions={}, neighbours={}, schedule=schedule)
        return Document(
            programs={"": program},
            tasks=self.tasks,
            constant_refs=tuple(dict.fromkeys(self.neighbours)),
            misreadings=tuple(source.misreadings),
            language="steps",
            check_links=partial(_check_links, source, self.named),
        )

    def add(self, task: Any) -> Any:
        self.tasks[task.place] = task
        return task

    def test(self, holder: dict[str, Any], path: Path, top_index: int) -> Value | None:
        if not holder.get("condition") and isinstance(holder.get("condition"), dict | None):
            return None
        test = self.check.condition(holder["condition"], (*path, "condition"))
        return test and Value(lambda variables, _: test(Visible(variables, top_index)))

    def steps(self, written: list[Any] | None, path: Path, outer: tuple[str, int] | None = None) -> tuple[Task, ...]:
        """`outer` is the number of the loop that they are in, and the index of its top-level step."""
        compiled = (self.chain(step, (*path, index), index, outer) for index, step in enumerate(written or ()))
        return tuple(task for task in compiled if task is not None)

    def chain(self, written: Any, path: Path, index: int, outer: tuple[str, int] | None) -> Task | None:
        """A step, with its filter and all that follow from `onFalse`."""
        arms: list[tuple[Value | None, Task]] = []
        while written is not None or not arms:
            if not isinstance(written, dict):
                self.source.report(path, f"a step is an object with 'type' and 'properties', not {brief(written)}")
                return None
            guard = self.check.field(written, path, "filter", dict) or {}
            self.check.only_keys(written, path, "a step", STEP_KEYS)
            self.check.only_keys(guard, (*path, "filter"), "a filter", ("condition",))
            if guard and "condition" not in guard:
                self.source.report((*path, "filter"), "a filter holds its test under 'condition'")
            test = self.test(guard, (*path, "filter"), outer[1] if outer else index)
            if (step := self.step(written, path, index, outer)) is None:
                return None
            arms.append((test, self.add(step)))
            written, path = written.get("onFalse") or None, (*path, "onFalse")
        test, first = arms[0]
        if test is None:
            return first
        choice = Branches(**_beside(first, "filter"), arms=tuple(arms), is_quiet=True, result_is_read=False)
        return self.add(choice)  # type: ignore[no-any-return]

    def step(self, step: dict[str, Any], path: Path, index: int, outer: tuple[str, int] | None) -> Task | None:
        check, inside = self.check, (*path, "properties")
        kind = check.field(step, path, "type", str, required=True)
        written = check.field(step, path, "properties", dict, required=True)
        if kind is None or written is None:
            return None
        check.output_names(step, path, "outputKey")
        check.output_names(written, inside, "outputKey")
        if written.get("outputKey") is None and step.get("outputKey") is not None:
            written = written | {"outputKey": step["outputKey"]}
        check.require(written, inside, REQUIRED.get(kind, ()))
        if kind in REQUIRED:  # An action can replace any other type, so those are checked with the links.
            check.property_names(kind, written, inside)
        number = f"{outer[0]}.*.{index}" if outer else str(index)
        fields = _StepFields(
            place="/".join(map(str, path)),
            position=self.source.position(path),
            kind=kind,
            name=f"{number} {kind}",
            index=index,
            top_index=outer[1] if outer else index,
            is_in_loop=outer is not None,
            properties=Properties(written),
            result_is_read=False,
        )
        if kind == "loop":
            check.output_names(written, inside, "result_key")
            mode = check.choice(written, inside, "mode", ("foreach", "react"))
            if mode == "foreach":
                return self.foreach(written, inside, number, fields)
            return self.react(written, inside, fields) if mode else None
        if kind in _TOPICS:
            check.property(written, inside, "expected_keys", list)
            check.property(written, inside, "ttl_seconds", NUMBER)
            check.property(written, inside, "reminder_intervals", list)
            return nodes.Question(**fields, topic=_TOPICS[kind])
        check.data_properties(kind, written, inside)
        if kind not in (MATCHER, TABLE):
            self.named.append((kind, (*path, "type"), written))
            self.neighbours.append(kind)
        if isinstance(written.get("table"), str):
            self.neighbours.append(written["table"])
        return nodes.Act(**fields)

    def foreach(self, written: dict[str, Any], path: Path, number: str, fields: _StepFields) -> Task:
        check = self.check
        check.require(written, path, ("items_path",))
        check.output_names(written, path, "item_variable_name")
        check.property(written, path, "collect_results", bool)
        limit = check.property(written, path, "max_concurrency", NUMBER)
        if limit is not None and (limit < 1 or limit != int(limit)):
            self.source.report(
                (*path, "max_concurrency"), f"'max_concurrency' must be 1 or more and whole, not {limit}"
            )
        listed = check.field(written, path, "actions_to_execute", list, required=True)
        steps = self.steps(listed, (*path, "actions_to_execute"), (number, fields["top_index"]))
        collects = bool(written.get("collect_results"))
        around = Task(place=fields["place"], position=fields["position"], kind="loop", name=fields["name"])
        body = Tasks(
            **_beside(around, "item"),
            children=steps,
            output=Output(data=Value(_success)) if collects else None,
            is_quiet=True,
            raw_is_read=False,
            result_is_read=collects,
        )
        if check.choice(written, path, "failure_strategy", _STRATEGIES) == "continue_on_error":
            entry = Set(**_beside(around, "failed"), writes=(), output=Output(data=Value(_failure)), is_quiet=True)
            body.on_error = Handler(catch=True, do=self.add(entry))
        loop = partial(
            Loop,
            # They are the loop's own from here on, so that a snapshot holds them once.
            items=Value(lambda variables, _: variables.layers[0].pop(nodes.ITEMS)),
            item_name=written.get("item_variable_name") or "item",
            index_name=nodes.ITEM_INDEX,
            do=self.add(body),
            is_quiet=True,
            raw_is_read=collects,
        )
        limit_value = Value(lambda variables, _: variables.layers[0][nodes.LIMIT])
        return nodes.ForEach(
            **fields,
            in_order=self.add(loop(**_beside(around, "in_order"))),
            at_once=self.add(loop(**_beside(around, "at_once"), join=Join.ALL, limit=limit_value)),
        )

    def react(self, written: dict[str, Any], path: Path, fields: _StepFields) -> Task:
        self.check.require(written, path, ("objective",))
        self.check.spelling(written.get("on_stuck"), (*path, "on_stuck"), agents.OnStuck.__struct_fields__)
        for index, entry in enumerate(written["tools"] if isinstance(written.get("tools"), list) else ()):
            self.check.spelling(entry, (*path, "tools", index), agents.Tool.__struct_fields__)
        known = {name: value for name, value in written.items() if not any(paths_in(value))}
        try:
            for tool in agents.read_settings(known | {"objective": ""}).declared:
                assert tool.name is not None
                self.neighbours.append(tool.name)
                if tool.type == "action" and tool.name not in (MATCHER, TABLE, agents.RUN_WORKFLOW):
                    self.named.append((tool.name, (*path, "tools"), None))
        except WorkflowError as error:
            self.source.report(path, error.error_message)
        return nodes.Agent(**fields)


def _beside(task: Task, part: str) -> _Common:
    """For a task that is a part of a step."""
    return _Common(place=f"{task.place}/{part}", position=task.position, kind=part, name=task.label)


def _check_links(
    source: SourceFile, named: list[tuple[str, Path, dict[str, Any] | None]], catalog: Catalog
) -> Iterator[Problem]:
    for name, path, written in named:
        required: tuple[str, ...] = ()
        trial, inside = source.afresh(), (*path[:-1], "properties")
        check = Checker(trial)
        if (document := catalog.action(name)) is not None:
            action = document.entry.body.main
            assert isinstance(action, nodes.Registered)
            required = tuple(field for field in REQUIRED.get(action.kind, ()) if action.written.get(field) is None)
            check.data_properties(action.kind, action.written | (written or {}), inside)
            if action.kind in PROPERTIES:
                check.property_names(action.kind, written or {}, inside, (read[0] for read in paths_in(action.written)))
        elif name in OAUTH_TOOLS:
            required = _OAUTH_REQUIRED[name]
            check.property_names(name, written or {}, inside)
        elif (activity := catalog.activity(name)) is not None:
            required = tuple(sorted(activity.required))
        else:
            close = source.closest(name, [*REQUIRED, *OAUTH_TOOLS, *catalog.callables])
            hint = suggesting(close) or "publish its action's file, or load its Python file"
            yield Problem(source.position(path), f"unknown {'tool' if written is None else 'step type'} {name!r}", hint)
        yield from trial.problems + trial.misreadings
        for field in required:
            if written is not None and field not in written:
                yield Problem(source.position(path), f"{name!r} lacks the required property {field!r}")
