"""Runs are filed many to a write, kept within a budget, and their room is given back."""

import asyncio
import random
from collections import Counter

import pytest
from support.rig import COUNTER, EAGER, NEVER, until
from support.stored import LARGE, Filed, directory_of

from callboard.actors.runtime.partition import passivation
from callboard.actors.runtime.protocol.filing import FiledRun, LogEnd
from callboard.actors.runtime.protocol.formats import dump, encoded
from callboard.actors.runtime.storage import cleaner
from callboard.actors.runtime.storage.pack_cache import PackCache
from callboard.bus.broker import Keyspace


async def start_node(rig, **how):
    rig.partitions = 1
    await rig.connect()
    await rig.deploy("counter", COUNTER)
    return await rig.start_node(**how)


def counting(calls):
    def meddle(name, keyspace, call):
        calls[name, keyspace] += 1
        return call()

    return meddle


async def fleet_of(rig, size):
    runs = await asyncio.gather(*(rig.board.start("counter", id=f"pump-{number}") for number in range(size)))
    await rig.board.list()
    return runs


async def add(rig, runs, data):
    await asyncio.gather(*(run.send("add", data) for run in runs))
    await rig.board.list()


def told(runs):
    return asyncio.gather(*(run.request("tell") for run in runs))


def packs_of(rig):
    return [key for key, items in rig.broker._keyspaces[Keyspace.RUNS].items.items() if items]


async def test_a_thousand_runs_take_a_few_writes(rig):
    calls = Counter()
    await start_node(rig, meddle=counting(calls))
    runs = await fleet_of(rig, 1000)
    calls.clear()

    await add(rig, runs, 1)

    assert 0 < sum(calls["append", keyspace] for keyspace in (Keyspace.RUNS, Keyspace.LOG, Keyspace.LEDGER)) < 20


async def test_runs_that_are_wanted_together_share_their_reads(rig):
    node = await start_node(rig)
    runs = await fleet_of(rig, 1000)
    await add(rig, runs, 1)
    await node.stop()
    calls = Counter()
    await rig.start_node(meddle=counting(calls))

    assert await told(runs) == [[1]] * 1000
    assert 0 < calls["read_next", Keyspace.RUNS] < 12
    assert not calls["read_next", Keyspace.LOG]


@pytest.mark.parametrize("is_filed_between", [True, False])
async def test_a_fleet_larger_than_the_budget_takes_every_event_with_few_runs_alive(rig, is_filed_between):
    calls = Counter()
    node = await start_node(rig, memory_bytes=500_000, meddle=counting(calls))
    runs = await fleet_of(rig, 1000)

    for number in range(3):
        for start in range(0, 1000, 50):
            await asyncio.gather(*(run.send("add", number) for run in runs[start : start + 50]))
            assert node.node.runs_in_memory < 200 or (number and not is_filed_between)
        if is_filed_between:
            await rig.board.list()

    assert await told(runs) == [[0, 1, 2]] * 1000
    assert not calls["read_next", Keyspace.RUNS]
    await node.crash()
    await rig.start_node()
    assert await told(runs) == [[0, 1, 2]] * 1000


async def test_filing_runs_that_stay_in_memory_reads_nothing_and_writes_no_records(rig):
    calls = Counter()
    await start_node(rig, meddle=counting(calls))
    runs = await fleet_of(rig, 100)
    await add(rig, runs, 0)
    calls.clear()

    for number in range(1, 3):
        await add(rig, runs, number)

    assert (calls["append", Keyspace.LOG], calls["append", Keyspace.RUNS], calls["read_next", Keyspace.LOG]) == (
        2,
        0,
        0,
    )
    assert sum([item.kind == "event_received" async for item in runs[7].history()]) == 3


async def test_a_run_that_had_to_replay_its_log_gets_a_snapshot_at_its_next_filing(rig):
    node = await start_node(rig)
    runs = await fleet_of(rig, 10)
    for number in range(2):
        await add(rig, runs, number)
    await node.crash()
    node = await rig.start_node()
    await add(rig, runs, 2)
    await node.crash()
    calls = Counter()
    await rig.start_node(meddle=counting(calls))

    assert await told(runs) == [[0, 1, 2]] * 10
    assert not calls["read_next", Keyspace.LOG]


