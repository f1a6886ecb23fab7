"""One action on all the runs that pass a filter."""

import asyncio
import random
from collections import Counter

import pytest
from support.rig import COUNTER, EAGER, NEVER, until

from callboard import NoSuchRun, Refused, RunFilter
from callboard.actors.behaviours.bulk import part
from callboard.actors.behaviours.bulk.job import PATIENCE_SEC
from callboard.actors.behaviours.bulk.orders import PART_PREFIX
from callboard.client.bulk import jobs

ALL, ODD = RunFilter(workflow="counter"), RunFilter(labels={"odd": 1})


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(jobs, "PART_SIZE", 4)


async def counters(rig, count):
    await rig.deploy("counter", COUNTER)
    starts = (rig.board.start("counter", id=f"c{number:02}", labels={"odd": number % 2}) for number in range(count))
    return await asyncio.gather(*starts)


async def states(rig, **filters):
    return Counter(run.state for run in await rig.board.list(**filters))


async def live_parts(rig):
    wanted = RunFilter(id=f"{PART_PREFIX}*", is_live=True)
    return [row.id for row in (await rig.board.listing.rows(wanted, is_wanted=lambda _: True))[0]]


async def no_part_is_left(rig):
    return not await live_parts(rig)


async def test_each_action_reaches_the_runs_that_pass_and_that_it_applies_to(rig):
    await rig.start_node()
    runs, bulk = await counters(rig, 20), rig.board.bulk
    await runs[1].cancel()

    paused = await bulk.apply("pause", ODD)
    assert (paused.state, paused.total, paused.done, paused.filter) == ("finished", 9, 9, "label odd=1")
    assert (await bulk.apply("send", ALL, event_type="add", data=7)).done == 19
    assert await states(rig) == {"running": 10, "paused": 9, "cancelled": 1}
    assert (await bulk.apply("resume", ALL)).total == 9
    assert [await run.request("tell") for run in runs[2:]] == [[7]] * 18
    await bulk.apply("cancel", ODD)
    await bulk.apply("terminate", ALL, reason="closing")
    assert await states(rig) == {"terminated": 10, "cancelled": 10}
    assert (await runs[0].status()).reason == "Terminated: closing"
    nothing = await bulk.apply("cancel", ALL)
    assert (nothing.state, nothing.total) == ("finished", 0)
    assert [report.action for report in await bulk.list(limit=3)] == ["cancel", "terminate", "cancel"]


async def test_failed_runs_are_retried_or_with_force_given_up(rig):
    await rig.start_node()
    await rig.deploy("late", "main: {raise: {if: '{{ now().timestamp() < until }}'}}")
    now_sec = rig.clock.now_us() / 1e6
    for number in range(6):
        await (await rig.board.start("late", {"until": now_sec + 100 + 1000 * (number > 3)})).outcome()
    rig.clock.ahead_sec += 200
    late = RunFilter(workflow="late")

    assert (await rig.board.bulk.apply("retry", late)).done == 6
    assert await states(rig) == {"completed": 4, "failed": 2}
    assert (await rig.board.bulk.select("terminate", late)).count == 0
    await rig.board.bulk.apply("terminate", late, force=True)
    assert await states(rig) == {"completed": 4, "terminated": 2}


async def test_a_retry_finds_the_machines_that_failed_in_a_state(rig):
    await rig.start_node()
    runs = await counters(rig, 1)
    await rig.deploy("fragile", COUNTER.replace('event["data"]', '1 / event["data"]'))
    await (fragile := await rig.board.start("fragile")).send("add", 0)
    await fragile.outcome()

    for action, run in (("retry", fragile), ("cancel", runs[0])):
        assert (await rig.board.bulk.select(action, RunFilter(in_state="open"))).report.sample == [run.id]


async def test_it_acts_on_the_runs_that_were_counted_and_says_which_refused(rig):
    await rig.start_node()
    runs = await counters(rig, 6)
    selection = await rig.board.bulk.select("cancel", ALL)
    assert (selection.count, selection.report.state, await rig.board.bulk.list()) == (6, "dry_run", [])
    await runs[2].send("shut")
    await rig.board.start("counter", id="later")

    report = await (await selection.start()).wait()

    assert (report.done, report.skipped, report.refusals) == (5, 1, {"c02": "the run 'c02' has ended (completed)"})
    assert [run.id for run in await rig.board.list(state="running")] == ["later"]


