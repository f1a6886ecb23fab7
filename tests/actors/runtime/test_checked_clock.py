"""Which time a node goes by when its clock and the broker's differ."""

import time

import pytest
from support.rig import MovableClock

from callboard.actors.runtime.driver import checked_clock
from callboard.actors.runtime.driver.checked_clock import CheckedClock, read_brokers_time_us


def hours_ahead(clock):
    return round((clock.now_us() / 1e6 - time.time()) / 3600)


@pytest.mark.parametrize(
    "story",
    [
        pytest.param([(0, 0, 0), (1, 0, 0), (0, 0, 0)], id="the node is ahead for a while"),
        pytest.param([(0, 0, 0), (-1, 0, 0), (0, 0, 0)], id="the node is behind for a while"),
        pytest.param([(0, 0, 0), (0, 1, 0), (0, -1, 0)], id="only the broker is set"),
        pytest.param([(0, 0, 0), (1, 1, 1), (0, 0, 0)], id="both are on one machine"),
        pytest.param([(0, 0, 0), (1, 0, 0), (1, 1, 1)], id="the broker follows later"),
        pytest.param([(1, 0, 0), (0, 0, 0)], id="the node starts ahead"),
        pytest.param([(-1, 0, -1), (0, 0, 0)], id="the node starts behind"),
    ],
)
async def test_a_step_is_followed_only_if_the_broker_agrees(rig, monkeypatch, caplog, story):
    monkeypatch.setattr(checked_clock, "_RECHECK_SEC", 0)
    own = MovableClock()
    own.ahead_sec = story[0][0] * 3600
    clock = CheckedClock(own, is_suspect=True)

    for nodes, brokers, expected in story:
        own.ahead_sec, rig.clock.ahead_sec = nodes * 3600, brokers * 3600
        await clock.check(lambda: read_brokers_time_us(rig.store, 0))
        assert hours_ahead(clock) == expected

    assert len(caplog.records) == sum(nodes != expected for nodes, _, expected in story)


def test_a_step_does_not_count_until_it_is_checked():
    own = MovableClock()
    clock = CheckedClock(own, is_suspect=False)
    assert not clock.needs_check

    own.ahead_sec = 3600

    assert (hours_ahead(clock), clock.needs_check) == (0, True)
