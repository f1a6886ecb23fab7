"""Reads a `*.test.yaml` suite into cases that are ready to run, or refuses it with all its problems."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from callboard.actors.behaviours.messages import DEFAULT_TOPIC
from callboard.client.definitions import Definitions
from callboard.client.handle import new_event
from callboard.sources.files import read_text
from callboard.spec.errors import InvalidDocument, Position, Refused, WorkflowError
from callboard.spec.expressions import compile_condition, compile_value
from callboard.spec.program.tree import ByText, Child, Destination, Emit, Task, Value, Write, is_reserved
from callboard.spec.source import source_file, yaml_source
from callboard.spec.wfspec.constants import with_constants
from callboard.spec.wfspec.reader import Reader
from callboard.spec.wfspec.writes import Target, parse_target
from callboard.testing import models
from callboard.testing.checks import Assertion, Checks, Names, OutputCheck, Wanted
from callboard.testing.rewriting import Call, named_tasks
from callboard.testing.scripted_events import ScriptedEvent
from callboard.testing.subjects import Subject, document_of, find_subject

_LATEST_EVENT_SEC = 1e10


class TaskMock(Struct, frozen=True):
    position: Position
    result: Value
    is_checked: bool
    """False if its task can only be in a document that is built at run time."""


class Case(Struct, frozen=True, kw_only=True):
    id: str
    position: Position
    subject: Subject | None
    """None if the case is skipped."""
    step_name: str | None
    """The task of a unit test."""
    is_verbose: bool
    input: dict[str, Any]
    setup: tuple[Write, ...]
    """The input of a unit test, which is evaluated in the workflow's context."""
    mocks: dict[tuple[str, str], TaskMock]
    """By workflow and task name."""
    events: list[ScriptedEvent]
    checks: Checks


def read_suite(path: Path, extras: Sequence[Path], published: Callable[[], Definitions]) -> list[Case]:
    """Raises Refused."""
    text = read_text(path)
    reader = Reader(yaml_source.read_source(text, str(path)), ())
    suite, subject = reader.shapes.read(models.Suite, reader.source.data, ()), None
    is_named = suite.wfspec.name is not None or suite.wfspec.content is not None
    if is_named and not suite.skip:
        try:
            subject = find_subject(suite.wfspec, reader.source, text, extras, published)
        except InvalidDocument as invalid:
            reader.source.problems += invalid.problems
    cases = list(_SuiteReader(reader, suite, subject).cases())
    if problems := reader.source.problems + reader.source.misreadings:
        raise InvalidDocument(problems)
    return cases