@pytest.mark.parametrize("pace", [NEVER, EAGER], ids=["from the journal", "from the store"])
@pytest.mark.parametrize("seed", range(3))
async def test_each_run_gets_a_broadcast_once_however_often_the_node_crashes(rig, monkeypatch, pace, seed):
    monkeypatch.setattr(part, "_BYTES_IN_FLIGHT", 100)
    node, choose = await rig.start_node(pace), random.Random(seed)
    runs = await counters(rig, 60)
    selection = await rig.board.bulk.select("send", ALL, event_type="add", data=1)
    ended = asyncio.create_task((await selection.start()).wait())

    for _ in range(6):
        for _ in range(choose.randrange(40)):
            await asyncio.sleep(0)
        await node.crash()
        node = await rig.start_node(pace)

    assert ((await ended).done, (await ended).skipped) == (60, 0)
    assert await asyncio.gather(*(run.request("tell") for run in runs)) == [[1]] * 60


async def test_the_action_of_a_client_that_dies_while_it_hands_the_ids_over_does_nothing(rig):
    await rig.start_node()
    await counters(rig, 60)
    starting = asyncio.create_task((await rig.board.bulk.select("cancel", ALL)).start(id="half"))
    while not rig.session.is_delivering_to("(bulk):half"):  # noqa: ASYNC110
        await asyncio.sleep(0)
    starting.cancel()
    await until(lambda: live_parts(rig))
    assert (await rig.board.bulk.job("half").report()).state == "preparing"
    rig.clock.ahead_sec += PATIENCE_SEC + 1

    report = await rig.board.bulk.job("half").wait()

    assert (report.state, report.done, await states(rig)) == ("stopped", 0, {"running": 60})
    await until(lambda: no_part_is_left(rig))


def hold_all_runs(node, whether):
    for driver in node.node.drivers.values():
        driver.partition.set_paused(whether)


async def test_a_stopped_action_reports_just_what_it_did_and_a_lost_part_is_owned_up_to(rig):
    node = await rig.start_node()
    await counters(rig, 40)
    hold_all_runs(node, True)
    job = await rig.board.bulk.start("cancel", ALL)

    async def has_all_parts():
        return len(await live_parts(rig)) == 10

    await until(has_all_parts)
    first = min(await live_parts(rig), key=lambda run_id: int(run_id.rpartition("-")[2]))
    await rig.board.run(first).terminate()
    await until(lambda: _has_skipped(job))
    await job.stop()
    assert (await job.report()).state == "stopping"
    hold_all_runs(node, False)
    await rig.board.listing.catch_up()

    report = await job.wait()
    assert (report.state, report.done, report.skipped, [*report.refusals]) == ("stopped", 12, 4, [first])
    assert await states(rig) == {"cancelled": 16, "running": 24}
    await until(lambda: no_part_is_left(rig))


async def _has_skipped(job):
    return (await job.report()).skipped


async def test_a_store_that_was_restored_as_paused_takes_a_bulk_terminate(rig):
    node = await rig.start_node(EAGER)
    await counters(rig, 20)
    hold_all_runs(node, True)

    assert (await rig.board.bulk.apply("terminate", ODD)).done == 10
    assert await states(rig) == {"running": 10, "terminated": 10}


async def test_an_id_makes_it_happen_once_and_at_most_bounds_it(rig):
    await rig.start_node()
    runs, bulk = await counters(rig, 6), rig.board.bulk
    with pytest.raises(Refused, match="6 runs pass the filter now, and not 5"):
        await bulk.start("send", ALL, at_most=5, event_type="add")

    twice = [bulk.start("send", ALL, id="once", at_most=6, event_type="add", data=1) for _ in range(2)]
    await (await asyncio.gather(*twice))[0].wait()
    await bulk.start("send", ALL, id="once", at_most=0, event_type="add", data=1)

    assert [await run.request("tell") for run in runs] == [[1]] * 6
    with pytest.raises(Refused, match="is that of a send"):
        await bulk.start("cancel", ALL, id="once")


async def test_what_makes_no_sense_is_refused(rig):
    await rig.start_node()
    for action, wanted, details, words in (
        ("cancel", RunFilter(), {}, "needs a filter"),
        ("cancel", RunFilter(state="running", id_contains=""), {}, "needs a filter"),
        ("delete", ALL, {}, "not a bulk action"),
        ("cancel", ALL, {"force": True}, "cancel takes no force"),
        ("send", ALL, {}, "needs an event_type"),
    ):
        with pytest.raises(Refused, match=words):
            await rig.board.bulk.apply(action, wanted, **details)
    with pytest.raises(NoSuchRun, match="no bulk action 'other'"):
        await rig.board.bulk.job("other").wait()
