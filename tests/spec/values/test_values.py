"""What a variable can hold, and that storing it changes nothing."""

import enum
import itertools
import json
import re
from collections import OrderedDict, namedtuple
from copy import deepcopy
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from io import StringIO
from types import MappingProxyType
from typing import Any

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from callboard.spec.errors import WorkflowError
from callboard.spec.limits import NESTING
from callboard.spec.values import codec
from callboard.spec.values.json_form import json_form
from callboard.spec.values.sets import SortedFrozenSet, SortedSet
from callboard.spec.values.storable import keep

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=HealthCheck)

zones = st.none() | st.builds(timezone, st.integers(-1439, 1439).map(lambda minutes: timedelta(minutes=minutes)))
atoms = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(allow_nan=False),
    st.decimals(allow_nan=False),
    st.text(st.sampled_from("az09 \0\né☃\U0001f3ad\ud800"), max_size=6),
    st.binary(max_size=6),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(timezones=zones),
    st.timedeltas(),
    st.builds(range, st.integers(-5, 5), st.integers(-5, 5), st.sampled_from([1, -1, 2**70])),
)
keys = atoms | st.tuples(atoms, atoms) | st.frozensets(atoms, max_size=3)
values = st.recursive(
    keys | st.sets(keys, max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.tuples(inner, inner) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=10,
)


def reloaded(value):
    return codec.decode(codec.encode(value))


def nested(depth, wrap):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@seeded
@given(values)
def test_a_stored_value_comes_back_with_the_same_types_and_order(value):
    kept = keep(value)

    assert kept == value
    assert reloaded(kept) == value
    assert repr(reloaded(kept)) == repr(kept)
    assert codec.encode(reloaded(kept)) == codec.encode(kept)


@seeded
@given(values)
def test_every_stored_value_has_a_strict_json_form(value):
    form = json_form(keep(value))

    assert json.loads(json.dumps(form, allow_nan=False)) == form


@seeded
@given(st.sets(keys, max_size=8), st.randoms(use_true_random=True))
def test_a_set_s_order_does_not_depend_on_how_it_was_filled(members, random):
    shuffled = random.sample(list(members), len(members))

    assert list(SortedSet(shuffled)) == list(SortedFrozenSet(members))


@pytest.mark.parametrize(
    "ordered",
    [
        [-1, 0.5, Decimal(9), Decimal(10), 11],
        [(1, "b"), (2, "a"), (10, "a")],
        [timedelta(days=2), timedelta(days=10)],
        [datetime(2040, 1, 1, 12, tzinfo=timezone(timedelta(hours=5))), datetime(2040, 1, 1, 8, tzinfo=UTC)],
    ],
)
def test_a_set_iterates_in_python_s_order_where_there_is_one(ordered):
    assert list(SortedSet(reversed(ordered))) == ordered


def test_what_is_made_from_a_sorted_set_is_sorted_too():
    pears, more = SortedSet("pear"), SortedFrozenSet("plum")

    made = [pears | more, pears & more, pears - more, pears ^ more, pears.copy(), pears.union("x"), deepcopy(pears)]

    assert {type(each) for each in made} == {SortedSet}
    assert type(more | pears) is SortedFrozenSet
    assert [pears.pop(), repr(pears)] == ["a", "{'e', 'p', 'r'}"]


def test_a_stored_value_shares_nothing_with_its_source_or_within_itself():
    shelf = ["flour"]
    kept = keep({"left": shelf, "right": (shelf,)})

    shelf.append("salt")
    kept["left"].append("yeast")

    assert kept == {"left": ["flour", "yeast"], "right": (["flour"],)}


def test_iterators_and_views_become_lists():
    stock = {"rye": 2}

    assert keep([iter("ab"), stock.items(), map(str, [1]), reversed([1, 2])]) == [
        ["a", "b"],
        [("rye", 2)],
        ["1"],
        [2, 1],
    ]


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (OrderedDict(a=1), {"a": 1}),
        (MappingProxyType({"a": 1}), {"a": 1}),
        (namedtuple("Point", "x y")(1, 2), (1, 2)),
        (enum.IntEnum("Size", "SMALL").SMALL, 1),
        (enum.StrEnum("Grain", "RYE").RYE, "rye"),
        (bytearray(b"a"), b"a"),
        (type("Day", (date,), {})(2040, 1, 2), date(2040, 1, 2)),
        (type("Hour", (time,), {})(3, tzinfo=UTC), time(3, tzinfo=UTC)),
        (type("Pause", (timedelta,), {})(4), timedelta(4)),
        (datetime(2040, 1, 2, tzinfo=timezone(timedelta(0), "Zulu")), datetime(2040, 1, 2, tzinfo=UTC)),
    ],
)
def test_a_variant_of_a_storable_type_becomes_the_plain_one_at_once(value, plain):
    assert repr(keep(value)) == repr(reloaded(keep(value))) == repr(plain)


