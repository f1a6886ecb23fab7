"""A task's action, as the ordinary tasks that carry it out."""

from collections.abc import Callable, Iterable
from datetime import UTC, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any

from msgspec import Struct

from callboard.spec.errors import WorkflowError
from callboard.spec.expressions.structures import constant
from callboard.spec.expressions.surroundings import now
from callboard.spec.program.tree import (
    Activity,
    Arguments,
    ByRef,
    Child,
    EventFilter,
    Join,
    Loop,
    Task,
    Tasks,
    Value,
    WaitFor,
)
from callboard.spec.routes import times
from callboard.spec.routes.config import Deferred, Setting, excerpt, secrets_read
from callboard.spec.routes.evaluation import Evaluate, Names, as_list, evaluator, shown
from callboard.spec.routes.nodes import EXTERNAL_TOPIC, External, Spawn
from callboard.spec.routes.reader import Reader
from callboard.spec.routes.responses import STATUS, Responses, read_responses
from callboard.spec.routes.schema_reader import SchemaReader
from callboard.spec.routes.schemas import Schema
from callboard.spec.routes.syntax import Node
from callboard.spec.source.source_file import Path
from callboard.spec.values import decimals
from callboard.spec.values.long_numbers import LongNumber
from callboard.spec.values.storable import keep

FETCH = "routes.fetch"
REPLY_FIELDS = ("status", "headers")
CHILD_KINDS = ("child", "child_map", "child_list")

CHILD_KEYS = ("name", "version", "input", "result_schema")
# For each type of action its keys, and how many of the first are required
ACTION_KEYS: dict[str, tuple[tuple[str, ...], int]] = {
    "fetch": (("url", "method", "headers", "query", "body", "accepted_status", "responses", "result_schema"), 1),
    "delay": (("for", "until", "tz"), 0),
    "child": (CHILD_KEYS, 1),
    "child_map": (("children",), 1),
    "child_list": (("name", "over", "version", "result_schema"), 2),
    "external": (("input", "result_schema"), 0),
    "activity": (("name", "input", "result_schema"), 1),
}
_FETCH_TIMEOUT_SEC = 30
_ITEM = "item"
_LONGEST_MS = 10**18


class Use(Struct, frozen=True):
    """A child, as it has to be checked against its definition."""

    name: str
    version: str | None
    path: Path
    input: Node
    spawn: Spawn


class Action(Struct):
    kind: str = "task"
    task: Task | None = None
    schema: Schema | None = None
    slots: list[tuple[str, Node]] = []
    """Each of its shapes, under its key. Both kinds of time are under `duration`."""
    uses: list[Use] = []
    parts: list[Task] = []
    responses: Responses | None = None
    reply_fields: tuple[str, ...] = ()
    """What a fetch gives beside the body. With none, its result is the bare body."""


def value_of(evaluate: Evaluate) -> Value:
    return Value(lambda variables, _: evaluate(variables.layers[-1]))


def storable(value: Any) -> Any:
    try:
        return keep(value)
    except WorkflowError as error:
        raise decimals.failure(error.error_message) from None


def outgoing(evaluate: Evaluate, long_form: Callable[[Decimal], Any] = LongNumber) -> Evaluate:
    """For a value that leaves the run."""
    return lambda names: decimals.portable(storable(evaluate(names)), long_form)


