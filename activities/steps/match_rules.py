"""A matcher's `rules`, sorted by what can be looked up in place of being tried on each pair.

| A rule that | Becomes |
|---|---|
| Reads at most one of the two records | A key, which the records that fail it lack |
| Is `equal` between one record's value and the other's | A key |
| Orders one record's value and the other's | A measure, over the ranks of the numbers |
| Is `in` between them, or an `or` of such rules and of `equal` | A shortlist, and is then tried |
"""

from collections.abc import Callable, Hashable, Iterator
from itertools import chain
from math import isinf
from typing import Any

from callboard.activities.steps.groups import Key
from callboard.activities.steps.keys import key_of
from callboard.activities.steps.measures import Measure
from callboard.activities.steps.portions import portions
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.limits import Overrun
from callboard.spec.steps.conditions import compile_condition, compile_operand, number_of, paths_tested
from callboard.spec.steps.references import Path, Resolver, paths_in

Records = list[dict[str, Any]]

_EQUAL = ("equal", "eq")
# Whether the first operand is the greater, and by how many ranks at least.
_ORDERINGS = {"greaterThan": (True, 1), "greaterOrEqual": (True, 0), "lessThan": (False, 1), "lessOrEqual": (False, 0)}
_NULL = object()
"""In a rule null equals null, which as a key it does not."""


def _sides(paths: Iterator[Path]) -> set[str]:
    return {path[0] for path in paths} & {"a", "b"}


def _conjuncts(rules: list[Any]) -> Iterator[dict[str, Any]]:
    for rule in filter(None, rules):
        yield from _conjuncts(rule["and"]) if "and" in rule else [rule]


def _key(value: Any) -> Hashable:
    return _NULL if value is None else key_of(value)


class _Lookup:
    """A left record can pair only with the right ones that share one of its keys."""

    def __init__(self, left: list[list[Hashable]], right: list[list[Hashable]]) -> None:
        self._left = left
        self._having: dict[Hashable, list[int]] = {}
        for index, keys in enumerate(right):
            for key in keys:
                self._having.setdefault(key, []).append(index)

    def found(self, left: int) -> list[list[int]]:
        return [self._having.get(key, []) for key in self._left[left]]


class Rules:
    """Raises BadCondition. A test raises WorkflowError."""

    def __init__(self, rules: list[Any], context: dict[str, Any], left: Records, right: Records) -> None:
        compile_condition({"and": rules})
        self.keys: list[Key] = []
        self.measures: list[Measure] = []
        self.shortlists: list[Callable[[int, int], Iterator[int] | None]] = []
        self._scope, self._records = dict(context), {"a": left, "b": right}
        tried = [rule for rule in _conjuncts(rules) if not self._is_looked_up(rule)]
        self.is_any_tried = bool(tried)
        self._holds = compile_condition(tried[0] if len(tried) == 1 else {"and": tried})

    def hold_for(self, left: int, right: int) -> bool:
        scope = self._scope
        scope["a"], scope["b"] = self._records["a"][left], self._records["b"][right]
        try:
            return self._holds(scope)
        except Overrun as overrun:  # An activity's result is recorded, so here it can be an error like any other.
            raise PermanentError(str(overrun), "ValueError") from None

    def _is_looked_up(self, rule: dict[str, Any]) -> bool:
        """Notes whatever follows from it, and says whether that is all of it."""
        if len(sides := _sides(paths_tested(rule))) < 2:
            return self._add_filter(rule, min(sides, default="a"))
        ((name, operands),) = rule.items()
        if name in _EQUAL and (values := self._operands(operands)):
            self.keys.append(Key(*([_key(value) for value in values[side]] for side in "ab")))
            return True
        if name in _ORDERINGS and (values := self._operands(operands)):
            return self._add_ordering(values, *_ORDERINGS[name])
        if lookups := self._lookups(rule):
            self.shortlists.append(lambda left, most: _shortlist(lookups, left, most))
        return False

    def _each(self, side: str, resolve: Resolver) -> list[Any]:
        records, scope, results = self._records[side], self._scope, []
        for portion in portions(len(records), 1024):
            for scope[side] in records[portion]:
                results.append(resolve(scope))
        return results

    def _operands(self, operands: list[Any]) -> dict[str, list[Any]] | None:
        """Their values by side, in their own order, if each reads one side."""
        sides = ["".join(_sides(paths_in(operand))) for operand in operands]
        if sorted(sides) != ["a", "b"]:
            return None
        return {side: self._each(side, compile_operand(each)) for side, each in zip(sides, operands, strict=True)}

    def _add_filter(self, rule: dict[str, Any], side: str) -> bool:
        try:
            keys = [holds or None for holds in self._each(side, compile_condition(rule))]
        except (WorkflowError, Overrun):  # It fails the step only if that record comes to be tried.
            return False
        self.keys.append(Key(*(keys if each == side else [True] * len(self._records[each]) for each in "ab")))
        return True

    def _add_ordering(self, values: dict[str, list[Any]], is_first_greater: bool, gap: int) -> bool:
        if any(type(value) is float and isinf(value) for value in chain(*values.values())):
            return False  # It has an order among floats, and none among decimals.
        left, right = ([number_of(value) for value in values[side]] for side in "ab")
        distinct = {number for number in chain(left, right) if number is not None}
        # By float first, which is quicker and leaves the exact order to be found almost as it is.
        ranks = {number: rank for rank, number in enumerate(sorted(sorted(distinct, key=float)))}
        self.keys.append(Key(*([None if number is None else True for number in side] for side in (left, right))))
        own, others = ([0 if number is None else ranks[number] for number in side] for side in (left, right))
        if is_first_greater == (next(iter(values)) == "a"):
            self.measures.append(Measure([-1] * len(own), [rank - gap for rank in own], others))
        else:
            self.measures.append(Measure([rank + gap for rank in own], [len(ranks)] * len(own), others))
        return True

    def _lookups(self, rule: Any) -> list[_Lookup] | None:
        """One of which must find a pair for the rule to hold."""
        name, operands = next(iter((rule or {"": None}).items()))
        if name == "or":
            branches = [self._lookups(branch) for branch in operands]
            return [lookup for branch in branches for lookup in branch or ()] if all(branches) else None
        if name == "and":
            return next(filter(None, map(self._lookups, operands)), None)
        if name not in (*_EQUAL, "in") or not (values := self._operands(operands)):
            return None
        keys = {side: [[_key(value)] for value in column] for side, column in values.items()}
        if name == "in":
            side = list(values)[1]
            keys[side] = [list(map(_key, items)) if isinstance(items, list) else [] for items in values[side]]
        return [_Lookup(keys["a"], keys["b"])]


def _shortlist(lookups: list[_Lookup], left: int, most: int) -> Iterator[int] | None:
    found = [indices for lookup in lookups for indices in lookup.found(left)]
    return iter(sorted(set().union(*found))) if sum(map(len, found)) <= most else None
