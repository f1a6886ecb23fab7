import random
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest

from callboard.spec.program.schedules import Timing, own_timing, read_spec


def seconds(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def ticks(timing, after, count):
    found = islice(timing.ticks_after(seconds(after)), count)
    return [f"{datetime.fromtimestamp(tick, UTC):%m-%d %H:%M}" for tick in found]


@pytest.mark.parametrize(
    ("cron", "zone", "after", "expected"),
    [
        ("30 2 * * *", "Europe/Berlin", "2031-03-29T00:00", ["03-29 01:30", "03-30 01:00", "03-31 00:30"]),
        ("30 2 * * *", "Europe/Berlin", "2031-03-30T00:59:59", ["03-30 01:00", "03-31 00:30"]),
        ("0,20,40 2 * * *", "Europe/Berlin", "2031-03-29T12:00", ["03-30 01:00", "03-31 00:00"]),
        ("*/30 * * * *", "Europe/Berlin", "2031-03-30T00:10", ["03-30 00:30", "03-30 01:00", "03-30 01:30"]),
        ("15 2 * * *", "Australia/Lord_Howe", "2031-10-04T00:00", ["10-04 15:30", "10-05 15:15"]),
        ("0 0 * * *", "America/Santiago", "2031-09-06T12:00", ["09-07 04:00", "09-08 03:00"]),
        ("0 9 * * *", "Pacific/Apia", "2011-12-29T20:00", ["12-30 10:00", "12-30 19:00"]),
    ],
)
def test_the_local_times_that_a_clock_change_skips_fire_once_at_the_end_of_the_gap(cron, zone, after, expected):
    assert ticks(Timing((cron,), timezone=zone), after, len(expected)) == expected


@pytest.mark.parametrize(
    ("every", "published", "expected"),
    [
        ("1d", "2031-03-28T12:00", ["03-29 01:30", "03-30 01:00", "03-31 00:30"]),
        ("1d", "2031-03-29T12:00", ["03-30 01:00", "03-31 00:30", "04-01 00:30"]),
        ("7d", "2031-03-22T12:00", ["03-23 01:30", "03-30 01:00", "04-06 00:30"]),
    ],
)
def test_a_time_of_day_in_a_gap_fires_at_its_end_and_is_itself_again_afterwards(every, published, expected):
    timing = own_timing({"every": every, "at": "02:30", "timezone": "Europe/Berlin"}, seconds(published))
    assert ticks(timing, published, 3) == expected


def test_a_local_time_that_the_clock_change_repeats_fires_once():
    timing = Timing(("30 2 * * *",), timezone="Europe/Berlin")
    assert ticks(timing, "2031-10-25T12:00", 2) == ["10-26 00:30", "10-27 01:30"]


def test_a_schedule_made_in_the_repeated_hour_does_not_fire_in_it():
    timing = Timing(("*/20 * * * *",), timezone="Europe/Berlin")
    assert ticks(timing, "2031-10-26T01:10", 2) == ["10-26 02:00", "10-26 02:20"]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "America/Santiago", "Asia/Kathmandu"])
def test_a_tick_is_when_the_clock_first_reaches_or_passes_a_matching_time(zone):
    chance = random.Random(zone)
    minutes, hours = chance.sample(range(0, 60, 15), 2), [0, 1, 2, 23]
    timing = Timing(tuple(f"{minute} 0-2,23 * * *" for minute in minutes), timezone=zone)
    first = seconds("2031-01-01T00:00")
    last = first + 365 * 86400
    expected, reached = [], datetime.fromtimestamp(first, ZoneInfo(zone)).replace(tzinfo=None)
    for tick in range(first + 900, last, 900):
        shown, is_due = datetime.fromtimestamp(tick, ZoneInfo(zone)).replace(tzinfo=None), False
        while reached < shown:
            reached += timedelta(minutes=15)
            is_due |= reached.minute in minutes and reached.hour in hours
        expected += [tick] * is_due

    assert list(takewhile(lambda tick: tick < last, timing.ticks_after(first))) == expected
    assert [next(timing.ticks_after(tick)) for tick in expected[:-1]] == expected[1:]


