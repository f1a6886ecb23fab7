"""Follows the routes to learn what each expression can read, and checks every expression against that."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from callboard.spec.routes import types
from callboard.spec.routes.actions import REPLY_FIELDS, Action, Use
from callboard.spec.routes.config import Setting, secrets_read
from callboard.spec.routes.inference import NUMBERS, Inference
from callboard.spec.routes.nodes import Arm, Rule
from callboard.spec.routes.reader import Reader
from callboard.spec.routes.responses import STATUSES
from callboard.spec.routes.syntax import Node
from callboard.spec.routes.types import ANY, INTEGER, NEVER, NULL, STRING, Type, union
from callboard.spec.source.source_file import Path

_ERROR = {"code": STRING, "message": STRING, "task": STRING, "child_index": INTEGER, "child_key": STRING}
_REPLY = {"status": INTEGER, "headers": types.object_of({}, others=STRING)}
_CODES_WITHOUT_BODY = (
    *("http.timeout", "http.disconnected", "pre.error", "pre.timeout", "only_once.interrupted"),
    *("output.parse", "output.too_large", "output.invalid"),
)
_IN_A_QUERY = ("string", "boolean", *NUMBERS, "null")
_ERROR_BIT = 1
_MOST_WIDENINGS = 12
_NO_SCHEMA = "the action has no result_schema; give it one, or {} to carry the result unread"
_TAKE_SECRETS = {"fetch": ("url", "headers", "query", "body"), "activity": ("input",)}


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

    def error_data(self) -> dict[int, Type]:
        """The type of `error.data` after each rule that can catch a declared body, by the rule's place."""
        if (responses := self.action.responses) is None:
            return {}
        found: dict[int, Type] = {}
        statuses = [status for status in STATUSES if responses.may_end(status, accepted=False)]
        others = list(_CODES_WITHOUT_BODY)
        for index, rule in enumerate(self.rules):
            caught = [status for status in statuses if rule.matches(f"http.{status}")]
            if any(map(responses.schema_for, caught)):
                found[index] = union(responses.type_for(caught), NULL if any(map(rule.matches, others)) else NEVER)
            statuses = sorted({*statuses} - {*caught})
            others = [code for code in others if not rule.matches(code)]
        return found


_DataSource = tuple[str, int] | None
"""A task and the place of its rule. None stands for all the rules that give no `error.data`."""


class _Known(Struct, frozen=True):
    """The tasks that have completed at some point, and whether an error has been routed, as bits."""

    maybe: int
    surely: int
    data_from: frozenset[_DataSource] = frozenset()
    """The rules that may have routed the latest error."""

    def with_bit(self, bit: int) -> "_Known":
        return _Known(self.maybe | bit, self.surely | bit, self.data_from)

    def after_rule(self, source: _DataSource) -> "_Known":
        return _Known(self.maybe | _ERROR_BIT, self.surely | _ERROR_BIT, frozenset({source}))


