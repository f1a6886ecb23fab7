"""A store of format 1 is migrated once, whole, whatever happens to the nodes that do it."""

import asyncio
from itertools import count

import pytest
from support.format_1 import downgrade
from support.rig import COUNTER, Link, rig_in, until
from support.stored import LARGE

from callboard.actors.runtime.migration.migration import migrated
from callboard.actors.runtime.migration.runs import key_of
from callboard.actors.runtime.storage.store_format import Unmigrated, read_store_format
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store
from callboard.spec.errors import Refused

SEEN = {"small": [1, 2], "large": [LARGE, 1, 2], "journaled": [1, 2]}
_LEASE_SEC = 0.02


async def fill(rig):
    """It leaves snapshots, logs that have to be replayed, a short run, and a journal."""
    await rig.deploy("counter", COUNTER)
    await rig.deploy("short", "main: {set: []}\noutput: 7")
    node = await rig.start_node()
    await rig.board.execute("short", id="short")
    for run_id, seen in SEEN.items():
        run = await rig.board.start("counter", id=run_id)
        for data in seen:
            if run_id != "journaled":
                await rig.board.list()
            await run.send("add", data)
    await node.crash()
    await downgrade(rig.store, rig.partitions)


def migrate(rig, broker=None):
    return migrated(Store(broker or rig.broker), rig.partitions, _LEASE_SEC, rig.clock.now_us())


async def check(rig):
    await rig.start_node()
    assert {run_id: await rig.board.run(run_id).request("tell") for run_id in SEEN} == SEEN
    assert await rig.board.run("short").result() == 7
    assert sorted(run.id for run in await rig.board.list()) == sorted([*SEEN, "short"])
    assert sum([item.kind == "event_received" async for item in rig.board.run("small").history()]) == 3
    for run_id in SEEN:
        assert not await rig.items(Keyspace.RUNS, key_of(run_id)) + await rig.items(Keyspace.LOG, key_of(run_id))


async def dies_after(rig, writes):
    """False if the migration ends with no more writes than that."""
    link, numbers, died = Link(rig.broker), count(1), asyncio.get_running_loop().create_future()

    async def meddle(name, _, call):
        if died.done():
            await asyncio.Event().wait()
        result = await call()
        if name in ("append", "trim") and next(numbers) == writes:
            died.set_result(None)
            await asyncio.Event().wait()
        return result

    link.meddle = meddle
    migration = asyncio.create_task(migrate(rig, link))
    await asyncio.wait([migration, died], return_when=asyncio.FIRST_COMPLETED)
    migration.cancel()
    return died.done()


async def test_it_can_be_killed_after_any_write_and_run_again(tmp_path):
    for writes in count(1):
        async with rig_in(tmp_path) as rig:
            await fill(rig)
            has_died = await dies_after(rig, writes)
            await migrate(rig)
            await check(rig)
        if not has_died:
            break
    assert writes > 10


async def test_several_nodes_may_start_at_once(rig):
    await fill(rig)

    await asyncio.gather(*(migrate(rig) for _ in range(3)))

    await check(rig)


@pytest.mark.parametrize(("writes", "cause"), [(0, "earlier release's format"), (3, "has not finished its upgrade")])
async def test_whoever_only_looks_is_told_how_to_upgrade(rig, writes, cause):
    await fill(rig)
    assert not writes or await dies_after(rig, writes)

    with pytest.raises(Unmigrated, match=f"{cause}; `callboard serve` upgrades it"):
        await read_store_format(rig.store)


async def test_it_is_refused_while_a_node_of_the_earlier_release_is_alive(rig):
    await rig.start_node(lease_sec=0.1)
    await until(lambda: rig.nodes[0].node.drivers)
    await rig.store.append(Keyspace.META, "store", b"\1" + (await rig.store.read_last(Keyspace.META, "store")).data[1:])

    with pytest.raises(Refused, match="first stop all of the earlier release: a node on"):
        await migrated(rig.store, rig.partitions, 0.3, rig.clock.now_us())

    assert (await rig.store.read_last(Keyspace.META, "store")).data[0] == 1


async def test_a_run_whose_record_is_damaged_is_parked_and_the_others_go_on(rig):
    await fill(rig)
    await rig.store.append(Keyspace.RUNS, key_of("small"), b"\1nonsense")

    await migrate(rig)

    await rig.start_node()
    assert (await rig.board.run("small").status()).state == "parked"
    assert await rig.board.run("large").request("tell") == SEEN["large"]


async def test_the_namespaces_of_an_old_store_go_on_sharing_its_data_and_new_ones_do_not(tmp_path):
    reading = "header: {schema_version: 2.0.0, workflow_name: read}\noutput: '{{ it }}'\nmain:\n  output: {as: it}\n"
    reading += "  activity: {type: builtin.state.get_state, input: {namespace: n, key: k}}"
    (file := tmp_path / "read.yaml").write_text(reading)
    async with rig_in(tmp_path) as rig:
        await rig.board.deploy(file, namespace="old")
        await rig.board.state.set("n", "k", 7)  # Format 1 kept every namespace's under these keys.
        await fill(rig)

        await migrate(rig)
        await rig.start_node()
        await rig.board.deploy(file, namespace="new")

        assert [await rig.board.execute(f"/{name}/read") for name in ("old", "new")] == [7, None]
        await rig.board.tokens.create("kim", "viewer", namespace="new")
        for name in ("old", "default"):
            with pytest.raises(Refused, match="in common"):
                await rig.board.tokens.create("lee", "viewer", namespace=name)
