import itertools
from typing import Any

import pytest

import callboard
from callboard.activities.state.cache import ResultCache
from callboard.bus.broker import Keyspace

ON = {"enable_cache": True}


@pytest.fixture
def hosted():
    numbers = itertools.count(1)

    @callboard.activity
    async def count(about: Any = None) -> int:
        return next(numbers)

    @callboard.activity
    async def report(shape: dict[str, Any]) -> dict[str, Any]:
        return shape | {"call": next(numbers)}

    return callboard.memory(count, report, skip_time=True)


async def test_runs_share_entries_whatever_the_order_of_keys(hosted, flows):
    async with hosted as board:
        assert await flows.run(board, flows.task("count", ON, about=[{"a": 1, "b": 2}])) == [1]
        assert await flows.run(board, flows.task("count", ON, about=[{"b": 2, "a": 1}])) == [1]
        assert await flows.run(board, flows.task("count", ON, about=[{"a": True, "b": 2}])) == [2]


@pytest.mark.parametrize(
    ("options", "results"),
    [
        ({"cache_policy": {}}, [1, 1, 1]),
        ({"enable_cache": "{{ 1 < 2 }}"}, [1, 1, 1]),
        ({"enable_cache": False, "cache_policy": {"expire_in_seconds": 60}}, [1, 2, 3]),
        ({"enable_cache": True, "cache_policy": {"disable": True}}, [1, 2, 3]),
        ({"cache_policy": {"expire_in_seconds": 0}}, [1, 2, 2]),
    ],
)
async def test_the_options_decide_whether_a_task_writes_and_reads(hosted, flows, options, results):
    async with hosted as board:
        tasks = flows.task("count", options), flows.task("count", ON), flows.task("count", options)
        assert await flows.run(board, *tasks) == results


@pytest.mark.parametrize(
    ("shape", "second"),
    [({"is_success": False}, 2), ({"return_code": 1}, 2), ({"encrypted_data": ""}, 2), ({"return_code": 0}, 1)],
)
async def test_trouble_and_envelopes_are_not_stored(hosted, flows, shape, second):
    async with hosted as board:
        results = await flows.run(board, *[flows.task("report", ON, shape=shape)] * 2)
    assert results[1]["call"] == second


async def test_the_time_can_be_cached(hosted, flows):
    async with hosted as board:
        now, wait = flows.task("builtin.now", ON), flows.task("builtin.delay", duration="1h")
        first, _, second = await flows.run(board, now, wait, now)
    assert first == second


async def test_a_sweep_removes_only_what_has_expired(hosted, flows):
    async with hosted as board:
        lives = [{"cache_policy": {"expire_in_seconds": 3600}}, {"cache_policy": {"expire_in_seconds": 10**6}}, ON]
        tasks = [flows.task("count", options, about=index) for index, options in enumerate(lives)]
        await flows.run(board, *tasks, flows.task("builtin.delay", duration="2h"))

        assert await ResultCache(board.store, board.clock.now_us).sweep() == 1
        left = [len(await board.store.keys_below(Keyspace.STATE, prefix)) for prefix in ("cache", "cache-expiry")]
        assert left == [2, 1]
        assert await flows.run(board, *tasks) == [4, 2, 3]