class _SuiteReader:
    def __init__(self, reader: Reader, suite: models.Suite, subject: Subject | None) -> None:
        self.reader = reader
        self.suite = suite
        self.subject = subject
        data = reader.kept(suite.test_data, ("test_data",)) or {}
        self.shared: dict[str, Any] = {"test_data": data} | data

    @cached_property
    def tasks(self) -> dict[str, dict[str, Task]]:
        """By workflow and task name."""
        assert self.subject is not None
        found: dict[str, dict[str, Task]] = {}
        for document in map(document_of, self.subject.publications):
            found |= {program.name: found.get(program.name, {}) for program in document.programs.values()}
            for program, task in named_tasks(document):
                found[program.name][task.label] = task
        return found

    @cached_property
    def constants(self) -> dict[str, dict[str, Any]]:
        """By workflow."""
        assert self.subject is not None
        programs = (each for found in self.subject.publications for each in document_of(found).programs.values())
        return {each.name: found for each in programs if isinstance(found := each.metadata.get("constants"), dict)}

    @cached_property
    def builds_documents(self) -> bool:
        assert self.subject is not None
        tasks = (task for document in map(document_of, self.subject.publications) for task in document.tasks.values())
        starters = (task.entity if isinstance(task, Emit) else task for task in tasks if isinstance(task, Child | Emit))
        return any(starter is not None and isinstance(starter.source, ByText) for starter in starters)

    def cases(self) -> Iterator[Case]:
        suite = self.suite
        if suite.test_type is not None:
            is_unit = suite.test_type == "unit-test"
            own, other = ("test_groups", "test_cases") if is_unit else ("test_cases", "test_groups")
            if suite.has(other):
                message = f"a suite of the type {suite.test_type!r} has {own!r}, not {other!r}"
                self.reader.report((other,), message, of_key=True)
            elif not suite.has(own):
                self.reader.report((own,), f"the document lacks the required field {own!r}", of_key=True)
        yield from self.listed(suite.test_cases, None)
        for group in suite.test_groups:
            if self.subject is not None and not group.skip:
                entry = document_of(self.subject.entry)
                names = [task.label for owner, task in named_tasks(entry) if not owner.place]
                if group.step_name not in names:
                    self.report_unknown_task(group, entry.entry.name, group.step_name, names)
            yield from self.listed(group.test_cases, group)

    def listed(self, cases: list[models.Case], group: models.Group | None) -> Iterator[Case]:
        ids: dict[str, source_file.Path] = {}
        for case in cases:
            self.reader.claim(str(case.id), (*case.at, "id"), ids, "id")
            levels = [level for level in (self.suite, group, case) if level is not None]
            subject = None if any(level.skip for level in levels) else self.subject
            step_name = None if group is None else group.step_name
            is_wfspec = subject is not None and document_of(subject.entry).language == "wfspec"
            setup = self.setup(case) if is_wfspec and group is not None else ()
            given = {} if setup else self.value(case.input, (*case.at, "input"))
            if not isinstance(given, dict):
                self.reader.report((*case.at, "input"), "'input' must be a mapping, or name one in 'test_data'")
            yield Case(
                id=str(case.id),
                position=self.reader.source.position(case.at),
                subject=subject,
                step_name=step_name,
                is_verbose=any(level.verbose for level in levels),
                input=given,
                setup=setup,
                mocks={} if subject is None else self.mocks(case, step_name, subject),
                events=[self.event(event) for event in case.events],
                checks=self.checks(case.expect),
            )

    def value(self, written: Any, path: source_file.Path) -> Any:
        """Text is evaluated only if it reads `test_data`. Other braces are the workflow's own data, and stay."""
        if isinstance(written, dict):
            return {key: self.value(item, (*path, key)) for key, item in written.items()}
        if isinstance(written, list):
            return [self.value(item, (*path, index)) for index, item in enumerate(written)]
        expression = compile_value(written, lambda *_: None)
        if self.shared.keys().isdisjoint(expression.names or ()):
            return self.reader.kept(written, path)
        try:
            return Names(self.shared).value_of(expression)
        except WorkflowError as error:
            self.reader.report(path, f"{error.error_type}: {error}")
            return {}

    def computed(self, written: Any, path: source_file.Path, workflow: str, modifiers: tuple[str, ...] = ()) -> Value:
        """For a run to evaluate. Shared values hide its variables, as that workflow's constants do."""
        value = compile_value(written, self.reader.reporter(path), modifiers=modifiers)
        return with_constants(value, self.constants.get(workflow, {}) | self.shared)

    def setup(self, case: models.Case) -> tuple[Write, ...]:
        assert self.subject is not None
        writes, workflow = [], document_of(self.subject.entry).entry.name
        for key, written in case.input.items() if isinstance(case.input, dict) else ():
            path = (*case.at, "input", key)
            target = parse_target(self.reader, key, path) if "#" in key else Target(key)
            if not is_reserved(target.name):
                value = self.computed(written, path, workflow, target.modifiers)
                writes.append(
                    Write(name=target.name, destination=Destination.CONTEXT, value=value, logged=target.logged)
                )
        return tuple(writes)

    def mocks(self, case: models.Case, step_name: str | None, subject: Subject) -> dict[tuple[str, str], TaskMock]:
        reader, mocks = self.reader, {}
        claimed: dict[str, dict[str, source_file.Path]] = {}
        for mock in case.mocks:
            keys = [key for key in ("_", "_raw_output") if key in mock.raw]
            if len(keys) != 1:
                reader.report((*mock.at, "_"), "a mock needs its result under '_', and only there", of_key=True)
                continue
            name = mock.step_name if mock.wfspec_name else mock.step_name or step_name
            if name is None:
                reader.report((*mock.at, "step_name"), "this mock lacks a 'step_name'", of_key=True)
                continue
            workflow = mock.wfspec_name or document_of(subject.entry).entry.name
            reader.claim(name, mock.at, claimed.setdefault(workflow, {}), "mock of")
            is_checked = workflow in self.tasks or not self.builds_documents
            if is_checked:
                self.check_target(mock, workflow, name)
            result = self.computed(mock.raw[keys[0]], (*mock.at, keys[0]), workflow)
            mocks[workflow, name] = TaskMock(reader.source.position(mock.at), result, is_checked)
        return mocks

    def check_target(self, mock: models.Mock, workflow: str, name: str) -> None:
        reader = self.reader
        if (tasks := self.tasks.get(workflow)) is None:
            hint = reader.source.suggestion(workflow, self.tasks)
            reader.report((*mock.at, "wfspec_name"), f"there is no workflow {workflow!r}", hint)
        elif name not in tasks:
            self.report_unknown_task(mock, workflow, name, [key for key in tasks if isinstance(tasks[key], Call)])
        elif not isinstance(tasks[name], Call):
            message = f"{name!r} is a {tasks[name].kind!r} task, and only 'activity' and 'workflow' tasks can be mocked"
            reader.report((*mock.at, "step_name"), message)

    def report_unknown_task(self, at: models.Mock | models.Group, workflow: str, name: str, known: list[str]) -> None:
        owners = [other for other, tasks in self.tasks.items() if name in tasks and isinstance(at, models.Mock)]
        hint = f"{owners[0]!r} has, so add 'wfspec_name: {owners[0]}'" if owners else None
        message = f"{workflow!r} has no task with the task_name {name!r}"
        self.reader.report((*at.at, "step_name"), message, hint or self.reader.source.suggestion(name, known))

    def event(self, written: models.Event) -> ScriptedEvent:
        data, metadata = (self.value(getattr(written, key), (*written.at, key)) for key in ("data", "metadata"))
        parts = (written.topic or DEFAULT_TOPIC, written.event_type, data, metadata, written.event_id)
        try:
            new_event(*parts, 0)
        except Refused as refusal:
            self.reader.report(written.at, str(refusal))
        return ScriptedEvent(min(written.at_sec, _LATEST_EVENT_SEC), *parts)

    def checks(self, expect: models.Expect) -> Checks:
        reader, position = self.reader, self.reader.source.position
        outputs, assertions = [], []
        for index, item in enumerate(expect.output):
            for name, written in item.items():
                path = (*expect.at, "output", index, name)
                expected = compile_value(written, reader.reporter(path))
                outputs.append(OutputCheck(position(path, of_key=True), name, expected))
        for index, written in enumerate(expect.assert_):
            place = (*expect.at, "assert", index)
            condition = compile_condition(written, reader.reporter(place))
            assertions.append(Assertion(position(place), str(written).strip(), condition))
        if expect.error and expect.terminate:
            reader.report(expect.terminate.at, "a run cannot both fail and terminate", "keep one", of_key=True)
        error, terminate = (
            None
            if end is None
            else Wanted(position(end.at, of_key=True), {key: end.raw[key] for key in end.raw if end.has(key)})
            for end in (expect.error, expect.terminate)
        )
        return Checks(position(expect.at, of_key=True), self.shared, outputs, assertions, error, terminate)
