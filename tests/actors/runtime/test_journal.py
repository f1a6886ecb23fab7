"""The commit protocol: the fence, the order of storing and acting, numbered mail, and takeover."""

import asyncio
import random

import pytest
from support.rig import COUNTER, EAGER, NEVER, until

import callboard
from callboard.actors.runtime.protocol.formats import FORMAT
from callboard.actors.runtime.protocol.mail import load_mail, partition_of
from callboard.actors.runtime.protocol.settings import Pace
from callboard.actors.runtime.storage.journal import Deposed, StoreDamaged
from callboard.bus.broker import Keyspace, NoAnswer

ONE_CALL = "output: '{{ got }}'\nmain: {activity: {type: %s, input: {what: x}}, output: {as: got}}"


async def test_no_effect_leaves_before_its_record_is_stored(rig):
    await rig.deploy("flow", ONE_CALL % "note")
    node = await rig.start_node()
    reached, stored = asyncio.Event(), asyncio.Event()

    async def hold_the_journal(name, keyspace, call):
        if keyspace is Keyspace.JOURNAL:
            reached.set()
            await stored.wait()
        return await call()

    node.link.meddle = hold_the_journal
    started = asyncio.ensure_future(rig.board.start("flow", id="a"))
    await reached.wait()
    for _ in range(200):
        await asyncio.sleep(0)
    assert not rig.calls
    assert not started.done()

    stored.set()
    assert await (await started).result() == "x"


async def test_a_deposed_owner_stores_nothing_and_starts_nothing(rig):
    await rig.deploy("flow", "main: {tasks: [{wait_for: {event: {}}}, {activity: {type: charge, input: {what: x}}}]}")
    old = await rig.start_node()
    run = await rig.board.start("flow", id="a")
    await rig.start_node()

    await run.send("go")

    assert await run.result() == {}
    assert isinstance(await old.node.failed, Deposed)
    assert rig.calls == {"x": 1}


async def test_a_deposed_owners_late_checkpoint_rolls_nothing_back(rig):
    await rig.deploy("counter", COUNTER)
    thawed, frozen = asyncio.Event(), asyncio.Event()

    async def freeze_at_filing(name, keyspace, call):
        if name == "append" and keyspace in (Keyspace.RUNS, Keyspace.LOG):
            frozen.set()
            await thawed.wait()
        return await call()

    old = await rig.start_node(EAGER, meddle=freeze_at_filing)
    run = await rig.board.start("counter", id="a")
    await frozen.wait()
    new = await rig.start_node(EAGER)
    for number in range(20):
        await run.send("add", number)
    await new.stop()

    thawed.set()
    await old.node.failed
    await old.crash()
    await rig.start_node()

    assert await run.request("tell") == list(range(20))


async def test_a_safe_attempt_lost_in_a_crash_is_made_again_as_the_same_attempt(rig):
    await rig.deploy("flow", ONE_CALL % "note")
    rig.gates["x"] = asyncio.Event()
    node = await rig.start_node()
    run = await rig.board.start("flow")
    await until(lambda: rig.calls["x"])
    await node.crash()

    rig.gates["x"].set()
    await rig.start_node()

    assert await run.result() == "x"  # Though the activity has one attempt.
    assert rig.calls == {"x": 2}


async def test_an_unsafe_attempt_lost_in_a_crash_fails_and_is_not_repeated(rig):
    await rig.deploy("flow", ONE_CALL % "charge")
    rig.gates["x"] = asyncio.Event()
    node = await rig.start_node()
    run = await rig.board.start("flow")
    await until(lambda: rig.calls["x"])
    await node.crash()
    await rig.start_node()

    with pytest.raises(callboard.WorkflowError, match="may or may not have taken effect") as caught:
        await run.result()
    assert caught.value.error_type == "TimeoutError"
    assert rig.calls == {"x": 1}


async def test_a_clean_stop_finishes_the_attempt_in_flight_and_starts_no_other(rig):
    await rig.deploy("flow", "main: {loop: {in: [x, y], do: {activity: {type: charge, input: {what: '{{ item }}'}}}}}")
    rig.gates["x"] = asyncio.Event()
    node = await rig.start_node()
    run = await rig.board.start("flow")
    await until(lambda: rig.calls["x"])

    stopping = asyncio.ensure_future(node.stop())
    await until(lambda: not node.node.drivers)
    rig.gates["x"].set()
    await stopping
    assert rig.calls == {"x": 1}

    await rig.start_node()
    assert await run.result() == {}
    assert rig.calls == {"x": 1, "y": 1}


async def test_repeated_mail_counts_once_and_gets_the_first_answer_from_a_new_owner(rig):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    run = await rig.board.start("counter", id="a")
    key = str(partition_of("a", rig.partitions))
    await run.send("add", 1)
    last_batch = (await rig.items(Keyspace.MAIL, key))[-1].data
    await node.crash()

    heard = []
    await rig.store.listen(rig.session.name, heard.append)
    await rig.store.append(Keyspace.MAIL, key, last_batch)
    await rig.start_node()
    await until(lambda: heard)

    assert await run.request("tell") == [1]


