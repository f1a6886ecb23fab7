"""Changed code is checked against the live runs: beforehand by `board.replay`, and by a node that starts with it."""

import asyncio

import pytest
from support.rig import COUNTER, EAGER, NEVER, until

from callboard import Refused
from callboard.actors.runtime.catalog.misfits import Check, store_checks, stored_checks
from callboard.actors.runtime.storage.journal import Journal
from callboard.client.checking.live_runs import LiveRuns
from callboard.host import code_check
from callboard.host.code_check import CodeCheck
from callboard.sources.files import Sources

ORDER = ("default", "order")
SOURCE = """
from callboard import workflow

@workflow
async def order(ctx):
    await ctx.receive("paid")
    await ctx.receive("%s")

@workflow
async def other(ctx):
    await ctx.receive("never")
"""
GOOD, BAD = SOURCE % "shipped", SOURCE % "packed"
HARMLESS = GOOD + "# A comment.\n"


@pytest.fixture
def release(tmp_path):
    """Each text has a folder of its own, as on another machine."""

    def release(text):
        (folder := tmp_path / f"release-{abs(hash(text))}").mkdir(exist_ok=True)
        (folder / "flows.py").write_text(text)
        return folder / "flows.py"

    return release


async def start(rig, file, pace=NEVER):
    await rig.board.publish(sources := Sources.of([file]))
    return await rig.start_node(pace, lease_sec=20, functions=sources.workflows)


async def start_checking(rig, file):
    running = await start(rig, file)
    running.node.begin(CodeCheck(running.node, rig.board.listing).keep_checking())
    return running


async def place_orders(rig):
    """Those that are paid have got as far as the change."""
    await asyncio.gather(*(rig.board.start("order", id=name) for name in ("new", "paid-1", "paid-4", "done")))
    await asyncio.gather(*(rig.board.run(name).send("paid") for name in ("paid-1", "paid-4", "done")))
    await rig.board.run("done").send("shipped")


async def misfit_counts(rig):
    return [found.count for node in await rig.board.nodes() for found in node.misfits]


async def has_misfits(rig, *counts):
    return await misfit_counts(rig) == list(counts) and not any(node.unchecked_runs for node in await rig.board.nodes())


async def has_passed(rig, running):
    return (await stored_checks(rig.store)).get(ORDER) == Check(running.node.nodes[0].code.workflows[ORDER], True)


@pytest.mark.parametrize("pace", [NEVER, EAGER], ids=["in the journal", "filed"])
async def test_every_live_run_of_the_workflow_is_checked_without_a_node(rig, release, pace):
    await rig.deploy("counter", COUNTER)
    node = await start(rig, release(GOOD), pace)
    await asyncio.gather(place_orders(rig), rig.board.start("other"), rig.board.start("counter"))
    await (node.crash() if pace is NEVER else node.stop())

    good, bad = [await rig.board.replay(release(text), workflow="order") for text in (HARMLESS, BAD)]

    assert (good.fits, good.checked) == (True, 3)
    assert (bad.fits, bad.checked, list(bad.misfits)) == (False, 3, ["paid-1", "paid-4"])
    assert bad.misfits["paid-1"].startswith("flows.py:7 receives 'packed', but command 2 in its history")
    assert (await rig.board.replay(release(BAD))).checked == 4
    with pytest.raises(Refused, match="did you mean 'order'"):
        await rig.board.replay(release(BAD), workflow="ordr")
    rig.board.namespace = "elsewhere"
    assert (await rig.board.replay(release(BAD))).checked == 0
    assert not (await rig.board.replay(release(BAD), id="paid-1")).fits


async def test_a_partition_is_not_read_again_for_each_run(rig, release, monkeypatch):
    await start(rig, release(GOOD))
    await asyncio.gather(*(rig.board.start("order") for _ in range(100)))
    readings, read = [], Journal.read
    monkeypatch.setattr(Journal, "read", lambda *arguments: readings.append(0) or read(*arguments))

    assert (await rig.board.replay(release(GOOD))).checked == 100
    assert len(readings) < 10


async def test_a_bad_deploy_is_reported_before_any_run_wakes_and_its_rollback_ends_that(rig, release, caplog):
    good = await start_checking(rig, release(GOOD))
    await place_orders(rig)

    bad = await start_checking(rig, release(BAD))

    await until(lambda: has_misfits(rig, 2))
    await until(lambda: len(good.node.drivers) == len(bad.node.drivers) == 1 and good.node.catalog.misfits)
    await until(lambda: "does not fit 2 of its 3 live runs" in caplog.text)
    statuses = {(status := await rig.board.run(name).status()).state: status for name in ("paid-1", "paid-4")}
    assert bad.node.id in statuses["running"].warning
    assert statuses["parked"].parked_for == "changed_code"
    assert (await rig.board.run("new").status()).warning is None

    await bad.stop()

    await until(lambda: has_passed(rig, good))
    assert await misfit_counts(rig) == []
    assert (await rig.board.run(statuses["running"].id).status()).warning is None


async def test_runs_that_old_nodes_moved_during_the_roll_are_checked_at_its_end(rig, release):
    old = await start_checking(rig, release(GOOD))
    await until(lambda: has_passed(rig, old))
    new = await start_checking(rig, release(BAD))
    fingerprint = new.node.nodes[0].code.workflows[ORDER]

    async def has_checked():
        return (await stored_checks(rig.store))[ORDER] == Check(fingerprint)

    await until(has_checked)
    await until(lambda: len(old.node.drivers) == len(new.node.drivers) == 1)
    for name in ("paid-1", "paid-4"):  # One goes to each node.
        await (await rig.board.start("order", id=name)).send("paid")
    await old.stop()

    await until(lambda: has_misfits(rig, 1))


async def test_the_report_ends_with_the_runs(rig, release, monkeypatch):
    monkeypatch.setattr(code_check, "RECHECK_SEC", 0)
    good = await start(rig, release(GOOD))
    await place_orders(rig)
    await good.stop()
    bad = await start_checking(rig, release(BAD))
    await until(lambda: has_misfits(rig, 2))

    await asyncio.gather(*(rig.board.run(name).terminate() for name in ("paid-1", "paid-4")))
    bad.node.membership.heartbeat_soon()

    await until(lambda: has_misfits(rig))


async def test_code_that_has_passed_is_not_checked_again_nor_code_that_keeps_ending_nodes(
    rig, release, monkeypatch, caplog
):
    first = await start_checking(rig, release(GOOD))
    await until(lambda: has_passed(rig, first))
    await first.stop()
    other = ("default", "other")
    await store_checks(rig.store, {other: Check(first.node.nodes[0].code.workflows[other], unfinished=3)})
    monkeypatch.delattr(LiveRuns, "ids")

    await start_checking(rig, release(GOOD))

    await until(lambda: "'other' is not checked" in caplog.text)
    assert "has failed" not in caplog.text
