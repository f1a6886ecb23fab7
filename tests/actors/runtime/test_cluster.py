"""Several nodes on one store: shares, handovers, stale owners and stale reads, and pressure."""

import asyncio
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.rig import COUNTER, EAGER, until
from support.stored import LARGE

from callboard.actors.runtime.cluster.assignment import fair_assignment
from callboard.actors.runtime.partition import partition as partition_module
from callboard.actors.runtime.protocol.mail import CLIENT_MEMORY_US, partition_of
from callboard.actors.runtime.storage.journal import Journal
from callboard.bus.broker import Keyspace

LONG_LEASE_SEC = 20
TWO_CHARGES = """
    input: {name: ''}
    main: {loop: {in: [first, second], do: {activity: {type: charge, input: {what: '{{ name }}-{{ item }}'}}}}}
"""


def id_in(partition, partitions=2):
    return next(f"run-{n}" for n in itertools.count() if partition_of(f"run-{n}", partitions) == partition)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(1, 20), st.lists(st.sets(st.integers(0, 19)), min_size=1, max_size=6))
def test_shares_are_even_and_whole_and_then_stay_as_they_are(partitions, claims):
    assignment = fair_assignment(partitions, {f"node-{n}": claim for n, claim in enumerate(claims)})

    assert sorted(index for share in assignment.values() for index in share) == list(range(partitions))
    assert max(map(len, assignment.values())) - min(map(len, assignment.values())) <= 1
    assert fair_assignment(partitions, assignment) == assignment
    grown = fair_assignment(partitions, assignment | {"new": ()})
    assert all(grown[node] <= share for node, share in assignment.items())


async def test_a_node_that_joins_gets_its_share_while_the_old_owner_finishes_its_unsafe_attempts(rig):
    await rig.deploy("flow", TWO_CHARGES)
    names = [id_in(0), id_in(1)]
    rig.gates |= {f"{name}-first": asyncio.Event() for name in names}
    old = await rig.start_node(lease_sec=LONG_LEASE_SEC)
    runs = [await rig.board.start("flow", {"name": name}, id=name) for name in names]
    await until(lambda: len(rig.calls) == 2)

    new = await rig.start_node(lease_sec=LONG_LEASE_SEC)
    await until(lambda: len(old.node.drivers) == len(new.node.drivers) == 1)
    (moved,) = new.node.drivers.values()
    await until(lambda: any(holder.patiences_sec for holder in moved.partition.holders()))
    for gate in rig.gates.values():
        gate.set()

    assert [await run.result() for run in runs] == [{}, {}]
    assert list(rig.calls.values()) == [1] * 4


async def test_a_deposed_owner_keeps_a_result_that_it_could_not_commit_and_mails_it(rig):
    await rig.deploy("flow", TWO_CHARGES)
    reached, thawed = asyncio.Event(), asyncio.Event()
    rig.gates["a-first"] = asyncio.Event()
    old = await rig.start_node(lease_sec=1)
    run = await rig.board.start("flow", {"name": "a"}, id=id_in(1))
    await until(lambda: rig.calls)

    async def hold_the_journal(name, keyspace, call):
        if keyspace is Keyspace.JOURNAL and name == "append":
            reached.set()
            await thawed.wait()
        return await call()

    old.link.meddle = hold_the_journal
    rig.gates["a-first"].set()
    await reached.wait()
    await Journal.take_over(rig.store, 1, "a-rival.0")
    thawed.set()

    assert await run.result() == {}
    assert rig.calls == {"a-first": 1, "a-second": 1}


async def test_a_deposed_owner_answers_no_question_from_what_it_remembers(rig):
    await rig.deploy("counter", COUNTER)
    old = await rig.start_node(lease_sec=1)
    run = await rig.board.start("counter", id=id_in(1))
    stale = old.node.drivers[1]
    await Journal.take_over(rig.store, 1, "a-rival.0")

    assert (await run.status()).state == "running"
    assert old.node.drivers[1] is not stale


