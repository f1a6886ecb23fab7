"""Pairs two lists of records: each left one in turn takes the earliest free right one that passes every check.

Whatever can be decided by equality puts records into `groups`, and amounts and dates are found by `ranges`. Similarity
and the rest of the rules are tried pair by pair, on a shortlist where they can give one.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Decimal, localcontext
from functools import partial
from itertools import chain, repeat
from typing import Any

from callboard.activities.steps.groups import NO_GROUP, GroupPool, Groups, Key, paired_in_turn
from callboard.activities.steps.keys import keys_of
from callboard.activities.steps.match_rules import Records, Rules
from callboard.activities.steps.measures import Measure, Reader, read_amounts, read_days
from callboard.activities.steps.portions import mapped, portions, types_in
from callboard.activities.steps.ranges import RangePool, Stretches
from callboard.spec.steps.references import MISSING, find
from callboard.spec.wording import brief

Check = Callable[[int, Iterator[int]], Iterator[int]]
"""Of a left record's candidates, those that pass, in the same order."""
Shortlist = Callable[[int, int], Iterator[int] | None]
"""For a left record, all right ones that could pass some check, in order. None if they may be more than so many."""

_log = logging.getLogger("callboard.matcher")
_SMALL_GROUP = 8
_FEW_CANDIDATES = 64


def pair(
    left: Records,
    right: Records,
    match_on: Sequence[str],
    *,
    tolerance: Decimal | None = None,
    window_days: Decimal | None = None,
    similarity: tuple[str, Decimal] | None = None,
    rules: Sequence[Any] = (),
    context: dict[str, Any] | None = None,
    is_wanted: Callable[[], bool] = lambda: True,
) -> list[int | None]:
    """For each left record, the index of its partner. It gives up early once the result is no longer wanted."""
    if not left or not right:
        return [None] * len(left)
    match = _Match(left, right, is_wanted)
    for field in match_on:
        if field != "amount" or tolerance is None:
            match.equal(field)
    with localcontext(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN):  # So that adding amounts never rounds.
        if tolerance is not None:
            match.near("amount", "1234.50", read_amounts, tolerance)
    if window_days is not None:
        match.near("date", "2030-01-31", read_days, window_days)
    if similarity is not None:
        match.similar(*similarity)
    if rules:
        match.obeying(Rules(list(rules), context or {}, left, right))
    return match.partners()


def _column(records: Records, field: str) -> list[Any]:
    values = mapped(dict.get, records, repeat(field))
    if type(None) not in types_in(values):
        return values
    path = field.split(".")
    found = (find(record, path) if value is None else value for record, value in zip(records, values, strict=True))
    return [None if value is MISSING else value for value in found]


def _is_absent(column: list[Any]) -> bool:
    return all(value is None for value in column)


class _Match:
    def __init__(self, left: Records, right: Records, is_wanted: Callable[[], bool]) -> None:
        self._left, self._right, self._is_wanted = left, right, is_wanted
        self._keys: list[Key] = []
        self._measures: list[Measure] = []
        self._checks: list[Check] = []
        self._shortlists: list[Shortlist] = []

    def equal(self, field: str) -> None:
        self._keys.append(Key(*map(keys_of, self._columns(field, is_required=True))))

    def near(self, field: str, form: str, read: Reader, reach: Decimal) -> None:
        given = list(chain(*self._columns(field)))
        values, reach = read(given, reach)
        if type(None) in types_in(values):
            # The language leaves them unmatched, which would hide that a whole file spells its dates another way.
            if bad := [raw for raw, value in zip(given, values, strict=True) if raw and value is None]:
                message = "matcher: %d records cannot pair because their %r, such as %s, is not written like %s"
                _log.warning(message, len(bad), field, brief(bad[0]), form)
            values = self._readable(given, values, 0)
        self._measures.append(Measure.within(reach, *self._halves(values)))

    def similar(self, field: str, threshold: Decimal) -> None:
        from callboard.activities.steps.similarity import Similarity

        given = list(chain(*self._columns(field)))
        texts = [" ".join(text.lower().split()) if isinstance(text, str) else None for text in given]
        left, right = self._halves(self._readable(given, texts, "") if None in texts else texts)
        if threshold == 100:
            self._keys.append(Key(left, right))
        elif threshold > 0:
            similarity = Similarity(left, right, threshold)
            self._checks.append(similarity.passing)
            self._shortlists.append(similarity.shortlist)

    def obeying(self, rules: Rules) -> None:
        self._keys += rules.keys
        self._measures += rules.measures
        self._shortlists += rules.shortlists
        if rules.is_any_tried:
            self._checks.append(
                lambda left, found: (other for other in found if self._is_wanted() and rules.hold_for(left, other))
            )

    def partners(self) -> list[int | None]:
        groups, measures = Groups.of(self._keys, len(self._left), len(self._right)), self._measures
        if not measures:
            return self._first_fit(GroupPool(groups), groups) if self._checks else paired_in_turn(groups, ())
        sizes = groups.sizes()
        if not self._checks and sum(mapped(sizes.get, groups.left, repeat(0))) <= _SMALL_GROUP * len(groups.left):
            return paired_in_turn(groups, measures)
        stretches = Stretches(groups, sizes, measures)
        if beyond_the_pool := stretches.other_measures[1:]:
            self._checks.insert(0, partial(_within, beyond_the_pool))
        return self._first_fit(RangePool(stretches), groups) if self._checks else stretches.paired_in_turn()

    def _columns(self, field: str, *, is_required: bool = False) -> tuple[list[Any], list[Any]]:
        left, right = _column(self._left, field), _column(self._right, field)
        for side, own, other in (("left", left, right), ("right", right, left)):
            if _is_absent(own) and (is_required or None not in other):
                _log.warning("matcher: no record on the %s has the field %r, so nothing pairs", side, field)
        return left, right

    def _halves(self, values: list[Any]) -> tuple[list[Any], list[Any]]:
        return values[: len(self._left)], values[len(self._left) :]

    def _readable(self, given: list[Any], values: list[Any], stand_in: Any) -> list[Any]:
        """Records that lack the field get a group of their own and equal values. An unreadable one gets no group."""
        kinds = [0 if raw is None else None if value is None else 1 for raw, value in zip(given, values, strict=True)]
        self._keys.append(Key(*self._halves(kinds)))
        return [stand_in if value is None else value for value in values]

    def _first_fit(self, pool: RangePool | GroupPool, groups: Groups) -> list[int | None]:
        free = list(groups.right)  # Each right record's group, until it is taken.

        def candidates(left: int) -> Iterator[int]:
            if (count := pool.at_most(left)) > _FEW_CANDIDATES:
                for shortlist in self._shortlists:
                    if (listed := shortlist(left, count // 2)) is not None:
                        group = groups.left[left]
                        return _within(self._measures, left, (other for other in listed if free[other] == group))
            return pool.candidates(left)

        partners: list[int | None] = [None] * len(self._left)
        for portion in portions(len(partners), 32):
            for left in range(portion.start, portion.stop):
                if not self._is_wanted():
                    return partners
                found = candidates(left)
                for check in self._checks:
                    found = check(left, found)
                if (partner := next(found, None)) is not None:
                    partners[left], free[partner] = partner, NO_GROUP
                    pool.take(partner)
        return partners


def _within(measures: Sequence[Measure], left: int, found: Iterator[int]) -> Iterator[int]:
    bounds = [(measure.lows[left], measure.right, measure.highs[left]) for measure in measures]
    for other in found:
        for low, values, high in bounds:
            if not low <= values[other] <= high:
                break
        else:
            yield other
