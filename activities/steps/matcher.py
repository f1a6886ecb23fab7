"""Pairs two lists of records: each left one in turn takes the earliest free right one that passes every check.

Whatever can be decided by equality puts records into groups, and amounts and dates are found by `ranges`. Only
similarity and rules are tried pair by pair.
"""

import logging
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Decimal, localcontext
from fractions import Fraction
from itertools import islice, repeat
from operator import eq, mul, truediv
from typing import Any

from callboard.activities.steps.keys import keys_of
from callboard.activities.steps.ranges import Measure, RangePool
from callboard.spec.steps.conditions import number_of
from callboard.spec.steps.references import MISSING, find
from callboard.spec.tables import moment_of
from callboard.spec.wording import brief

Records = list[dict[str, Any]]
Fits = Callable[[int, Iterator[int]], Iterator[int]]
"""Of a left record's candidates, those that pass a check, in the same order."""

_log = logging.getLogger("callboard.matcher")
_UNITS = 10**6
_LARGEST_IN_UNITS = 10**9
"""Below this, a number of millionths has at most 15 digits, so its float stands for no other such number."""


def pair(
    left: Records,
    right: Records,
    match_on: Sequence[str],
    *,
    tolerance: Decimal | None = None,
    window_days: Decimal | None = None,
    similarity: tuple[str, Decimal] | None = None,
    rule: Callable[[dict[str, Any], dict[str, Any]], bool] | None = None,
    is_wanted: Callable[[], bool] = lambda: True,
) -> list[int | None]:
    """For each left record, the index of its partner. It gives up early once the result is no longer wanted."""
    if not left or not right:
        return [None] * len(left)
    records, split = left + right, len(left)
    exact = [field for field in match_on if field != "amount" or tolerance is None]
    keys = [keys_of(column_of(records, field)) for field in exact]
    for field, values in zip(exact, keys, strict=True):
        for side, own in (("left", values[:split]), ("right", values[split:])):
            if own[0] is None and own.count(None) == len(own):
                _log.warning("matcher: no record on the %s has the field %r, so nothing pairs", side, field)
    measures: list[Measure] = []
    checks: list[Fits] = []
    for field, form, read, reach in (
        ("amount", "1234.50", _amounts, tolerance),
        ("date", "2030-01-31", _days, window_days),
    ):
        if reach is not None:
            given = column_of(records, field)
            values, reach = read(given, reach)
            _warn_of_unreadable(field, form, given, values)
            values = _readable(given, values, 0, keys)
            measures.append(Measure(values[:split], values[split:], reach))
    if similarity is not None:
        given = column_of(records, similarity[0])
        texts = [" ".join(text.lower().split()) if isinstance(text, str) else None for text in given]
        texts = _readable(given, texts, "", keys)
        if similarity[1] == 100:
            keys.append(texts)
        else:
            checks.append(_similar(texts[:split], texts[split:], similarity[1]))
    if rule is not None:
        checks.append(
            lambda index, found: (other for other in found if is_wanted() and rule(left[index], right[other]))
        )
    groups, count = _groups(keys, len(records))
    with localcontext(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN):  # So that adding amounts never rounds.
        if measures:
            return _first_fit(RangePool(groups[:split], groups[split:], count, measures), split, checks, is_wanted)
    if checks:
        return _first_fit(_GroupPool(groups[:split], groups[split:]), split, checks, is_wanted)
    return _in_turn(groups[:split], groups[split:], count)


def column_of(records: Records, field: str) -> list[Any]:
    path = field.split(".")
    values = list(map(dict.get, records, repeat(field)))
    if None not in values:
        return values
    found = (find(record, path) if value is None else value for record, value in zip(records, values, strict=True))
    return [None if value is MISSING else value for value in found]


def _readable(given: list[Any], values: list[Any], stand_in: Any, keys: list[list[Any]]) -> list[Any]:
    """Records that lack the field get a group of their own and equal values. Those with an unreadable one get none."""
    if None not in values:
        return values
    keys.append([0 if raw is None else None if value is None else 1 for raw, value in zip(given, values, strict=True)])
    return [stand_in if value is None else value for value in values]


def _warn_of_unreadable(field: str, form: str, given: list[Any], values: list[Any]) -> None:
    """The language leaves them unmatched, which would hide that a whole file spells its dates another way."""
    if None in values and (bad := [raw for raw, read in zip(given, values, strict=True) if raw and read is None]):
        message = "matcher: %d records cannot pair because their %r, such as %s, is not written like %s"
        _log.warning(message, len(bad), field, brief(bad[0]), form)


