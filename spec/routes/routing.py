"""A task's `switch` and `on_error`, read and checked."""

import re
from typing import Any

from msgspec import structs

from callboard.spec.program.activities import RetryPolicy
from callboard.spec.routes.evaluation import evaluator, shown
from callboard.spec.routes.nodes import Arm, Route, Rule
from callboard.spec.routes.reader import Reader
from callboard.spec.routes.syntax import BadSyntax, Node, parse_expression
from callboard.spec.routes.times import length_problem, parse_span
from callboard.spec.source.source_file import Path
from callboard.spec.values import decimals
from callboard.spec.wording import suggesting

_WAYS = ("goto", "raise", "panic")
ARM_KEYS = ("case", *_WAYS)
RULE_KEYS = ("code", "retry", "not_reached", *_WAYS)
RETRY_KEYS = ("attempts", "delay", "factor", "max_delay")
CODE = re.compile(r"[a-z][a-z0-9_]*")
_MAY_HAVE_ARRIVED = ("http.timeout", "http.disconnected", "external.timeout", "only_once.interrupted")
_LONGEST_MS = 10**18
_DELAY_MS, _FACTOR, _MAX_DELAY_MS = 1000, 2, 300_000


def _policy(
    retries: int, delay_ms: float = _DELAY_MS, factor: float = _FACTOR, max_delay_ms: float = _MAX_DELAY_MS
) -> RetryPolicy:
    """A rule counts the attempts after the first, and in milliseconds. Time limits are its task's."""
    return RetryPolicy(
        max_attempts=retries + 1,
        timeout_sec=None,
        initial_interval_sec=delay_ms / 1000,
        backoff_coefficient=factor,
        maximum_interval_sec=max_delay_ms / 1000,
    )


