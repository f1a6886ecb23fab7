"""What is refused in a step's properties before a run starts. A property that is a reference is checked on use."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from callboard.spec.program.refs import name_problem
from callboard.spec.program.schedules import MACHINES_OWN_ZONES, zone_named
from callboard.spec.source.source_file import Path, SourceFile
from callboard.spec.steps.actions import (
    ACCOUNT,
    MATCHER,
    MATCHER_FIELDS,
    MATCHER_OUTPUTS,
    OAUTH_TOOLS,
    TABLE,
    TABLE_FIELDS,
)
from callboard.spec.steps.conditions import OPERATORS, BadCondition, Test, compile_condition
from callboard.spec.steps.properties import is_reserved
from callboard.spec.steps.references import paths_in, reference_in
from callboard.spec.wording import brief, closest, suggesting

REQUIRED = {
    MATCHER: ("left", "right", "matchOn"),
    TABLE: ("table", "operation"),
    "PbotApproval": ("comment",),
    "PbotForm": ("expected_keys",),
    "loop": ("mode",),
}
STEP_KEYS = ("type", "properties", "filter", "onFalse", "outputKey")
PROPERTIES: dict[str, tuple[str, ...]] = {
    MATCHER: (*MATCHER_FIELDS, *MATCHER_OUTPUTS, "rules"),
    TABLE: TABLE_FIELDS,
    "PbotApproval": ("comment", "request_payload"),
    "PbotForm": ("expected_keys", "ttl_seconds", "reminder_intervals"),
    "loop": (
        *("mode", "items_path", "item_variable_name", "actions_to_execute", "max_concurrency", "failure_strategy"),
        *("collect_results", "result_key", "objective", "tools", "max_iterations", "timeout_ms", "model"),
        *("temperature", "on_stuck", "include_trace"),
    ),
    **{name: (*fields, ACCOUNT) for name, fields in OAUTH_TOOLS.items()},
}
"""Besides `outputKey`, of the types that have a fixed set."""
_GUARDS = ("filter", "onFalse", "condition")
_LIKENESS = 0.8
_OPERATIONS = ("write", "read", "update", "upsert")
_KINDS: dict[type | tuple[type, ...], str] = {
    dict: "an object",
    list: "an array",
    str: "text",
    bool: "true or false",
    (int, float): "a number",
}
NUMBER = (int, float)
_EVERY = re.compile(r"0*[1-9][0-9]{0,5}[mhd]")
_AT = re.compile(r"([01][0-9]|2[0-3]):[0-5][0-9]")


def is_computed(written: Any) -> bool:
    return isinstance(written, str) and any(paths_in(written))


def _folded(key: str) -> str:
    return re.sub(r"[-_ ]", "", key).lower()


class Checker:
    def __init__(self, source: SourceFile) -> None:
        self.source = source

    def field(self, holder: dict[str, Any], path: Path, name: str, kind: Any, *, required: bool = False) -> Any:
        """None if it is absent or wrong."""
        value = holder.get(name)
        if value is None:
            self.require(holder, path, (name,) if required else ())
        elif not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
            self.source.report((*path, name), f"{name!r} must be {_KINDS[kind]}, not {brief(value)}")
            return None
        return value

    def property(self, holder: dict[str, Any], path: Path, name: str, kind: Any) -> Any:
        """The same for one that may be a reference, for which it gives None."""
        return None if reference_in(holder.get(name)) else self.field(holder, path, name, kind)

    def require(self, holder: dict[str, Any], path: Path, names: Iterable[str]) -> None:
        for name in names:
            if holder.get(name) is None:
                close = self.source.closest(name, [key for key in holder if key != name])
                self.source.report(path, f"{name!r} is required", close and f"is {close!r} meant to be it?")

    def only_keys(self, holder: dict[str, Any], path: Path, what: str, known: Collection[str]) -> None:
        for key in holder:
            if key not in known:
                hint = self.source.suggestion(key, known)
                self.source.report_misreading((*path, key), f"unknown key {key!r} in {what}", hint, of_key=True)

    def spelling(self, holder: Any, path: Path, known: Collection[str]) -> None:
        """Where unknown keys are ignored, one that is much like a known key is a mistake all the same."""
        by_folded = {_folded(key): key for key in known}
        for key in holder if isinstance(holder, dict) else ():
            if key not in known and (close := closest(_folded(key), by_folded, _LIKENESS)):
                hint = suggesting(by_folded[close])
                self.source.report_misreading((*path, key), f"unknown key {key!r}", hint, of_key=True)

    def property_names(self, kind: str, written: dict[str, Any], path: Path, others: Iterable[str] = ()) -> None:
        """Of a type in PROPERTIES. `others` are further names that have a use."""
        known = {*PROPERTIES[kind], "outputKey", *others}
        self.spelling(written, path, known)
        for key in _GUARDS:
            if key in written and key not in known:
                hint = "a step's 'filter' and 'onFalse' stand beside its 'properties'"
                self.source.report_misreading((*path, key), f"{key!r} has no effect here", hint, of_key=True)

    def name(self, holder: dict[str, Any], key: str) -> str:
        name: str | None = self.field(holder, (), key, str, required=True)
        if name is not None and (problem := name_problem(name)):
            self.source.report((key,), problem)
        return name or ""

    def choice(self, holder: dict[str, Any], path: Path, name: str, known: Collection[str]) -> str | None:
        value: str | None = self.field(holder, path, name, str)
        if value is not None and value not in known:
            self.source.report((*path, name), f"unknown {name} {value!r}", self.source.suggestion(value, known))
            return None
        return value

    def output_names(self, holder: dict[str, Any], path: Path, *fields: str) -> None:
        for field in fields:
            if is_reserved(name := self.field(holder, path, field, str) or ""):
                hint = "'input', 'now' and names that start with '__' belong to the engine"
                self.source.report((*path, field), f"the name {name!r} is reserved", hint)

    def condition(self, written: Any, path: Path) -> Test | None:
        try:
            return compile_condition(written)
        except BadCondition as bad:
            word = bad.unknown_operator
            hint = word and self.source.suggestion(word, OPERATORS)
            self.source.report((*path, *bad.place), str(bad), hint, of_key=word is not None)
            return None

    def data_properties(self, kind: str, written: dict[str, Any], path: Path) -> None:
        """Of a matcher or a table operation, in a step or in an action's file."""
        if kind == MATCHER:
            self.output_names(written, path, *MATCHER_OUTPUTS)
            self.property(written, path, "matchOn", list)
            for index, rule in enumerate(self.field(written, path, "rules", list) or ()):
                self.condition(rule, (*path, "rules", index))
        elif kind == TABLE and not is_computed(written.get("operation")):
            table = written.get("table")
            is_read = self.choice(written, path, "operation", _OPERATIONS) == "read"
            if is_read and isinstance(table, str) and is_reserved(table) and not written.get("outputKey"):
                self.source.report((*path, "table"), f"the name {table!r} is reserved", "give an 'outputKey'")

    def schedule(self, definition: dict[str, Any]) -> dict[str, str] | None:
        if (written := self.field(definition, ("definition",), "schedule", dict)) is None or not written:
            return None
        path = ("definition", "schedule")
        self.require(written, path, ("every",))
        self.spelling(written, path, ("every", "at", "timezone"))
        forms = (("every", _EVERY, "a positive whole number and m, h or d, such as 30m"), ("at", _AT, "HH:MM"))
        for name, form, wanted in forms:
            if (value := written.get(name)) is not None and not (isinstance(value, str) and form.fullmatch(value)):
                self.source.report((*path, name), f"the schedule's {name!r} must be {wanted}, not {brief(value)}")
        zone = self.field(written, path, "timezone", str)
        try:
            zone_named("UTC" if zone is None else zone)
        except ValueError:
            # A stored document may name the machine's own zone, and its runs must go on.
            report = self.source.report_misreading if zone in MACHINES_OWN_ZONES else self.source.report
            hint = "write an IANA name such as Europe/Paris"
            report((*path, "timezone"), f"unknown timezone {zone!r} in the schedule", hint)
        return {name: written[name] for name in ("every", "at") if written.get(name)} | {"timezone": zone or "UTC"}
