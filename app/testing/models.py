"""The shape of a `*.test.yaml` suite."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from callboard.spec.source.source_file import Path
from callboard.spec.wfspec.field_types import expected
from callboard.spec.wfspec.shape import Model


class Subject(Model):
    some_of = ("name", "content")

    name: str | None = None
    version: str | float | None = None
    content: str | dict[Any, Any] | None = None


class Mock(Model, rename={"result": "_", "raw_output": "_raw_output"}):
    step_name: str | None = None
    wfspec_name: str | None = None
    result: Any = None
    raw_output: Any = None
    """The same, as wfspec v1 named it."""


class Event(Model, kw_only=True, rename={"at": "path", "at_sec": "at"}):
    at: Path
    """Declared again so that it can be renamed, and leave the key `at` to the author."""
    at_sec: Annotated[float, expected("a number of seconds after the start, 0 or more", ge=0)] = 0
    topic: str | None = None
    event_type: str | None = None
    data: Any = None
    metadata: dict[str, Any] | None = None
    event_id: str | None = None


class ExpectedError(Model):
    error_type: str | None = None
    error_message: str | None = None


class ExpectedTermination(Model):
    terminate_message: str | None = None


class Expect(Model):
    output: Annotated[list[dict[str, Any]], expected("a list with a '- name: value' item for each check")] = []
    assert_: list[Any] = []
    error: ExpectedError | None = None
    terminate: ExpectedTermination | None = None


class Switches(Model, kw_only=True):
    skip: bool = False
    verbose: bool = False


class Case(Switches):
    id: str | int
    input: dict[str, Any] | str
    expect: Expect
    mocks: list[Mock] = []
    events: list[Event] = []


class Group(Switches):
    step_name: str
    test_cases: Annotated[list[Case], Meta(min_length=1)]


class Suite(Switches):
    hints = {"header": "this looks like a workflow; a suite has 'test_type', 'wfspec' and its cases"}

    test_type: Literal["integration-test", "unit-test"]
    wfspec: Subject
    test_data: dict[str, Any] = {}
    test_cases: Annotated[list[Case], Meta(min_length=1)] = []
    test_groups: Annotated[list[Group], Meta(min_length=1)] = []
