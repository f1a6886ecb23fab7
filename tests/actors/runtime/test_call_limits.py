"""An activity's `rate` and `concurrency`."""

import asyncio
from itertools import pairwise

import pytest
from support.rig import EAGER, NEVER, until

import callboard
from callboard import InvalidDocument, WorkflowError, activity
from callboard.sources.files import Sources
from callboard.spec.program.flow_control import call_limit

FAN = """
    input: {items: [], most: 2}
    main:
      loop:
        foreach: item
        in: '{{ items }}'
        execute_mode: parallel
        do:
          activity:
            type: %s
            input: {what: '{{ item }}'}
            options: {concurrency: {limit: '{{ most }}', key: '{{ item[0] }}'}}
"""


def hold(rig, *items):
    rig.gates |= {item: asyncio.Event() for item in items}
    return list(items)


async def queues_are(rig, **expected):
    async def is_so():
        return {queue.key: (queue.running, queue.queued) for queue in await rig.board.queues()} == expected

    await until(is_so)


async def test_the_concurrency_holds_over_all_runs_for_each_key(rig):
    await rig.start_node()
    await rig.deploy("fan", FAN % "note")
    first = await rig.board.start("fan", {"items": hold(rig, "a1", "a2", "a3")})
    await queues_are(rig, a=(2, 1))
    second = await rig.board.start("fan", {"items": hold(rig, "a4", "b1")})
    await queues_are(rig, a=(2, 2), b=(1, 0))
    await until(lambda: len(rig.calls) == 3)
    assert (await second.status()).reason == "one of its calls waits under the concurrency of 'note' for the key 'a'"

    rig.gates["a1"].set()
    await until(lambda: "a3" in rig.calls)
    assert "a4" not in rig.calls
    await first.cancel()

    await until(lambda: "a4" in rig.calls)
    await second.terminate()
    await queues_are(rig)


@pytest.mark.parametrize("pace", [NEVER, EAGER], ids=["from the journal", "from the store"])
@pytest.mark.parametrize("kind", ["note", "charge"])
async def test_a_crash_frees_the_places_of_lost_attempts_and_costs_those_that_wait_nothing(rig, pace, kind):
    node = await rig.start_node(pace)
    await rig.deploy("fan", FAN % kind)
    lost = await rig.board.start("fan", {"items": hold(rig, "a1"), "most": 1})
    await until(lambda: rig.calls)
    await lost.pause()
    waiting = await rig.board.start("fan", {"items": ["a2"], "most": 1})
    await queues_are(rig, a=(1, 1))

    await node.crash()
    await rig.start_node(pace)

    await waiting.result()
    rig.gates["a1"].set()
    await lost.resume()
    assert ((await lost.outcome()).failure is None) == (kind == "note")
    assert rig.calls == {"a1": 2 if kind == "note" else 1, "a2": 1}
    await queues_are(rig)


async def test_the_waiting_attempts_of_a_paused_run_step_aside(rig):
    await rig.start_node()
    await rig.deploy("fan", FAN % "charge")
    paused = await rig.board.start("fan", {"items": [*hold(rig, "a1"), "a2"], "most": 1})
    await queues_are(rig, a=(1, 1))

    await paused.pause()
    rig.gates["a1"].set()

    await rig.board.execute("fan", {"items": ["a3"], "most": 1})
    assert "a2" not in rig.calls
    await paused.resume()
    await paused.result()
    assert rig.calls == {"a1": 1, "a3": 1, "a2": 1}


async def test_a_python_activitys_rate_spaces_the_attempts_of_each_key_retries_included():
    began = {"a": [], "b": []}

    @activity(
        rate={"limit": "2/m", "key": '{{ input["tenant"] }}'},
        concurrency=3,
        retry=callboard.Retry(max_attempts=2),
    )
    async def bill(tenant: str) -> None:
        began[tenant].append(board.clock.now_us() / 1e6)
        if activity.info().attempt == 1:
            raise ConnectionError

    @callboard.workflow
    async def month(ctx) -> None:
        await ctx.wait([ctx.call(bill, tenant) for tenant in "aabb"])

    async with callboard.memory(bill, month, skip_time=True) as board:
        await board.execute(month)

    for times in began.values():
        assert [round(later - earlier) >= 30 for earlier, later in pairwise(times)] == [True] * 3
    assert abs(began["a"][0] - began["b"][0]) < 30


async def test_a_key_or_a_limit_that_fails_at_run_time_fails_the_call(rig):
    @activity(concurrency={"limit": 1, "key": '{{ input["what"]["id"] }}'})
    async def keyed(what): ...

    await rig.start_node(activities=rig.activities | Sources.of([keyed]).activities)
    await rig.deploy("keyed", "main: {activity: {type: keyed, input: {what: {}}}}")
    await rig.deploy("fan", FAN % "note")

    with pytest.raises(WorkflowError, match="the key of a limit of keyed failed with KeyError"):
        await rig.board.execute("keyed")
    with pytest.raises(WorkflowError, match="a concurrency must be a whole number above 0, not 0"):
        await rig.board.execute("fan", {"items": ["a"], "most": 0})


@pytest.mark.parametrize(
    ("written", "per_sec"), [("10/s", 10), ("120/m", 2), ("90 / minute", 1.5), ("5/10s", 0.5), ("36/h", 0.01), (4, 4)]
)
def test_a_rate_is_a_number_for_a_span(written, per_sec):
    assert call_limit("rate", written).per_sec == per_sec


@pytest.mark.parametrize(
    "options",
    [{"rate": "fast"}, {"rate": "0/s"}, {"rate": "1/0s"}, {"rate": True}, {"concurrency": 1.5}, {"rate": {"key": "x"}}],
    ids=str,
)
async def test_a_wrong_limit_is_refused_where_it_is_declared(rig, options):
    with pytest.raises(ValueError, match=r"must be|has the fields"):
        activity(**options)
    with pytest.raises(InvalidDocument, match=r"w\.yaml:2:\d+: a (rate|concurrency|limit)"):
        await rig.deploy("w", f"main: {{activity: {{type: note, options: {options}}}}}")


async def test_what_the_run_carries_out_itself_takes_no_limit(rig):
    with pytest.raises(InvalidDocument, match=r"builtin\.now can have no rate"):
        await rig.deploy("w", "main: {activity: {type: builtin.now, options: {rate: 1/s}}}")