class Checks:
    def __init__(self, reader: Reader, drafts: list[Draft], declared: dict[str, Type], settings: list[Setting]) -> None:
        self.reader = reader
        self.drafts = {draft.id: draft for draft in drafts}
        self.declared = declared
        """`input` and `config`, if they are."""
        self.settings = settings
        self.error_data: dict[_DataSource, Type] = {
            (draft.id, index): found for draft in drafts for index, found in draft.error_data().items()
        }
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
        exits = (leaving for name, known in self.arrivals.items() for leaving in self._exits(name, known))
        endings = dict.fromkeys(known for target, known in exits if target is None)
        anywhere = _ERROR_BIT
        for ending in endings:
            anywhere |= ending.maybe
        scopes = (_Scope(self, ending, anywhere=anywhere) for ending in endings)
        return tuple(Inference(scope, self.reader.report).type_of(output) for scope in scopes)

    def _exits(self, name: str, known: _Known) -> Iterator[tuple[str | None, _Known]]:
        """Where control can go from a task, None being the end, and what is known there."""
        draft = self.drafts[name]
        yield from ((arm.route.goto, known.with_bit(draft.bit)) for arm in draft.arms if arm.route.code is None)
        for index, rule in enumerate(draft.rules):
            if rule.route is not None and rule.route.code is None:
                yield rule.route.goto, known.after_rule((name, index) if (name, index) in self.error_data else None)

    def _follow_routes(self, first: Draft) -> dict[str, _Known]:
        arrivals, pending = {first.id: _Known(0, 0)}, deque([first.id])
        while pending:
            name = pending.popleft()
            for target, coming in self._exits(name, arrivals[name]):
                if target is not None:
                    old = arrivals.get(target, coming)
                    new = _Known(old.maybe | coming.maybe, old.surely & coming.surely, old.data_from | coming.data_from)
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
        if key in ("headers", "query"):
            fields = inference.slot(node, f"the {key}", "object").fields
            written = dict(zip(node.value, node.parts, strict=True)) if node.operation == "object" else {}
            for name, found in (fields.named | {"*": fields.others or NEVER}).items() if fields else ():
                text = written[name].text if name in written else f"{node.text}.{name}"
                if key == "headers":
                    inference.demand(found, text, at, f"the header {name!r}", "string")
                else:
                    items = inference.demand(found, text, at, f"the parameter {name!r}", *_IN_A_QUERY, "array").items
                    inference.demand(items or NEVER, f"{text}[]", at, f"in the parameter {name!r}", *_IN_A_QUERY)
            return NEVER
        if kind == "activity":
            return inference.slot(node, "an activity's input", "object", "unknown")
        return inference.type_of(node)

    def _refuse_secrets(self, node: Node) -> None:
        for secret in secrets_read(node, self.settings):
            hint = "a secret may be used only in a fetch's url, headers, query and body, and in an activity's input"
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
                return self._as_known(_ERROR_BIT, self._error()) or "no on_error rule leads here"
            case ("error", "data") if self.known.maybe & _ERROR_BIT and not self._has_error_data():
                return "no rule that leads here catches a status whose body is declared in its fetch's responses"
            case ("self", *_) if self.task is None:
                return "self exists only in a task's output and switch; an action reads its last output from outputs"
            case ("self",):
                names = ("result", "previous", "output", *(self.task.action.reply_fields if self.task else ()))
                found = {name: self._own(name) for name in names}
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

    def _has_error_data(self) -> bool:
        return any(self.checks.error_data if self.anywhere else self.known.data_from)

    def _error(self) -> Type:
        sources = sorted(self.known.data_from, key=lambda source: source or ("", 0))
        data = union(*(self.checks.error_data.get(source, NULL) for source in sources))
        optional = ("child_index", "child_key", *(["data"] if "null" in data.kinds else ()))
        return types.object_of(_ERROR | ({"data": data} if self._has_error_data() else {}), optional)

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
        if name in REPLY_FIELDS:
            return _REPLY[name] if self.task.action.kind == "fetch" else "only a fetch has it"
        if name not in ("previous", "output"):
            return "self has result, previous and output, and after a fetch status and headers"
        if own is None:
            return "the task has no 'output'"
        if name == "output":
            return own if self.is_in_switch else "it exists only in the task's switch"
        return union(own, NULL) if self.is_revisited else "no route from the task's switch leads back to it"


def _result_of(action: Action) -> Type | str:
    if action.kind in ("task", "delay"):
        return NULL
    if action.responses is not None:
        return action.responses.result_type or "its responses declare no status that it accepts"
    schemas = {use.spawn.key or "": use.spawn.schema for use in action.uses} or {"": action.schema}
    found = {key: schema.type for key, schema in schemas.items() if schema is not None}
    if len(found) < len(schemas):
        return _NO_SCHEMA
    if action.kind == "child_map":
        return types.object_of(found)
    return types.list_of(found[""]) if action.kind == "child_list" else found[""]
