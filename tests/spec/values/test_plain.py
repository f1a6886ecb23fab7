from datetime import date
from decimal import Decimal
from enum import StrEnum

import pytest

from callboard.spec.errors import WorkflowError
from callboard.spec.values import codec, plain
from callboard.spec.values.storable import keep


class Word(StrEnum):
    N = "n"


ODD_ONES = [
    {"n": -0.0, "m": float("inf"), "t": True, "s": "é"},
    {"n": {"a": [1, {"b": []}]}},
    [1, 2],
    {"n": (1, 2)},
    {"n": [date(2031, 1, 1), Decimal("1.0")]},
    {"n": 2**64},
    {"n": "\ud800"},
    {1: 2},
    {Word.N: Word.N},
    {"n": [[[[[[[[[[{1}]]]]]]]]]]},
]


@pytest.mark.parametrize("odd", ODD_ONES, ids=ascii)
def test_a_long_list_of_records_is_kept_and_encoded_just_as_a_short_one(odd, monkeypatch):
    records = [{"n": number} for number in range(300)] + [odd]
    kept = keep(records)
    payload = codec.encode(kept)
    in_a_mapping = codec.to_payload({"all": records})
    monkeypatch.setattr(plain, "MANY", 10**9)

    assert repr(kept) == repr(keep(records)) == repr(codec.decode(payload))
    assert payload == codec.encode(kept)
    assert in_a_mapping == codec.encode({"all": kept})


def test_the_copy_of_a_long_list_shares_nothing():
    flat, nested = keep([[{"n": 1}] * 100, [{"n": [1]}] * 100])
    flat[0]["n"] = 2
    nested[0]["n"].append(2)

    assert (flat[1], nested[1]) == ({"n": 1}, {"n": [1]})


def test_a_long_list_is_still_held_to_the_limits():
    looped = [{} for _ in range(100)]
    looped[0]["all"] = looped
    with pytest.raises(WorkflowError, match="contains itself"):
        keep(looped)
    with pytest.raises(WorkflowError, match="over the limit"):
        keep([{"text": "x" * 2**20}] * 100)
    with pytest.raises(WorkflowError, match="over the limit"):
        codec.to_payload({"all": [{"text": "x" * 2**20}] * 100_000})
