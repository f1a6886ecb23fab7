from datetime import timedelta
from decimal import Decimal

import pytest

from callboard.spec.values.durations import parse_duration


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (0, 0),
        (2.5, 2.5),
        (Decimal("0.25"), 0.25),
        (timedelta(minutes=2, milliseconds=500), 120.5),
        ("45", 45),
        (" 0.75 ", 0.75),
        ("0s", 0),
        ("9ms", 0.009),
        (".5h", 1800),
        ("2m", 120),
        ("2m5ms", 120.005),
        ("2H 15Min", 8100),
        ("1 day 2 hours 3 minutes 4 seconds", 93_784),
        ("1hr1minute1sec", 3661),
        ("2w1d", 1_296_000),
        ("00:02:03", 123),
        ("100:00:00.5", 360_000.5),
    ],
)
def test_a_duration_is_read_as_seconds(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize(
    "written", [None, True, [], b"5", "", "soon", "h", "2h15", "1..5s", "5:30", "00:60:00", "1e3", "nan", "3s, 4s"]
)
def test_an_unreadable_duration_is_refused_with_the_forms_to_use(written):
    with pytest.raises(ValueError, match=r"is not a duration: .*'1h30m'"):
        parse_duration(written)


@pytest.mark.parametrize("written", [-1, -0.001, "-3", " -3s", timedelta(seconds=-1)])
def test_a_negative_duration_is_refused(written):
    with pytest.raises(ValueError, match="negative"):
        parse_duration(written)


@pytest.mark.parametrize("written", [float("nan"), float("inf"), Decimal("Infinity"), 10**400, "9" * 400 + "s"])
def test_a_duration_must_be_finite(written):
    with pytest.raises(ValueError, match=r"finite|too large"):
        parse_duration(written)


def test_an_unknown_unit_is_named_beside_the_known_ones():
    with pytest.raises(ValueError, match="the unit 'months' is not one of ms, s, "):
        parse_duration("1d 3 months")


def test_a_long_text_is_not_quoted_whole():
    with pytest.raises(ValueError, match="is not a duration") as caught:
        parse_duration("1s " * 50_000 + "!")
    assert len(str(caught.value)) < 200