def _amounts(given: list[Any], tolerance: Decimal) -> tuple[list[Any], Any]:
    if {int, float}.issuperset(map(type, given)) and all(map(float(_LARGEST_IN_UNITS).__gt__, map(abs, given))):
        units = list(map(round, map(mul, given, repeat(_UNITS))))
        if all(map(eq, map(truediv, units, repeat(_UNITS)), given)):
            return units, int(Fraction(tolerance) * _UNITS)
    return list(map(number_of, given)), tolerance


def _days(given: list[Any], window: Decimal) -> tuple[list[Any], Any]:
    texts = [value if isinstance(value, str) else "" for value in given]
    days = {text: _day_of(text) for text in set(texts)}
    return list(map(days.__getitem__, texts)), int(window)


def _day_of(text: str) -> int | None:
    if (moment := moment_of(text)) is None:
        return None
    try:
        return (moment.astimezone(UTC) if moment.tzinfo else moment).toordinal()
    except OverflowError:
        return None


def _groups(keys: list[list[Any]], size: int) -> tuple[list[int], int]:
    """Numbers the distinct keys from 0, and says how many there are. A key with a null in it gets -1."""
    if not keys:
        return [0] * size, 1
    joined = keys[0] if len(keys) == 1 else [None if None in key else key for key in zip(*keys, strict=True)]
    numbers = dict.fromkeys(joined, 0)
    numbers.pop(None, None)
    numbers = dict(zip(numbers, range(len(numbers)), strict=True))
    return list(map(numbers.get, joined, repeat(-1))), len(numbers)


def _in_turn(left_groups: list[int], right_groups: list[int], count: int) -> list[int | None]:
    earliest: list[int | None] = [None] * (count + 1)
    following: list[int | None] = [None] * len(right_groups)
    for index in reversed(range(len(right_groups))):
        following[index], earliest[right_groups[index]] = earliest[right_groups[index]], index
    earliest[-1] = None
    partners = []
    for group in left_groups:
        partners.append(partner := earliest[group])
        if partner is not None:
            earliest[group] = following[partner]
    return partners


class _GroupPool:
    def __init__(self, left_groups: list[int], right_groups: list[int]) -> None:
        self._left_groups, self._right_groups = left_groups, right_groups
        # A plain dictionary would step over all that were taken each time it is read from its start.
        self._free: dict[int, OrderedDict[int, None]] = {group: OrderedDict() for group in set(right_groups)}
        for index, group in enumerate(right_groups):
            self._free[group][index] = None
        self._free.pop(-1, None)

    def candidates(self, left: int) -> Iterator[int]:
        return iter(self._free.get(self._left_groups[left], ()))

    def take(self, right: int) -> None:
        del self._free[self._right_groups[right]][right]


def _first_fit(
    pool: RangePool | _GroupPool, count: int, checks: list[Fits], is_wanted: Callable[[], bool]
) -> list[int | None]:
    def checked(index: int) -> int | None:
        if not is_wanted():
            return None
        found = pool.candidates(index)
        for check in checks:
            found = check(index, found)
        return next(found, None)

    first = pool.first if isinstance(pool, RangePool) and not checks else checked
    partners = []
    for index in range(count):
        partners.append(partner := first(index))
        if partner is not None:
            pool.take(partner)
    return partners


def _similar(left: list[Any], right: list[Any], threshold: Decimal) -> Fits:
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import extract_iter

    # In whole numbers: as floats, a score that is just the threshold may come out below it.
    slack, whole = (1 - Fraction(threshold) / 100).as_integer_ratio()
    rough_cutoff = max(0.0, float(threshold) / 100 - 1e-6)

    def passes(text: str, other: str) -> bool:
        allowed = max(len(text), len(other)) * slack // whole
        return Levenshtein.distance(text, other, score_cutoff=allowed) <= allowed

    def similar(index: int, found: Iterator[int]) -> Iterator[int]:
        text, size = left[index], 4
        for other in islice(found, size):
            if passes(text, right[other]):
                yield other
        while batch := list(islice(found, size := min(4 * size, 4096))):
            texts = list(map(right.__getitem__, batch))
            close = extract_iter(text, texts, scorer=Levenshtein.normalized_similarity, score_cutoff=rough_cutoff)
            yield from (batch[place] for other, _, place in close if passes(text, other))

    return similar