@pytest.mark.parametrize("value", [len, re, re.match("a", "a"), StringIO("a"), 1j, [{"deep": object()}]])
def test_anything_else_is_a_type_error(value):
    with pytest.raises(WorkflowError, match="cannot be stored") as caught:
        keep(value)

    assert caught.value.error_type == "TypeError"


def test_a_value_that_contains_itself_is_a_type_error():
    ring = {"next": []}
    ring["next"].append(ring)

    with pytest.raises(WorkflowError, match="contains itself") as caught:
        keep(ring)

    assert caught.value.error_type == "TypeError"


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: (inner,), lambda inner: {"in": inner}])
def test_nesting_is_stored_up_to_the_limit_and_refused_beyond_it(wrap):
    deepest = nested(NESTING.value, wrap)

    assert reloaded(keep(deepest)) == deepest
    with pytest.raises(WorkflowError, match="CALLBOARD_MAX_NESTING"):
        keep(wrap(deepest))


def test_size_counts_each_use_of_a_shared_part():
    with pytest.raises(WorkflowError, match="CALLBOARD_MAX_VALUE_BYTES"):
        codec.to_payload(["x" * 1_000_000] * 100)


def test_an_endless_iterator_is_refused():
    with pytest.raises(WorkflowError, match="CALLBOARD_MAX_EXPRESSION_WORK"):
        keep(itertools.repeat(0))


def test_a_failing_generator_fails_the_write_under_its_own_error_type():
    with pytest.raises(WorkflowError) as caught:
        keep(1 / number for number in [0])

    assert caught.value.error_type == "ZeroDivisionError"


def test_a_packed_struct_keeps_the_values_in_its_fields():
    class Parcel(codec.Packed):
        contents: Any

    parcel = Parcel(keep({(1, 2): {3}}))

    assert codec.decoder(Parcel)(codec.encode(parcel)) == parcel


@pytest.mark.parametrize(
    ("value", "form"),
    [
        ([(1,), range(2), {"b", "a"}], [[1], [0, 1], ["a", "b"]]),
        ([date(2040, 1, 2), time(3, 4)], ["2040-01-02", "03:04:00"]),
        (datetime(2040, 1, 2, tzinfo=UTC), "2040-01-02T00:00:00+00:00"),
        (timedelta(minutes=1, milliseconds=500), 60.5),
        (b"oven", "b3Zlbg=="),
        ([float("nan"), float("-inf")], [None, None]),
        ({None: 0, True: 0, 2.5: 0, (1, 2): 0}, {"null": 0, "true": 0, "2.5": 0, "(1, 2)": 0}),
    ],
)
def test_the_json_form_uses_only_json_s_types(value, form):
    assert json_form(keep(value)) == form


def test_a_vast_range_can_be_stored_but_not_written_out():
    vast = range(10**30)

    assert reloaded(keep(vast)) == vast
    with pytest.raises(WorkflowError, match="over the limit"):
        json_form(vast)