class Routing:
    def __init__(self, reader: Reader, ids: list[str]) -> None:
        self._reader = reader
        self._ids = ids
        self._known = set(ids)
        self._codes: dict[str, str] = {}

    def arms(self, task: dict[str, Any], path: Path) -> tuple[list[Arm], list[Node]]:
        """With their cases."""
        reader, written, path = self._reader, task.get("switch"), (*path, "switch")
        if isinstance(written, str):
            return [Arm(None, "", self._goto(written, path, may_be_next=True))], []
        if written is not None and (not isinstance(written, list) or not written):
            reader.report(path, f"'switch' must be next, end, $id or a list of arms, not {shown(written)}")
            return [], []
        arms, cases = [], []
        for index, entry in enumerate(written or ()):
            at = (*path, index)
            arm = reader.mapping(entry, at, "an arm", ARM_KEYS)
            case = self._case(arm, at)
            if (case is None) != (index == len(written or ()) - 1):
                what = (
                    "only the last arm may be without a 'case'" if case is None else "the last arm must have no 'case'"
                )
                reader.report(at, what, "the last arm is taken when no other is")
            if (route := self._route(arm, at, may_be_next=True)) is None:
                reader.report(at, "an arm needs one of 'goto', 'raise' and 'panic'")
            arms.append(Arm(evaluator(case) if case else None, case.text if case else "", route or Route()))
            cases += [case] if case else []
        return arms, cases

    def rules(self, task: dict[str, Any], path: Path, *, has_children: bool) -> list[Rule]:
        reader, rules = self._reader, []
        written = reader.field(task, path, "on_error", list) or []
        is_once = reader.field(task, path, "only_once", bool)
        for index, entry in enumerate(written):
            at = (*path, "on_error", index)
            rule = reader.mapping(entry, at, "a rule", RULE_KEYS)
            patterns = reader.texts(rule, at, "code")
            if "" in patterns:
                reader.report((*at, "code"), "a pattern in 'code' is empty")
            if not rule.get("code") and index < len(written) - 1:
                reader.report(at, "a catch-all rule must come last")
            not_reached, retry = reader.field(rule, at, "not_reached", bool), self._retry(rule.get("retry"), at)
            for key in ("retry", "not_reached") if has_children else ():
                if key in rule:
                    reader.report(
                        (*at, key), f"{key!r} cannot be used on a child task", "put it in the child", of_key=True
                    )
            if is_once and retry.max_attempts > 1:
                self._check_repeat(patterns, bool(not_reached), at)
            rules.append(Rule(tuple(patterns), retry, self._route(rule, at, may_be_next=False)))
        return rules

    def _check_repeat(self, patterns: list[str], not_reached: bool, at: Path) -> None:
        report = self._reader.report
        if not patterns:
            report(at, "an only_once task cannot retry in a catch-all rule")
        for pattern in patterns:
            if pattern in _MAY_HAVE_ARRIVED:
                report((*at, "code"), f"an only_once task cannot retry {pattern}: the call may have taken effect")
            elif not pattern.startswith("pre.") and ("%" in pattern or not not_reached):
                hint = "retry pre.% only, or name exact codes and say 'not_reached: true'"
                report((*at, "code"), f"an only_once task cannot retry {pattern}", hint)

    def _case(self, arm: dict[str, Any], at: Path) -> Node | None:
        if (written := arm.get("case")) is None:
            return None
        try:
            if not isinstance(written, str | bool):
                raise BadSyntax(f"a 'case' must be a boolean expression, not {shown(written)}")
            if isinstance(written, str) and written.lstrip().startswith(("$:", "${")):
                raise BadSyntax(f"a 'case' is a bare expression, with no $: or ${{ }}, in `{written}`")
            node = parse_expression(written if isinstance(written, str) else shown(written))
        except BadSyntax as bad:
            self._reader.report((*at, "case"), str(bad))
            node = Node("invalid")
        return structs.replace(node, at=(*at, "case"))

    def _route(self, holder: dict[str, Any], at: Path, *, may_be_next: bool) -> Route | None:
        reader, ways = self._reader, [way for way in _WAYS if holder.get(way) is not None]
        if len(ways) > 1:
            reader.report(at, f"{' and '.join(map(repr, ways))} exclude each other")
        if not ways:
            return None
        way, path = ways[0], (*at, ways[0])
        if way == "goto":
            return self._goto(reader.field(holder, at, way, str) or "end", path, may_be_next=may_be_next)
        stop = reader.mapping(holder[way], path, f"a {way}", ("code", "message"), "code", "message")
        code, message = reader.field(stop, path, "code", str), reader.field(stop, path, "message", str) or ""
        if code is not None and not CODE.fullmatch(code):
            hint = "it takes lower-case letters, digits and '_'; codes with a dot are the engine's"
            reader.report((*path, "code"), f"{code!r} cannot be a code", hint)
        elif code is not None and self._codes.setdefault(code, way) != way:
            reader.report((*path, "code"), f"the code {code!r} is used for both a raise and a panic")
        if "${" in message or message.lstrip().startswith("$:"):
            reader.report((*path, "message"), f"a message is literal text, and takes no expression: {message!r}")
        return Route(code=code or "", message=message, is_panic=way == "panic")

    def _goto(self, target: str, path: Path, *, may_be_next: bool) -> Route:
        report, following = self._reader.report, path[1] + 1
        if target == "next" and not may_be_next:
            report(path, "a rule's 'goto' is $id or end, and never next")
        elif target == "next" and following == len(self._ids):
            report(path, "the last task has no next", "write end")
        elif target == "next":
            return Route(goto=self._ids[following])
        elif target.startswith("$") and target[1:] in self._known:
            return Route(goto=target[1:])
        elif target != "end":
            close = self._reader.source.closest(target.removeprefix("$"), self._known)
            hint = suggesting(close and f"${close}") or "write next, end, or $ and a task's id"
            report(path, f"{target!r} leads to no task", hint)
        return Route()

    def _retry(self, written: Any, at: Path) -> RetryPolicy:
        reader, path = self._reader, (*at, "retry")
        if written is None:
            return _policy(0)
        given = reader.mapping(written, path, "a retry", RETRY_KEYS, "attempts") if isinstance(written, dict) else None
        attempts = written if given is None else given.get("attempts") or 0
        if type(attempts) is not int or attempts < 0:
            reader.report(path, f"the attempts of a 'retry' must be a whole number from 0, not {shown(attempts)}")
            return _policy(0)
        if given is None:
            return _policy(attempts)
        delay_ms, factor = self._duration(given, path, "delay") or _DELAY_MS, given.get("factor", _FACTOR)
        max_delay_ms = self._duration(given, path, "max_delay") or max(delay_ms, _MAX_DELAY_MS)
        if not decimals.is_number(factor) or factor < 1:
            reader.report((*path, "factor"), f"'factor' must be a number from 1, not {shown(factor)}")
            return _policy(0)
        if max_delay_ms < delay_ms:
            reader.report((*path, "max_delay"), "'max_delay' must not be below 'delay'")
        return _policy(attempts, delay_ms, float(min(factor, _LONGEST_MS)), max_delay_ms)

    def _duration(self, given: dict[str, Any], path: Path, key: str) -> float | None:
        if (written := given.get(key)) is None:
            return None
        try:
            span = parse_span(written) if isinstance(written, str) else None
            milliseconds = written if span is None else 0 if span.days or span.months else span.milliseconds
            if decimals.is_whole(milliseconds) and milliseconds > 0:
                length = float(min(milliseconds, _LONGEST_MS))
                if problem := length_problem(written, length):
                    self._reader.misread((*path, key), problem)
                return length
        except ValueError:
            pass
        wanted = "positive: whole milliseconds, or text with ms, s, m and h"
        self._reader.report((*path, key), f"{key!r} must be literal and {wanted}; {shown(written)} is not")
        return None