@pytest.mark.parametrize("lagging", [Keyspace.RUNS, Keyspace.LOG])
async def test_a_run_is_not_taken_for_lost_while_an_old_replica_catches_up(rig, monkeypatch, lagging):
    monkeypatch.setattr("callboard.actors.runtime.storage.run_reader._CATCHING_UP_SEC", 0.01)
    rig.broker.trim_delay_sec = 600
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    run = await rig.board.start("counter", id="a")
    for value in (LARGE, 1):
        await run.send("add", value)
        await rig.board.list()
    await node.crash()
    stale_reads = [("read_next", lagging)]

    async def lag(name, keyspace, call):
        return stale_reads.clear() if (name, keyspace) in stale_reads else await call()

    await rig.start_node(meddle=lag)

    assert await run.request("tell") == [LARGE, 1]
    assert not stale_reads


async def test_a_damaged_page_of_timers_loses_none(rig):
    await rig.deploy("nap", "main: {activity: {type: builtin.delay, input: {duration: 1h}}}")
    node = await rig.start_node(EAGER)
    run = await rig.board.start("nap")
    await node.stop()
    ((key, page),) = [found async for found in rig.store.scan(Keyspace.LEDGER, "timers")]
    await rig.store.trim(Keyspace.LEDGER, key, page.sequence + 1)
    await rig.broker.append(Keyspace.LEDGER, key, b"noise", None)

    rig.clock.ahead_sec = 3601
    await rig.start_node(EAGER)

    assert await run.result() == {}


async def test_a_full_outbox_holds_back_the_run_that_fills_it_and_no_other(rig, monkeypatch):
    monkeypatch.setattr(partition_module, "_OUTBOX_ROOM", 100)
    await rig.deploy("counter", COUNTER)
    emit = f"{{emit_event: {{target_workflow_id: {id_in(1)}, event_type: add, data: '{{{{ item }}}}'}}}}"
    await rig.deploy("flood", f"main: {{loop: {{execute_mode: parallel, in: '{{{{ range(9000) }}}}', do: {emit}}}}}")
    flowing = asyncio.Event()

    async def dam(name, keyspace, call):
        if (name, keyspace) == ("append", Keyspace.MAIL):
            await flowing.wait()
        return await call()

    node = await rig.start_node(meddle=dam)
    target = await rig.board.start("counter", id=id_in(1))
    ids = (run_id for n in itertools.count() if partition_of(run_id := f"other-{n}", 2) == 0)
    flood, neighbour = await rig.board.start("flood", id=next(ids)), await rig.board.start("counter", id=next(ids))
    for number in range(20):
        await neighbour.send("add", number)

    assert await neighbour.request("tell") == list(range(20))
    assert 100 <= len(node.partition_of(flood.id).unsent_mail()[1]) < 5000
    flowing.set()
    await flood.result()
    assert await target.request("tell") == list(range(9000))


@pytest.mark.parametrize(("silence_us", "is_known"), [(CLIENT_MEMORY_US // 2, True), (CLIENT_MEMORY_US + 10**6, False)])
async def test_a_partition_forgets_a_client_only_after_it_can_no_longer_retry(rig, silence_us, is_known):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node(EAGER)
    await rig.board.start("counter", id="a")
    first = rig.session
    await first.hang_up()
    rig.clock.ahead_sec = silence_us / 1e6
    await rig.connect()

    await rig.board.run("a").send("add", 1)
    await until(lambda: not node.has_in_memory("a"))

    assert (first.name in (await rig.stored("a", "senders"))) == is_known


async def test_among_many_triggers_each_sees_the_event_as_it_came_and_an_error_is_laid_at_its_own_door(rig):
    conditions = [f'event["data"]["n"] == {n}' for n in range(6)]
    conditions[1], conditions[3] = 'event["data"].pop("n") is None', '1 / event["data"]["n"] > 1'
    triggers = [
        {"topic": "t", "match_expression": f"{{{{ {text} }}}}", "workflow_id": f"by-{n}"}
        for n, text in enumerate(conditions)
    ]
    await rig.deploy("flow", "main: {set: []}", f"metadata: {json.dumps({'triggers': triggers})}")
    await rig.start_node()

    for n in (0, 2, 5):
        await rig.board.emit("t", "e", {"n": n})

    assert sorted(run.id for run in await rig.board.list()) == ["by-0", "by-2", "by-5"]
    assert ["ZeroDivisionError" in letter.reason async for letter in rig.board.dead_letters] == [True]