def as_arguments(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise decimals.failure(f"an activity's input must be an object, not {shown(value)}")
    return value


def _milliseconds(value: Any, key: str) -> int:
    if not decimals.is_whole(value) or (value < 0 and key == "for"):
        raise decimals.failure(
            f"{key!r} must be whole milliseconds{' from 0' if key == 'for' else ''}, not {shown(value)}"
        )
    return int(max(-_LONGEST_MS, min(value, _LONGEST_MS)))


def _positive(seconds: Evaluate) -> Evaluate:
    def evaluate(names: Names) -> Any:
        if (found := seconds(names)) <= 0:
            raise decimals.failure("the timeout is zero")
        return found

    return evaluate


class ActionReader:
    """Reads one task's `action` and `timeout`."""

    def __init__(
        self, reader: Reader, schemas: SchemaReader, settings: list[Setting], task: dict[str, Any], path: Path
    ) -> None:
        self.reader = reader
        self.schemas = schemas
        self.settings = settings
        self.task = task
        self.task_path = path
        self.path = (*path, "action")
        self.action = Action()
        self._own_names: set[str] = set()

    def read(self, afterwards: Iterable[Node]) -> Action:
        """`afterwards` are the task's output and cases. Of a reply, only what they read is stored."""
        reader, action, path = self.reader, self.action, self.path
        self._own_names = {
            name for node in afterwards for read in node.paths() if read[0] == "self" for name in read[1:2]
        }
        written = reader.field(self.task, self.task_path, "action", dict)
        kind = None if written is None else written.get("type")
        if written is not None and (not isinstance(kind, str) or kind not in ACTION_KEYS):
            message = "an action needs 'type'" if kind is None else f"unknown action type {shown(kind)}"
            reader.report((*path, "type"), message, reader.source.suggestion(str(kind), ACTION_KEYS))
            return action
        if self.task.get("timeout") is not None and kind not in ("fetch", "activity", "external"):
            reader.report((*self.task_path, "timeout"), "only a fetch, an activity and an external take a 'timeout'")
        if kind is not None:
            keys, required = ACTION_KEYS[kind]
            reader.mapping(written, path, f"a {kind} action", ("type", *keys), *keys[:required])
            action.kind = kind
            action.schema = None if kind in CHILD_KINDS else self.schemas.optional(written, path, "result_schema")
            action.task = getattr(self, kind)(written)
        return action

    def part(self, cls: Callable[..., Any], place: str, **fields: Any) -> Any:
        task = cls(
            place=f"tasks/{self.task_path[1]}/{place}",
            position=self.reader.source.position(self.task_path),
            kind=self.action.kind,
            name=str(self.task.get("id")),
            is_quiet=True,
            **fields,
        )
        self.action.parts.append(task)
        return task

    def slot(self, holder: dict[str, Any], path: Path, key: str, default: Any = None) -> Node:
        node = self.reader.shape(holder, path, key, default)
        self.action.slots.append((key, node))
        return node

    def call(self, name: str, shape: Any, node: Node, evaluate: Evaluate, known: Evaluate, **fields: Any) -> Any:
        """`shape` is what may read secrets, and `known` gives the rest of the input."""
        secrets, paths = secrets_read(node, self.settings), list(node.paths())

        def arguments(names: Names) -> Any:
            if secrets:
                return Deferred(shape, secrets, excerpt(names, paths), known(names)).stored()
            return as_arguments(evaluate(names)) | known(names)

        return self.part(
            Activity,
            "action",
            activity_type=name,
            arguments=Arguments(value_of(arguments)),
            unsafe_to_repeat=self.task.get("only_once") is True,
            is_deferred=bool(secrets),
            **fields,
        )

    def fetch(self, written: dict[str, Any]) -> Any:
        defaults: dict[str, Any] = {"url": "", "headers": {}, "body": None, "method": "POST", "accepted_status": []}
        url, headers, body, method, accepted = (self.slot(written, self.path, *entry) for entry in defaults.items())
        for status in accepted.parts if accepted.operation == "list" else ():
            if status.operation == "constant" and isinstance(status.value, str) and not STATUS.fullmatch(status.value):
                self.reader.report(
                    status.at or self.path, f"{status.value!r} in accepted_status is not like 404 or 4xx"
                )
        request = Node("object", ("url", "headers", "body"), (url, headers, body))
        if written.get("query") is not None:
            request = Node(
                "object", (*request.value, "query"), (*request.parts, self.slot(written, self.path, "query"))
            )
        shape = {key: defaults[key] if written.get(key) is None else written[key] for key in request.value}
        rest = evaluator(Node("object", ("method", "accepted_status"), (method, accepted)))
        timeout, task_id = _positive(self.timeout() or (lambda _: _FETCH_TIMEOUT_SEC)), self.task.get("id")
        about_reply = self.reply(written, accepted)

        def known(names: Names) -> Any:
            return rest(names) | {"task": task_id, "timeout_sec": timeout(names)} | about_reply

        return self.call(FETCH, shape, request, evaluator(request), known, policy={})

    def reply(self, written: dict[str, Any], accepted: Node) -> dict[str, Any]:
        """What a fetch has to be told of its reply."""
        action = self.action
        action.responses = read_responses(self.reader, self.schemas, written, self.path, accepted)
        if action.responses is None and self._own_names.isdisjoint(REPLY_FIELDS):
            return {}
        action.reply_fields = REPLY_FIELDS if "headers" in self._own_names else ("status",)
        bodies = action.responses and {key: schema is not None for key, schema in action.responses.bodies.items()}
        return {"reply_fields": list(action.reply_fields), "has_body": bodies}

    def activity(self, written: dict[str, Any]) -> Any:
        node, policy = self.slot(written, self.path, "input", {}), {"max_attempts": constant(1)}
        if (timeout := self.timeout()) is not None:
            policy["timeout_sec"] = value_of(_positive(timeout))
        name = self.reader.field(written, self.path, "name", str) or ""
        return self.call(
            name, written.get("input"), node, outgoing(evaluator(node), float), lambda _: {}, policy=policy
        )

    def delay(self, written: dict[str, Any]) -> Any:
        return self.part(WaitFor, "action", timeout_sec=value_of(self.wait(written, self.path)))

    def external(self, written: dict[str, Any]) -> Any:
        timeout = self.timeout()
        return self.part(
            External,
            "action",
            event=EventFilter(topic=constant(EXTERNAL_TOPIC), event_type=constant(str(self.task.get("id")))),
            timeout_sec=timeout and value_of(timeout),
            input=value_of(outgoing(evaluator(self.slot(written, self.path, "input")))),
            schema=self.action.schema,
        )

    def child(self, written: dict[str, Any], path: Path | None = None, key: str | None = None) -> Any:
        node = self.slot(written, path or self.path, "input", {})
        given = evaluator(node)
        inputs = value_of(lambda names: [storable(given(names))])
        return self.spawn(written, path or self.path, key, node, value_of(outgoing(given)), inputs)

    def child_map(self, written: dict[str, Any]) -> Any:
        children, entries = [], self.reader.field(written, self.path, "children", dict)
        if entries == {}:
            self.reader.report((*self.path, "children"), "'children' must not be empty")
        for key in sorted(entries or ()):
            path = (*self.path, "children", key)
            children.append(
                self.child(self.reader.mapping(entries[key], path, "a child", CHILD_KEYS, "name"), path, key)
            )
        return self.part(Tasks, "action", children=tuple(children), join=Join.SETTLED)

    def child_list(self, written: dict[str, Any]) -> Any:
        node = self.slot(written, self.path, "over", [])
        over = evaluator(node)
        items = value_of(lambda names: as_list(storable(over(names))))
        given = Value(lambda variables, _: decimals.portable(variables.layers[0][_ITEM], LongNumber))
        child = self.spawn(written, self.path, None, node, given, items)
        return self.part(Loop, "action", items=items, item_name=_ITEM, join=Join.SETTLED, do=child)

    def spawn(
        self, written: dict[str, Any], path: Path, key: str | None, node: Node, given: Value, inputs: Value
    ) -> Any:
        name, number = (
            self.reader.field(written, path, "name", str) or "",
            self.reader.field(written, path, "version", int),
        )
        if "/" in name:
            self.reader.report((*path, "name"), f"{name!r} is not a process's name")
        if number is not None and not 0 <= number < 10**9:
            self.reader.report((*path, "version"), f"{number} is not a version")
        version = str(number) if number else None
        task = self.part(
            Child,
            f"children/{len(self.action.uses)}",
            source=ByRef(constant(f"{version}/{name}" if version else name)),
            mode="sync",
            arguments=Arguments(given, takes_any=True),
            policy={},
            info={},
        )
        spawn = Spawn(
            key=key, source=task.source, inputs=inputs, schema=self.schemas.optional(written, path, "result_schema")
        )
        self.action.uses.append(Use(name, version, path, node, spawn))
        return task

    def timeout(self) -> Evaluate | None:
        written, path = self.task.get("timeout"), (*self.task_path, "timeout")
        if not isinstance(written, dict):
            return None if written is None else self.time_of("for", self.task, self.task_path, "timeout", UTC)
        self.reader.mapping(written, path, "a timeout", ACTION_KEYS["delay"][0])
        if "until" in written and self.action.kind != "external":
            self.reader.report((*path, "until"), "only an external's timeout takes 'until'", "write 'for'", of_key=True)
        return self.wait(written, path)

    def wait(self, written: dict[str, Any], path: Path) -> Evaluate:
        keys, zone = [key for key in ("for", "until") if written.get(key) is not None], UTC
        if len(keys) != 1:
            self.reader.report(path, "exactly one of 'for' and 'until' is needed")
            return lambda _: 0
        try:
            return self.time_of(keys[0], written, path, keys[0], times.parse_zone(str(written.get("tz") or zone)))
        except ValueError as error:
            self.reader.report((*path, "tz"), str(error))
            return lambda _: 0

    def time_of(self, way: str, holder: dict[str, Any], path: Path, key: str, zone: tzinfo) -> Evaluate:
        """Gives the seconds from now."""
        written = holder[key]
        if isinstance(written, str) and not written.lstrip().startswith("$:"):
            try:
                if way == "for":
                    span = times.parse_span(written)
                    moment: times.Moment = partial(span.after, zone)
                    problem = times.length_problem(written, span.milliseconds)
                else:
                    moment, problem = times.parse_until(written, zone), times.step_problem(written)
                if problem is not None:
                    self.reader.misread((*path, key), problem)
            except ValueError as error:
                self.reader.report((*path, key), str(error), "a computed one is written `$: milliseconds`")
            return lambda _: moment(start := now()).timestamp() - start.timestamp()
        node = self.reader.shape(holder, path, key)
        self.action.slots.append(("duration", node))
        evaluate = evaluator(node)
        if way == "for":
            return lambda names: _milliseconds(evaluate(names), way) / 1000
        return lambda names: _milliseconds(evaluate(names), way) / 1000 - now().timestamp()