async def test_unreadable_mail_is_a_dead_letter_and_blocks_nothing(rig):
    await rig.deploy("counter", COUNTER)
    await rig.start_node()
    await rig.store.append(Keyspace.MAIL, str(partition_of("a", rig.partitions)), bytes([FORMAT]) + b"\xc1 noise")

    assert await (await rig.board.start("counter", id="a")).request("tell") == []
    (letter,) = [letter async for letter in rig.board.dead_letters]
    assert "unreadable mail" in letter.reason


async def test_a_checkpoint_trims_mail_and_journal_but_keeps_the_newest_record(rig):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    run = await rig.board.start("counter", id="a")
    for number in range(30):
        await run.send("add", number)
    key = str(partition_of("a", rig.partitions))
    assert len(await rig.items(Keyspace.JOURNAL, key)) > 30

    await node.stop()

    assert len(await rig.items(Keyspace.JOURNAL, key)) == 1
    assert len(await rig.items(Keyspace.MAIL, key)) == 1


async def test_the_mail_that_stays_to_keep_the_count_is_soon_a_blank_one(rig):
    await rig.deploy("counter", COUNTER)
    await rig.start_node(EAGER)
    await rig.board.start("counter", id="a")

    async def envelopes_left():
        items = await rig.items(Keyspace.MAIL, str(partition_of("a", rig.partitions)))
        return [len(load_mail(item.data).envelopes) for item in items]

    while await envelopes_left() != [0]:
        assert await envelopes_left()


async def test_a_gap_in_the_journal_stops_recovery_loudly(rig):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    await (await rig.board.start("counter", id="a")).send("add", 1)
    await node.crash()
    key = str(partition_of("a", rig.partitions))
    await rig.store.trim(Keyspace.JOURNAL, key, (await rig.items(Keyspace.JOURNAL, key))[-1].sequence)

    with pytest.raises(StoreDamaged, match="gap"):
        await rig.start_node()


async def test_a_node_refuses_a_store_in_a_newer_format(rig):
    await rig.store.append(Keyspace.META, "store", bytes([FORMAT + 1]) + b"whatever it holds")

    with pytest.raises(callboard.Refused, match="newer release"):
        await rig.start_node()


RELAY = """
    input: {to: '', count: 0}
    output: '{{ len(echoes) }}'
    main:
      loop:
        in: '{{ range(count) }}'
        do:
          tasks:
            - activity: {type: charge, input: {what: '{{ to }}-{{ item }}'}}
              on_error: {catch: true}
            - emit_event: {target_workflow_id: '{{ to }}', event_type: add, data: '{{ item }}'}
            - wait_for: {timeout_sec: 0.001}
            - workflow: {ref: echo, mode: sync, input: {what: 'echo-{{ to }}-{{ item }}'}}
      output: {as: echoes}
"""


@pytest.mark.parametrize("seed", range(8))
async def test_crashes_and_lost_answers_lose_repeat_and_reorder_nothing(rig, seed):
    dice, count = random.Random(seed), 12
    await rig.deploy("counter", COUNTER)
    await rig.deploy("echo", "main: {activity: {type: note, input: {what: '{{ what }}'}}}")
    await rig.deploy("relay", RELAY)
    crash_due, calls_left = asyncio.Event(), 10**9

    async def unreliably(name, keyspace, call):
        nonlocal calls_left
        calls_left -= 1
        if calls_left < 0:  # The node dies here, just before this call or just after it.
            if dice.random() < 0.5:
                await call()
            crash_due.set()
            await asyncio.Event().wait()
        if dice.random() < 0.01:
            raise NoAnswer("never arrived")
        result = await call()
        if dice.random() < 0.01:
            raise NoAnswer("landed, but the answer was lost")
        return result

    async def pair(name):
        counter = await rig.board.start("counter", id=name)
        assert await rig.board.execute("relay", {"to": name, "count": count}) == count
        for number in range(count, 2 * count):
            await counter.send("add", number)
        return await counter.request("tell")

    work = asyncio.gather(*map(pair, "abcd"))
    crashes = 0
    while not work.done():
        calls_left = 10**9
        node = await rig.start_node(
            dice.choice([NEVER, EAGER, Pace(journal_bytes=3000, idle_sec=0)]), meddle=unreliably
        )
        calls_left = dice.randrange(5, 150 if crashes >= 3 else 12)  # So the work outlasts three nodes.
        crash_due.clear()
        crash = asyncio.ensure_future(crash_due.wait())
        await asyncio.wait([work, crash], return_when=asyncio.FIRST_COMPLETED)
        crash.cancel()
        await node.crash()
        crashes += 1

    assert work.result() == [list(range(2 * count))] * 4
    assert crashes > 3
    assert all(times == 1 for what, times in rig.calls.items() if not what.startswith("echo"))
    assert sum(what.startswith("echo") for what in rig.calls) == 4 * count
