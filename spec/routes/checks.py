"""Follows the routes to learn what each expression can read, and checks every expression against that."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from callboard.spec.routes import types
from callboard.spec.routes.actions import Action, Use
from callboard.spec.routes.config import Setting, secrets_read
from callboard.spec.routes.inference import NUMBERS, Inference
from callboard.spec.routes.nodes import Arm, Rule
from callboard.spec.routes.reader import Reader
from callboard.spec.routes.syntax import Node
from callboard.spec.routes.types import ANY, INTEGER, NEVER, NULL, STRING, Type, union
from callboard.spec.source.yaml_source import Path

_ERROR = types.object_of(
    {"code": STRING, "message": STRING, "task": STRING, "child_index": INTEGER, "child_key": STRING},
    ("child_index", "child_key"),
)
_ERROR_BIT = 1
_MOST_WIDENINGS = 12
_NO_SCHEMA = "the action has no result_schema; give it one, or {} to carry the result unread"
_TAKE_SECRETS = {"fetch": ("url", "headers", "body"), "activity": ("input",)}


class Draft(Struct, kw_only=True, eq=False):
    """A task that has been read."""

    id: str
    path: Path
    action: Action
    output: Node | None
    arms: list[Arm]
    cases: list[Node]
    rules: list[Rule]

    @property
    def bit(self) -> int:
        return int(2 << self.path[1])

    def exits(self) -> Iterator[tuple[str | None, int]]:
        """Where control can go, None being the end, and what is set on the way."""
        for parts, bit in ((self.arms, self.bit), (self.rules, _ERROR_BIT)):
            yield from ((part.route.goto, bit) for part in parts if part.route and part.route.code is None)


class _Known(Struct, frozen=True):
    """The tasks that have completed at some point, and whether an error has been routed, as bits."""

    maybe: int
    surely: int

    def with_bit(self, bit: int) -> "_Known":
        return _Known(self.maybe | bit, self.surely | bit)


class Checks:
    def __init__(self, reader: Reader, drafts: list[Draft], declared: dict[str, Type], settings: list[Setting]) -> None:
        self.reader = reader
        self.drafts = {draft.id: draft for draft in drafts}
        self.declared = declared
        """`input` and `config`, if they are."""
        self.settings = settings
        self.arrivals = self._follow_routes(drafts[0])
        self.outputs = {draft.id: NEVER for draft in drafts if draft.output is not None}
        self.child_inputs: list[tuple[Use, Type]] = []

    def run(self, output: Node) -> tuple[Type, ...]:
        """Gives the types of the document's output."""
        self._infer_outputs()
        for draft in self.drafts.values():
            if draft.id in self.arrivals:
                self._check_task(draft)
            else:
                self.reader.report((*draft.path, "id"), "no route reaches this task", "remove it, or add a goto to it")
        self._refuse_secrets(output)
        exits = ((name, *leaving) for name in self.arrivals for leaving in self.drafts[name].exits())
        endings = dict.fromkeys(self.arrivals[name].with_bit(bit) for name, target, bit in exits if target is None)
        anywhere = _ERROR_BIT
        for ending in endings:
            anywhere |= ending.maybe
        scopes = (_Scope(self, ending, anywhere=anywhere) for ending in endings)
        return tuple(Inference(scope, self.reader.report).type_of(output) for scope in scopes)

    def _follow_routes(self, first: Draft) -> dict[str, _Known]:
        arrivals, pending = {first.id: _Known(0, 0)}, deque([first.id])
        while pending:
            name = pending.popleft()
            for target, bit in self.drafts[name].exits():
                if target is not None:
                    coming = arrivals[name].with_bit(bit)
                    old = arrivals.get(target, coming)
                    new = _Known(old.maybe | coming.maybe, old.surely & coming.surely)
                    if new != arrivals.get(target):
                        arrivals[target] = new
                        pending.append(target)
        return arrivals

    def _infer_outputs(self) -> None:
        """Outputs feed each other round loops, so their types are widened until none changes."""
        widenings: Counter[str] = Counter()
        is_settled = False
        while not is_settled:
            is_settled = True
            for name, known in self.arrivals.items():
                draft = self.drafts[name]
                if draft.output is None or widenings[name] > _MOST_WIDENINGS:
                    continue
                found = Inference(_Scope(self, known, draft), lambda *_: None).type_of(draft.output)
                if (wider := union(self.outputs[name], found)) != self.outputs[name]:
                    widenings[name] += 1
                    self.outputs[name], is_settled = ANY if widenings[name] > _MOST_WIDENINGS else wider, False

    def _check_task(self, draft: Draft) -> None:
        known, report, action = self.arrivals[draft.id], self.reader.report, draft.action
        before = Inference(_Scope(self, known), report)
        given = {node: self._check_slot(before, action.kind, key, node) for key, node in action.slots}
        self.child_inputs += [(use, given[use.input]) for use in action.uses]
        if draft.output is not None:
            self._refuse_secrets(draft.output)
            Inference(_Scope(self, known, draft), report).type_of(draft.output)
        after = Inference(_Scope(self, known, draft, is_in_switch=True), report)
        for case in draft.cases:
            self._refuse_secrets(case)
            after.slot(case, "a case", "boolean")

    def _check_slot(self, inference: Inference, kind: str, key: str, node: Node) -> Type:
        """For `over`, it gives the type of an element."""
        if key not in _TAKE_SECRETS.get(kind, ()):
            self._refuse_secrets(node)
        at = node.at or ()
        if key in ("url", "method"):
            return inference.slot(node, f"the {key}", "string")
        if key == "duration":
            return inference.slot(node, "a duration or time", *NUMBERS)
        if key == "over":
            listed = inference.slot(node, "the value of 'over'", "array")
            return listed.items or listed
        if key == "accepted_status":
            items = inference.slot(node, "the accepted_status", "array", "null").items
            return inference.demand(items or NEVER, node.text, at, 'in accepted_status, written like "404"', "string")
        if key == "headers":
            fields = inference.slot(node, "the headers", "object").fields
            written = dict(zip(node.value, node.parts, strict=True)) if node.operation == "object" else {}
            for name, found in (fields.named | {"*": fields.others or NEVER}).items() if fields else ():
                text = written[name].text if name in written else f"{node.text}.{name}"
                inference.demand(found, text, at, f"the header {name!r}", "string")
            return NEVER
        if kind == "activity":
            return inference.slot(node, "an activity's input", "object", "unknown")
        return inference.type_of(node)

    def _refuse_secrets(self, node: Node) -> None:
        for secret in secrets_read(node, self.settings):
            hint = "a secret may be used only in a fetch's url, headers and body, and in an activity's input"
            self.reader.report(node.at or (), f"config.{secret.name} is secret, and this would store it", hint)