def test_expressions_that_match_together_fire_once():
    timing = Timing(("0 */2 * * *", "0 */3 * * *"))
    assert ticks(timing, "2031-01-01T03:00", 3) == ["01-01 04:00", "01-01 06:00", "01-01 08:00"]


def test_an_expression_that_matches_only_skipped_times_fires_each_year():
    timing = Timing(("30 2 * 3 0L",), timezone="Europe/Berlin")
    assert ticks(timing, "2031-01-01T00:00", 2) == ["03-30 01:00", "03-28 01:00"]


def test_an_interval_fires_at_its_multiples_since_the_epoch():
    assert list(islice(Timing(every_sec=7).ticks_after(700), 2)) == [707, 714]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"every": "6h", "at": "02:00"}, ["03-26 16:07", "03-26 22:07", "03-27 04:07"]),
        ({"every": "2d"}, ["03-28 10:07", "03-30 10:07", "04-01 10:07"]),
        ({"every": "2d", "at": "09:00", "timezone": "Europe/Berlin"}, ["03-27 08:00", "03-29 08:00", "03-31 07:00"]),
        ({"every": "1d", "at": "10:08"}, ["03-26 10:08", "03-27 10:08", "03-28 10:08"]),
        ({"every": "36h", "at": "09:00"}, ["03-27 09:00", "03-28 21:00", "03-30 09:00"]),
    ],
)
def test_a_workflows_own_schedule_begins_at_the_next_at_or_one_interval_after_publishing(written, expected):
    timing = own_timing(written, seconds("2031-03-26T10:07"))
    assert ticks(timing, "2031-03-26T10:07", 3) == expected


def test_whole_days_keep_to_their_weekday_and_local_time_for_years():
    timing = own_timing({"every": "7d", "at": "09:30", "timezone": "America/New_York"}, seconds("2031-03-03T10:00"))
    after = seconds("2040-07-01T00:00")
    local = datetime.fromtimestamp(next(timing.ticks_after(after)), ZoneInfo("America/New_York"))
    assert f"{local:%a %H:%M}" == "Mon 09:30"
    assert local - datetime.fromtimestamp(after, UTC) < timedelta(days=7)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({}, "exactly one of"),
        ({"cron": ["* * * * *"], "every_sec": 5}, "exactly one of"),
        ({"cron": []}, "from 1 to 100"),
        ({"cron": ["* * * * * *"]}, "five fields, not 6"),
        ({"cron": ["@reboot"]}, "is none of @hourly"),
        ({"cron": ["61 * * * *"]}, "bad minute"),
        ({"cron": ["0 0 30 2 *"]}, "bad day-of-month"),
        ({"cron": ["0 0 */30 2 1#5"]}, "matches no date"),
        ({"every_sec": 0}, "every_sec"),
        ({"every_sec": 1.5}, "every_sec"),
        ({"every_sec": True}, "every_sec"),
        ({"every_sec": 10**30}, "every_sec"),
        ({"every_sec": 5, "jitter_sec": -1}, "jitter_sec"),
        ({"every_sec": 5, "catchup_window_sec": float("nan")}, "catchup_window_sec"),
        ({"every_sec": 5, "overlap": "queue"}, "buffer_one"),
        ({"every_sec": 5, "timezone": "europe/paris"}, "did you mean 'Europe/Paris'"),
        ({"every_sec": 5, "timezone": "Europe"}, "not a time zone"),
        ({"every_sec": 5, "timezone": "../x"}, "not a time zone"),
        ({"every_sec": 5, "timezone": "localtime"}, "not a time zone"),
        ({"every": 5}, "unknown field 'every'"),
    ],
)
def test_a_wrong_spec_is_refused_with_its_cause(spec, words):
    with pytest.raises(ValueError, match=words):
        read_spec(spec)


@pytest.mark.parametrize(
    ("cron", "first"),
    [("@hourly", "03-12 11:00"), ("@daily", "03-13 00:00"), ("@weekly", "03-16 00:00"), ("@Yearly", "01-01 00:00")],
)
def test_cron_takes_its_usual_nicknames(cron, first):
    assert ticks(Timing(cron=[cron]), "2031-03-12T10:30", 1) == [first]
