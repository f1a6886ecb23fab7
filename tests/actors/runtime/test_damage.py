"""Stored items whose bytes have changed, or that are gone, under a node that has to go on."""

import asyncio
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from msgspec import structs
from support.rig import COUNTER, EAGER, rig_in, until
from support.stored import LARGE, Filed

from callboard.actors.runtime.backup.backup import Backup
from callboard.actors.runtime.backup.backup_file import BackupFile
from callboard.actors.runtime.backup.restore import Restore
from callboard.actors.runtime.catalog.activity_offers import offer_as_worker
from callboard.actors.runtime.partition.ready import Load
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import CatchUp
from callboard.actors.runtime.protocol.records import RunRecord, load_index_page
from callboard.actors.runtime.storage.journal import Deposed, Journal
from callboard.actors.runtime.storage.packs import dump_pack, read_pack
from callboard.bus.broker import Keyspace
from callboard.bus.store.frames import frame

SHORT_RUNS = [f"echo-{number}" for number in range(24)]
NAPS = ["nap-1", "nap-2", "nap-3"]


def flipped(data, place=None):
    place = len(data) // 2 if place is None else place
    return data[:place] + bytes([data[place] ^ 0x55]) + data[place + 1 :]


HARMS = {
    "a changed byte": flipped,
    "cut short": lambda data: data[: len(data) // 2],
    "nonsense under a right checksum": lambda _: frame(b"\1nonsense"),
    "gone": None,
}
ITEMS = {
    "a run's record": (Keyspace.RUNS, "hurt"),
    "a page of the log": (Keyspace.LOG, "hurt"),
    "a pack": (Keyspace.RUNS, SHORT_RUNS[0]),
    "a page of timers": (Keyspace.LEDGER, "timers."),
    "a page of live runs": (Keyspace.LEDGER, "live."),
    "a page of ended runs": (Keyspace.LEDGER, "ended."),
    "a page of the directory": (Keyspace.LEDGER, "places."),
    "a dead letter": (Keyspace.STATE, "dead-letters."),
    "the offers of activities": (Keyspace.META, "offers."),
}


async def harm_one(rig, keyspace, name, harm):
    """The item that a run of that name needs, or else the first of a key that starts with it."""
    by_key, at = rig.broker._keyspaces[keyspace].items, 0
    if keyspace is Keyspace.RUNS:
        name = f"0.{(await Filed.of(rig, name)).place.pack}"
    elif keyspace is Keyspace.LOG:
        name, at = "pages.0", -1
    items = next(items for key, items in by_key.items() if key.startswith(name))
    if harm is None:
        del items[at]
    else:
        items[at] = structs.replace(items[at], data=harm(items[at].data))


async def fill(rig):
    rig.partitions = 1
    await rig.connect()
    await rig.deploy("counter", COUNTER)
    await rig.deploy("echo", "input: {n: 0}\noutput: '{{ n }}'\nmain: {set: []}")
    await rig.deploy("nap", "main: {activity: {type: builtin.delay, input: {duration: 1h}}}")
    node = await rig.start_node()
    await asyncio.gather(*(rig.board.execute("echo", {"n": name}, id=name) for name in SHORT_RUNS))
    await asyncio.gather(*(rig.board.start("nap", id=name) for name in NAPS))
    hurt, _ = [await rig.board.start("counter", id=name) for name in ("hurt", "whole")]
    await rig.board.emit("nowhere", "stray", 1)
    for value in (LARGE, 1, 2):
        await rig.board.list()
        await hurt.send("add", value)
    await rig.board.list()
    await offer_as_worker(rig.store, {"elsewhere": rig.activities["note"]}, "queue")
    await node.crash()  # So that its last snapshot is older than its log.


async def states_an_hour_later(rig):
    rig.clock.ahead_sec = 3601
    node = await rig.start_node(EAGER)
    assert [await rig.board.run(name).result() for name in NAPS] == [{}] * len(NAPS)
    assert await rig.board.run("whole").request("tell") == []
    return node, {name: (await rig.board.run(name).status()).state for name in ("hurt", *SHORT_RUNS)}


async def restore_into(other, rig):
    with closing(sqlite3.connect(":memory:")) as database:
        file = BackupFile.new(database)
        manifest = await Backup(rig.store, file).take(5)
        await Restore(other.store, file, manifest, other.partitions).run(is_paused=False)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("item", ITEMS)
async def test_a_damaged_item_parks_at_most_the_runs_that_it_holds(rig, item, harm, caplog):
    await fill(rig)
    await harm_one(rig, *ITEMS[item], HARMS[harm])

    node, states = await states_an_hour_later(rig)

    parked = [name for name, state in states.items() if state == "parked"]
    if item == "a pack":
        assert set(parked) <= set(SHORT_RUNS)
        assert len(parked) == (1 if harm == "a changed byte" else len(SHORT_RUNS))
    else:
        assert parked == (["hurt"] if ITEMS[item][1] == "hurt" else [])
    for name in parked[:1]:
        assert "cannot be read" in (await rig.board.run(name).status()).reason
        assert f"the run {name!r} cannot be read" in caplog.text
        assert node.node._services.store.damaged_reads[Keyspace.RUNS]
    assert set(parked) <= {run.id for run in await rig.board.list(state="parked")}
    assert len([letter async for letter in rig.board.dead_letters]) == (item != "a dead letter")

    rig.clock.ahead_sec = 40 * 86400
    await rig.session.call_partition(0, CatchUp())

    async def none_is_left():
        return not await rig.board.list(state="completed")

    await until(none_is_left)
    assert not node.node.failed.done()


@pytest.mark.parametrize("harm", ["a changed byte", "nonsense under a right checksum"])
@pytest.mark.parametrize("item", ITEMS)
async def test_a_backup_of_a_damaged_store_restores_all_that_is_sound(rig, item, harm, tmp_path):
    await fill(rig)
    await harm_one(rig, *ITEMS[item], HARMS[harm])

    async with rig_in(tmp_path) as other:
        await restore_into(other, rig)
        other.clock.ahead_sec = 3601
        await other.start_node(EAGER)

        assert [await other.board.run(name).result() for name in NAPS] == [{}] * len(NAPS)
        assert "whole" in [run.id for run in await other.board.list(state="running")]
        results = await asyncio.gather(*(other.board.run(name).result() for name in SHORT_RUNS), return_exceptions=True)
        lost = 0 if item != "a pack" else 1 if harm == "a changed byte" else len(SHORT_RUNS)
        assert sum(result != name for result, name in zip(results, SHORT_RUNS, strict=True)) == lost


async def test_timers_fire_and_runs_are_listed_again_when_their_pages_of_timers_and_of_the_index_are_both_damaged(rig):
    await fill(rig)
    for prefix in ("timers.", "live."):
        await harm_one(rig, Keyspace.LEDGER, prefix, flipped)

    await states_an_hour_later(rig)

    async def are_listed():
        return {(run.id, run.workflow) for run in await rig.board.list(state="running")} == {
            ("hurt", "counter"),
            ("whole", "counter"),
        }

    await until(are_listed)
    assert all(
        [load_index_page(item.data) async for _, item in rig.store.scan(Keyspace.LEDGER, "live", keeps_damaged=True)]
    )


async def test_a_server_that_is_behind_does_not_make_a_page_of_timers_go_unread(rig):
    await rig.deploy("nap", "main: {activity: {type: builtin.delay, input: {duration: 1h}}}")
    node = await rig.start_node()
    runs = []
    for number in range(6):
        runs.append(await rig.board.start("nap", id=f"nap-{number}"))
        await rig.board.list()  # So that its timer gets a page of its own.
    await node.stop()
    read_next, reads, last = rig.broker.read_next, Counter(), await rig.store.last_sequence(Keyspace.LEDGER)

    async def from_behind_at_first(keyspace, key, after):
        reads[key, after] += key.startswith("timers.") and 0 < after <= last
        return None if reads[key, after] == 1 else await read_next(keyspace, key, after)

    rig.broker.read_next = from_behind_at_first
    rig.clock.ahead_sec = 3601
    await rig.start_node()

    assert [await run.result(timeout=20) for run in runs] == [{}] * len(runs)
    assert sum(count > 1 for count in reads.values()) >= len(runs) - 2


async def test_a_piece_of_a_log_with_no_entries_parks_its_run(rig):
    await fill(rig)
    filed = await Filed.of(rig, "hurt")
    await filed.replace_last_piece(dump(structs.replace((await filed.pieces())[-1], entries=[])))

    _, states = await states_an_hour_later(rig)

    assert Counter(states.values()) == {"parked": 1, "completed": len(SHORT_RUNS)}


async def test_whichever_byte_of_a_pack_changes_at_most_one_run_is_lost_and_none_is_altered(rig):
    records = {
        name: dump(RunRecord(name, 1, snapshot=bytes(size))) for name, size in zip("abc", (40, 300, 40), strict=True)
    }
    sound = frame(dump_pack(records))

    for place in range(len(sound)):
        sequence = await rig.broker.append(Keyspace.LOG, "pages.0", flipped(sound, place), None)
        found = await read_pack(rig.store, Keyspace.LOG, "pages.0", sequence)

        assert len(found) >= 2
        assert found.items() <= records.items()


@pytest.mark.parametrize("run_id", ["hurt", SHORT_RUNS[0]], ids=["a record", "a pack"])
async def test_a_deposed_owner_does_not_take_what_its_successor_has_removed_for_damage(rig, run_id, caplog):
    await fill(rig)
    node = await rig.start_node()
    await rig.board.list()
    await Journal.take_over(rig.store, 0, "successor")
    await rig.store.clear(Keyspace.RUNS)
    await rig.store.clear(Keyspace.LOG)

    with pytest.raises(Deposed):
        await node.node.drivers[0]._loader.load(Load(run_id, None, None))

    assert "cannot be read" not in caplog.text
    assert "is missing" not in caplog.text
