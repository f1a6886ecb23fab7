"""Runs filed in packs, the directory that finds them, and mail that is handed in."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.rig import COUNTER, until

import callboard
from callboard.actors.runtime.protocol.filing import Place
from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.storage.run_directory import RunDirectory
from callboard.bus.broker import Keyspace

ECHO = "input: {n: 0}\noutput: '{{ n }}'\nmain: {activity: {type: note, input: {what: x}}}"
LONG_LEASE_SEC = 20
MONTH_SEC = 31 * 86400

# Two bytes choose the bucket. Tags of two letters make one appear across the seam of two others.
_PRINTS = st.builds(
    lambda bucket, tag: bucket + bytes(tag),
    st.sampled_from([b"\1a", b"\1b"]),
    st.lists(st.integers(0, 1), min_size=8, max_size=8),
)
_PLACES = st.builds(Place, st.integers(0, 3), st.integers(1, 9), st.integers(0, 2**47), st.integers(0, 3))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(_PRINTS, st.none() | _PLACES)), _PRINTS)
def test_the_directory_and_a_copy_of_it_behave_as_a_mapping(changes, other):
    directory, copy = RunDirectory(), RunDirectory()
    for change in changes:
        directory.set(*change)
    for bucket in directory.buckets():
        copy.fill(*bucket)

    expected = {key: place for key, place in dict(changes).items() if place}
    live_bytes = sum((Counter({place.pack: place.size}) for place in expected.values()), Counter())
    for found in (directory, copy):
        assert (dict(found.items()), len(found), found.get(other)) == (expected, len(expected), expected.get(other))
        assert found.live_bytes == live_bytes
        assert found.lowest_floor() == min((place.floor for place in expected.values() if place.floor), default=None)


async def fill(rig, count=100):
    await rig.deploy("echo", ECHO)
    node = await rig.start_node()
    await asyncio.gather(*(rig.board.execute("echo", {"n": n}, id=f"run-{n}") for n in range(count)))
    await node.stop()


async def assert_all_are_there(rig):
    assert [await rig.board.run(f"run-{n}").result() for n in range(100)] == list(range(100))
    with pytest.raises(callboard.AlreadyStarted):
        await rig.board.start("echo", id="run-7")


async def test_short_runs_share_a_few_writes_and_keep_their_results_ids_and_histories(rig):
    await fill(rig)
    assert (await rig.store.count(Keyspace.RUNS), await rig.store.count(Keyspace.LOG)) == (2, 0)

    await rig.start_node()

    await assert_all_are_there(rig)
    kinds = [item.kind async for item in rig.board.run("run-7").history()]
    assert (kinds[0], kinds[-1]) == ("started", "ended")


@pytest.mark.parametrize("page", [b"noise", None])
async def test_a_directory_that_is_damaged_or_gone_is_rebuilt_from_the_runs(rig, page):
    await fill(rig)
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    await (await rig.board.start("counter", id="alive")).send("add", 1)
    await node.stop()
    for key in ("places.0", "places.1"):
        await rig.store.trim(Keyspace.LEDGER, key, 10**9)
        if page:
            await rig.broker.append(Keyspace.LEDGER, key, page, None)

    for _ in range(2):
        node = await rig.start_node()
        await assert_all_are_there(rig)
        assert await rig.board.run("alive").request("tell") == [1]
        await node.stop()
    assert all(item.data for item in await rig.items(Keyspace.LEDGER, "places"))


@pytest.mark.parametrize("stale_reads", [0, 3])
async def test_a_server_that_is_behind_at_a_takeover_does_not_make_the_directory_look_lost(
    rig, monkeypatch, caplog, stale_reads
):
    await fill(rig)
    read_next, left = rig.broker.read_next, Counter({"places.0": stale_reads, "places.1": stale_reads})

    async def from_behind(keyspace, key, after):
        left[key] -= 1
        return None if left[key] >= 0 else await read_next(keyspace, key, after)

    async def long_ago(_keyspace):
        return 1

    with monkeypatch.context() as patch:
        patch.setattr(rig.broker, "read_next", from_behind)
        patch.setattr(rig.broker, "last_sequence", long_ago)
        await rig.start_node()

    await assert_all_are_there(rig)
    assert "rebuilt" not in caplog.text


async def test_packs_go_when_their_runs_have_been_kept_long_enough(rig):
    await fill(rig)
    rig.clock.ahead_sec = MONTH_SEC
    await rig.start_node()

    async def are_gone():
        await rig.board.list()
        return not await rig.store.count(Keyspace.RUNS)

    await until(are_gone)
    assert await rig.board.execute("echo", {"n": -1}, id="run-7") == -1


async def test_a_packed_run_whose_id_is_taken_over_outlives_its_pack(rig):
    trigger = "{topic: default, event_type: add, action: start_or_deliver, workflow_id: run-7}"
    await fill(rig)
    await rig.deploy("counter", COUNTER, f"metadata: {{triggers: [{trigger}]}}")
    node = await rig.start_node()
    await rig.board.emit("default", "add", 1)
    await rig.board.list()
    await node.stop()

    rig.clock.ahead_sec = MONTH_SEC
    await rig.start_node()

    async def is_alone():
        return len(await rig.board.list()) == 1

    await until(is_alone)
    assert await rig.board.run("run-7").request("tell") == [1]


async def counter_that_takes_mail_by_hand(rig, monkeypatch):
    """Gives its node and itself. It is in partition 1."""
    monkeypatch.setattr("callboard.actors.runtime.link.mail_sender._HANDED_PATIENCE_SEC", 60)
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node(lease_sec=LONG_LEASE_SEC)
    await until(lambda: all(driver.is_asleep for driver in node.node.drivers.values()))
    run = await rig.board.start("counter", id=next(name for name in "abcdef" if partition_of(name, 2) == 1))
    return node, run


async def test_a_lone_call_goes_to_the_owner_without_the_mail_stream(rig, monkeypatch):
    node, run = await counter_that_takes_mail_by_hand(rig, monkeypatch)
    for number in range(5):
        await run.send("add", number)

    assert await rig.items(Keyspace.MAIL, "1") == []
    await node.crash()
    await rig.start_node()
    assert (await asyncio.gather(run.status(), run.request("tell")))[1] == list(range(5))


async def test_a_call_that_was_lost_on_its_way_to_the_owner_is_not_overtaken(rig, monkeypatch):
    await rig.deploy("counter", COUNTER)
    await rig.start_node(lease_sec=LONG_LEASE_SEC)
    run = await rig.board.start("counter", id="a")
    lost = asyncio.Event()

    async def lose(*_):
        lost.set()

    monkeypatch.setattr(rig.store, "notify_once", lose)
    first = asyncio.ensure_future(run.send("add", 1))
    await lost.wait()
    await asyncio.gather(first, run.send("add", 2))

    assert await run.request("tell") == [1, 2]


async def test_large_calls_go_to_the_owner_too_until_megabytes_are_unanswered(rig, monkeypatch):
    node, run = await counter_that_takes_mail_by_hand(rig, monkeypatch)
    values = [str(number) * 200_000 for number in range(10)]
    for value in values:
        await run.send("add", value)
    assert await rig.items(Keyspace.MAIL, "1") == []

    stored = asyncio.Event()

    async def hold_the_journal(name, keyspace, call):
        if (name, keyspace) == ("append", Keyspace.JOURNAL):
            await stored.wait()
        return await call()

    node.link.meddle = hold_the_journal
    sends = asyncio.gather(*(run.send("add", value) for value in values * 3))
    await until(lambda: rig.items(Keyspace.MAIL, "1"))
    stored.set()
    await sends

    assert await run.request("tell") == values * 4
