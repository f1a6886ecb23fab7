"""The activity call that carries out a step, and where its result goes."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from callboard.spec.errors import WorkflowError
from callboard.spec.program.activities import SECRET_PATHS
from callboard.spec.steps.conditions import paths_tested
from callboard.spec.steps.nodes import Act, Registered
from callboard.spec.steps.pairs import matched_and_unmatched
from callboard.spec.steps.presets import within
from callboard.spec.steps.properties import (
    Part,
    Properties,
    Visible,
    joined,
    output_name,
    own_parts,
    parts_of,
    secret_paths,
)
from callboard.spec.steps.references import MISSING, excerpt, look_up, reference_in, template_parts

MATCHER, TABLE = "matcher", "custom-table"
MATCHER_OUTPUTS = {
    "outputMatched": "matched",
    "outputUnmatchedLeft": "unmatchedLeft",
    "outputUnmatchedRight": "unmatchedRight",
}
MATCHER_FIELDS = ("left", "right", "matchOn", "tolerance", "dateWindowDays", "fuzzyThreshold", "descriptionKey")
TABLE_FIELDS = ("table", "operation", "keys", "values", "fields", "where", "key_fields")
LLM_FIELDS = ("model", "max_tokens", "max_completion_tokens", "reasoning_effort", "temperature")
OAUTH_TOOLS = {"gmail_send": ("to", "subject", "body", "cc", "bcc"), "slack_post": ("channel", "text", "thread_ts")}
ACCOUNT = "__oauth_account__"

_SIDES = ("left", "right")
_NO_PRESETS = Properties({})


class Plan(Struct, frozen=True):
    activity_type: str
    arguments: dict[str, Any]
    output_key: str | None
    outputs: Callable[[Any], dict[str, Any]] | None = None
    """Turns the activity's result into the step's, whose keys are then written one by one."""


def plan_for(step: Act, action: Registered | None, visible: Visible) -> Plan:
    """Raises NeedsDocument and WorkflowError."""
    kind = step.kind if action is None else action.kind
    if kind in (MATCHER, TABLE):
        presets = _NO_PRESETS if action is None else action.presets
        sides = _SIDES if kind == MATCHER and step.writes_at_the_top else ()
        given = step.properties.resolve(visible, but=("rules",), folded=sides)
        unset = [name for name, written in presets.written.items() if written is None]
        replaced = unset if step.is_tool else given
        preset = presets.resolve(
            visible.given(given, is_from_model=step.is_tool), but=("rules", *replaced), folded=sides
        )
        given = within(preset, given) if step.is_tool else preset | given
        rules = step.properties.rules()
        if kind == TABLE:
            return _table(given, visible)
        return _matcher(given, presets.rules() if rules is MISSING else rules, visible, may_fold=bool(sides))
    if action is not None:
        return _remote(action, step.properties.resolve(visible, with_secrets=True), visible, step.is_tool)
    handed_on = () if kind in OAUTH_TOOLS else step.properties.written.keys() - {"outputKey"}
    given = step.properties.resolve(visible, with_secrets=True, folded=handed_on)
    key = output_name(given.pop("outputKey", None))
    if kind in OAUTH_TOOLS:
        kind, given = f"steps.{kind}", _picked(given, OAUTH_TOOLS[kind]) | {"account": given.get(ACCOUNT)}
    arguments: dict[Any, Any] = given
    if step.properties.may_name_secrets and (paths := list(secret_paths(given))):
        arguments[SECRET_PATHS] = paths
    return Plan(kind, arguments, key)


def _picked(given: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}


def _table(given: dict[str, Any], visible: Visible) -> Plan:
    default_key = given.get("table") if given.get("operation") == "read" else None
    arguments = _picked(given, TABLE_FIELDS) | {"began": visible.get("now", None)}
    return Plan("steps.table", arguments, output_name(given.get("outputKey"), default_key))


def _matcher(given: dict[str, Any], rules: Any, visible: Visible, *, may_fold: bool) -> Plan:
    sides = {side: (visible.opened_folded if may_fold else visible.opened)(given.get(side)) for side in _SIDES}
    arguments = _picked(given, MATCHER_FIELDS) | sides
    if rules is not MISSING:
        read = (path for path in paths_tested(rules) if path[0] not in ("a", "b"))
        arguments |= {"rules": rules, "context": excerpt(visible, read)}
    names = [output_name(given.get(field)) or default for field, default in MATCHER_OUTPUTS.items()]

    def outputs(partners: list[int | None]) -> dict[str, Any]:
        return dict(zip(names, matched_and_unmatched(sides["left"], sides["right"], partners), strict=True))

    return Plan("steps.match", arguments, output_name(given.get("outputKey")), outputs)


def _remote(action: Registered, given: dict[str, Any], visible: Visible, is_tool: bool) -> Plan:
    written, own_key = action.written, given.pop("outputKey", None)
    is_always_kept = action.kind == "llm" or written.get("passthrough")
    key = output_name(own_key, written.get("outputKey"), written["action_name"] if is_always_kept else None)
    visible = visible.given(given, is_from_model=is_tool)
    preset = action.presets.resolve(visible, with_secrets=True, but=("url",))
    if action.kind == "llm":
        prompt = joined(parts_of(preset["template"]))
        return Plan("steps.llm", _picked(preset, LLM_FIELDS) | {"prompt": prompt}, key)
    if action.kind == "db":
        # The query is taken as it is written: data reaches it only as parameters.
        arguments = {"datasource": joined(parts_of(preset["datasource"])), "query": written["query"]}
        if is_tool and written.get("params") is not None:
            given = within(_picked(preset, ("params",)), _picked(given, ("params",)))
        loose = {"params": given.get("params", preset.get("params"))}
    else:
        used: set[str] = set()
        arguments = {
            "action": written["action_name"],
            "method": written["http_method"].upper(),
            "url": joined(_url_parts(written["url"], visible, used)),
            "headers": {name: joined(parts_of(value)) for name, value in (preset.get("headers") or {}).items()},
            "content_type": preset.get("content_type"),
        }
        loose = {"properties": {n: value for n, value in given.items() if n not in used and not n.startswith("__")}}
    return Plan(f"steps.{action.kind}", arguments | loose | {"secret_paths": list(secret_paths(loose))}, key)


def _url_parts(written: str, visible: Visible, used: set[str]) -> Iterator[Part]:
    whole = reference_in(written)
    is_in_path = True
    for piece in template_parts(written) if whole is None else [whole]:
        if isinstance(piece, str):
            is_in_path &= "?" not in piece
            yield from own_parts(piece)
            continue
        value = visible.for_template(piece) if whole is None else look_up(visible, piece)
        if value is None or value is MISSING:
            raise WorkflowError(f"the URL needs {'.'.join(piece)!r}, which has no value", "ValidationError")
        if is_in_path and value in (".", ".."):
            raise WorkflowError(
                f"{'.'.join(piece)!r} is {value!r}, which would change the URL's path", "ValidationError"
            )
        used.add(piece[0])
        for part in parts_of(value):
            if whole is not None:
                yield part
            else:
                yield quote(part, safe="", errors="replace") if isinstance(part, str) else part | {"quoted": True}