class _Scope:
    def __init__(
        self, checks: Checks, known: _Known, task: Draft | None = None, *, is_in_switch: bool = False, anywhere: int = 0
    ) -> None:
        self.checks = checks
        self.task = task
        self.is_in_switch = is_in_switch
        self.is_revisited = task is not None and bool(known.maybe & task.bit)
        self.known = known.with_bit(task.bit) if task and is_in_switch else known
        self.anywhere = anywhere
        """In the document's output: what some other ending has, and is null in this one."""

    def type_at(self, path: tuple[Any, ...]) -> Type | str | None:
        match path:
            case ("outputs",):
                found = {name: self._output(name) for name in self.checks.outputs}
                return types.object_of({name: type_ for name, type_ in found.items() if isinstance(type_, Type)})
            case ("outputs", name):
                return self._output(name)
            case ("error",):
                return self._as_known(_ERROR_BIT, _ERROR) or "no on_error rule leads here"
            case ("self", *_) if self.task is None:
                return "self exists only in a task's output and switch; an action reads its last output from outputs"
            case ("self",):
                found = {name: self._own(name) for name in ("result", "previous", "output")}
                if isinstance(found["result"], str):
                    return found["result"]
                return types.object_of({name: type_ for name, type_ in found.items() if isinstance(type_, Type)})
            case ("self", name):
                return self._own(name)
            case ("self", "result", key) if self.task and self.task.action.kind == "child_map":
                schemas = {use.spawn.key: use.spawn.schema for use in self.task.action.uses}
                schema = schemas.get(key)
                return schema.type if schema else _NO_SCHEMA if key in schemas else f"there is no child {key!r}"
            case ("input" | "config" as name,):
                return self.checks.declared.get(name) or f"the document has no {name}_schema"
            case (_,):
                return "the names are input, config, outputs, self and error"
        return None

    def _as_known(self, bit: int, found: Type) -> Type | None:
        if self.known.maybe & bit:
            return found if self.known.surely & bit else union(found, NULL)
        return NULL if self.anywhere & bit else None

    def _output(self, name: str) -> Type | str:
        if name not in self.checks.outputs:
            return f"the task {name!r} has no 'output'" if name in self.checks.drafts else f"there is no task {name!r}"
        found = self._as_known(self.checks.drafts[name].bit, self.checks.outputs[name])
        return found or f"no route completes the task {name!r} before this"

    def _own(self, name: str) -> Type | str:
        assert self.task is not None
        own = self.checks.outputs.get(self.task.id)
        if name == "result":
            return _result_of(self.task.action)
        if name not in ("previous", "output"):
            return "self has result, previous and output; a status is told by the code http.<status> in on_error"
        if own is None:
            return "the task has no 'output'"
        if name == "output":
            return own if self.is_in_switch else "it exists only in the task's switch"
        return union(own, NULL) if self.is_revisited else "no route from the task's switch leads back to it"


def _result_of(action: Action) -> Type | str:
    if action.kind in ("task", "delay"):
        return NULL
    schemas = {use.spawn.key or "": use.spawn.schema for use in action.uses} or {"": action.schema}
    found = {key: schema.type for key, schema in schemas.items() if schema is not None}
    if len(found) < len(schemas):
        return _NO_SCHEMA
    if action.kind == "child_map":
        return types.object_of(found)
    return types.list_of(found[""]) if action.kind == "child_list" else found[""]