async def test_a_run_that_was_put_aside_keeps_its_whole_history(rig, monkeypatch):
    monkeypatch.setattr(passivation, "_KEPT_AWAKE", 0)
    await start_node(rig, memory_bytes=0)
    (run,) = await fleet_of(rig, 1)

    for number in range(6):
        await run.send("add", number)
        if number % 3 == 2:
            await rig.board.list()

    assert await run.request("tell") == list(range(6))
    assert sum([item.kind == "event_received" async for item in run.history()]) == 7


def test_the_cache_holds_more_than_fits_in_plain_and_never_gives_a_wrong_part():
    dice, cache, kept = random.Random(1), PackCache(lambda: 500_000), {}
    alike = dice.randbytes(400)

    def part_of(run_id):
        return dump(FiledRun(run_id, encoded(alike + dice.randbytes(20)), False, [], LogEnd(), 0, True))

    def write(pack):
        kept[pack] = {run_id: part_of(run_id) for run_id in (f"{pack}-{number}" for number in range(100))}
        cache.keep(pack, dict(kept[pack]), is_written=True)
        assert cache.size_bytes <= 500_000

    for pack in range(30):
        write(pack)
        for run_id in dice.sample(sorted(kept[older := dice.randint(0, pack)]), 2):
            cache.drop_part(older, run_id)
            del kept[older][run_id]
            assert cache.get(older, run_id) is None
    assert sum(len(part) for parts in kept.values() for part in parts.values()) > 1_000_000
    assert {pack: cache.parts(pack) for pack in kept} == kept
    assert all(cache.get(pack, run_id) == part for pack, parts in kept.items() for run_id, part in parts.items())

    for pack in range(30, 90):
        write(pack)
    assert (cache.parts(0), cache.parts(89)) == (None, kept[89])
    for pack in kept:
        cache.drop(pack)
    assert cache.size_bytes == 0


async def test_packs_that_are_mostly_outdated_are_merged(rig):
    node = await start_node(rig)
    runs = await fleet_of(rig, 60)

    for run in runs:
        await add(rig, [run], run.id)

    await until(lambda: len(packs_of(rig)) < cleaner._FEWEST_TO_MERGE)
    await node.crash()
    await rig.start_node()
    assert await told(runs) == [[run.id] for run in runs]


async def test_merging_goes_on_while_checkpoints_are_always_due(rig):
    await start_node(rig, pace=EAGER)
    runs, most_packs = await fleet_of(rig, 300), 0

    async def keep_sending(some):
        nonlocal most_packs
        for run in some:
            await run.send("add", 1)
            most_packs = max(most_packs, len(packs_of(rig)))

    await asyncio.gather(keep_sending(runs[::2]), keep_sending(runs[1::2]))

    assert most_packs < 2 * cleaner._FEWEST_TO_MERGE


async def test_a_pack_that_a_crash_has_left_behind_is_removed(rig):
    node = await start_node(rig)
    runs = await fleet_of(rig, 3)
    (before,) = packs_of(rig)
    node.link.meddle = lambda name, keyspace, call: asyncio.Event().wait() if keyspace is Keyspace.META else call()
    await runs[0].send("add", 1)
    flush = asyncio.create_task(rig.board.list())
    await until(lambda: len(packs_of(rig)) == 2)
    (orphan,) = set(packs_of(rig)) - {before}
    await node.crash()
    flush.cancel()

    await rig.start_node(pace=EAGER)

    await until(lambda: orphan not in packs_of(rig))
    assert await told(runs) == [[1], [], []]


async def test_a_log_that_a_run_needs_is_copied_so_that_expired_history_can_go(rig, monkeypatch):
    monkeypatch.setattr(cleaner, "_LOOK_AGAIN_SEC", 0)
    monkeypatch.setattr(cleaner, "_COPIED_BYTES_PER_SEC", 10**9)
    node = await start_node(rig, pace=EAGER, keep_finished_sec=100)
    large, small = await fleet_of(rig, 2)
    await add(rig, [large], LARGE)
    await add(rig, [large], 1)
    floor = (await Filed.of(rig, large.id)).place.floor
    assert floor
    await add(rig, [small], 1)

    async def first_page():
        return (await rig.items(Keyspace.LOG, "pages.0"))[0].sequence

    async def is_trimmed_to(page):
        return await first_page() >= page

    rig.clock.ahead_sec = 150
    await until(lambda: is_trimmed_to(floor))
    assert await first_page() == floor
    rig.clock.ahead_sec = 300
    await until(lambda: is_trimmed_to(floor + 2))

    await node.crash()
    await rig.start_node(pace=NEVER)
    assert await told([large, small]) == [[LARGE, 1], [1]]
    assert len((await directory_of(rig.store, 0))[0]) == 2
