"""Where two of a partition's rarer states meet: paused, isolating, parked, lacking, broken, or held for a run to
come."""

import asyncio
import sqlite3
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from msgspec import structs
from support.rig import COUNTER, EAGER, Link, until
from support.stored import LARGE

import callboard
from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.behaviours.messages import Address, Deliver
from callboard.actors.runtime.backup.backup import Backup
from callboard.actors.runtime.backup.backup_file import BackupFile
from callboard.actors.runtime.backup.saved_runs import SavedRuns
from callboard.actors.runtime.link import session as session_module
from callboard.actors.runtime.partition.attempts import Attempts
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.protocol.clock import steady_sec
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import Claim, Gone, partition_of
from callboard.actors.runtime.protocol.partition_records import PartitionState, StoreFormat
from callboard.actors.runtime.protocol.records import Parking
from callboard.actors.runtime.protocol.settings import Pace, Settings
from callboard.actors.runtime.run.slot import Slot
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store
from callboard.host.hosting import node_on
from callboard.spec.program.activities import RetryPolicy, Terms


async def test_in_a_paused_store_a_run_is_terminated_without_taking_its_overdue_timer(rig):
    nap = "{activity: {type: builtin.delay, input: {duration: 60}}}"
    await rig.deploy("flow", f"main: {{tasks: [{nap}, {{activity: {{type: charge, input: {{what: x}}}}}}]}}")
    node = await rig.start_node()
    run = await rig.board.start("flow")
    await node.stop()
    await rig.store.append(Keyspace.META, "store", dump(StoreFormat(2, is_paused=True)))
    rig.clock.ahead_sec = 3600
    await rig.start_node()
    await rig.board.list()

    await run.terminate()

    assert "timer_fired" not in [item.kind async for item in run.history()]


async def test_a_retry_that_comes_due_on_a_node_without_the_activity_is_made_when_one_has_it(rig):
    async def fail(*_):
        raise ConnectionError

    terms = Terms(RetryPolicy(initial_interval_sec=30), unsafe_to_repeat=True)
    sound = structs.replace(rig.activities["note"], terms=lambda _: terms)
    await rig.deploy("flow", "main: {activity: {type: shaky, input: {what: x}}}")
    node = await rig.start_node(activities={"shaky": structs.replace(sound, execute=fail)})
    run = await rig.board.start("flow", id="a")
    await until(lambda: rig.stored("a", "timers"))
    await node.stop()
    rig.clock.ahead_sec, activities = 100, dict(rig.activities)
    node = await rig.start_node(activities=activities)
    await until(lambda: rig.stored("a", "lacking"))

    activities["shaky"] = sound
    node.partition_of("a").code_arrived()

    assert (await asyncio.gather(run.status(), run.result()))[1] == {}
    assert rig.calls == {"x": 1}


async def test_a_message_larger_than_the_journal_may_be_is_found_out_as_poison_too(rig, monkeypatch):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    run = await rig.board.start("counter", id="a")
    await node.stop()
    take = Slot.take

    def die_of_events(slot, step, *arguments):
        if type(step.message) is Deliver:
            raise SystemError
        return take(slot, step, *arguments)

    monkeypatch.setattr(Slot, "take", die_of_events)
    sent = asyncio.ensure_future(run.post("add", "x" * 5_000_000, "default", None, None))
    settings, deaths = Settings(lease_sec=None, pace=Pace(isolation_sec=5)), 0
    while not sent.done():
        with suppress(SystemError):
            async with node_on(Store(Link(rig.broker)), rig.activities, rig.clock, settings) as hosted:
                await asyncio.wait([hosted.node.failed, sent], return_when=asyncio.FIRST_COMPLETED)
        deaths += not sent.done()
        assert deaths <= 4
    await rig.start_node()

    assert "node after node" in (await run.status()).reason


async def test_a_run_that_cannot_be_replayed_is_no_longer_listed_as_parked_once_it_is_terminated(rig, monkeypatch):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    run = await rig.board.start("counter", id="a")
    for data in (LARGE, 1):
        await rig.board.list()
        await run.send("add", data)
    await rig.board.list()
    await node.stop()
    monkeypatch.setattr(Slot, "take", lambda *_: Parking("its replay differs", "other"))
    await rig.start_node()
    assert (await run.status()).state == "parked"
    assert len(await rig.board.list(state="parked")) == 1

    await run.terminate()

    assert await rig.board.list(state="parked") == []


async def test_an_event_that_was_held_for_a_run_is_the_runs_even_if_its_start_is_parked(rig):
    trigger = "{topic: default, action: deliver, workflow_id: a, hold_sec: 60}"
    body = "main: {tasks: [{activity: {type: extra, input: {what: x}}}, {wait_for: {event: {}}}]}"
    await rig.deploy("flow", body, f"metadata: {{triggers: [{trigger}]}}")
    node = await rig.start_node()
    await rig.board.emit("default", "early")
    await rig.board.list()
    run = await rig.board.start("flow", id="a")
    assert [found.state for found in await rig.board.list()] == ["parked"]
    await node.stop()

    rig.clock.ahead_sec = 100
    await rig.start_node(activities={"extra": rig.activities["note"]})

    assert await run.result() == {}
    assert [letter async for letter in rig.board.dead_letters] == []


async def test_answers_that_a_client_has_confirmed_do_not_come_back_with_a_crash(rig):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    run = await rig.board.start("counter", id="a")
    for number in range(20):
        await run.send("add", number)
    await node.crash()

    node = await rig.start_node()

    assert len((await rig.stored("a", "senders"))[rig.session.name].answers) == 1


async def test_a_client_that_wakes_after_it_has_been_forgotten_repeats_nothing(rig, monkeypatch):
    await rig.deploy("counter", COUNTER)
    await rig.start_node(EAGER)
    unanswered = asyncio.ensure_future((await rig.board.start("counter", id="a")).request("add", 1))
    sleeper = rig.session
    await asyncio.sleep(0)
    await asyncio.gather(*(mail_sender.drain() for mail_sender in sleeper.mail_senders))
    sleeper._repeater.cancel()  # As if its process were suspended.
    await rig.connect()
    await until(lambda: _has(rig, [1]))
    rig.clock.ahead_sec = 4000
    await rig.board.run("a").send("add", 2)
    await until(lambda: rig.stores("a", "senders", sleeper.name, False))

    monkeypatch.setattr(session_module, "steady_sec", lambda: steady_sec() + 4000)
    sleeper.owner_changed(str(partition_of("a", 2)).encode())

    with pytest.raises(callboard.Unavailable, match="may have taken effect"):
        await unanswered
    assert await _has(rig, [1, 2])
    sleeper.fail(RuntimeError("the test is over"))


async def _has(rig, expected):
    return await rig.board.run("a").request("tell") == expected


def test_an_attempt_that_may_go_back_to_the_worker_that_had_it_is_not_revoked_there():
    fold, order = Fold(PartitionState()), StartAttempt(Address("a", b"", 1, 1), "note", b"", None)
    environment = SimpleNamespace(
        index=0, partitions=1, random_bytes=None, reports_steps=bool, brokers_time_us=int, observer=object
    )
    attempts, batch = Attempts(fold, lambda _: "far"), Batch(environment, fold.state, 0, 0)
    claim = Claim("worker.0", "far", ("note",), 1)
    attempts.order(batch, order)
    attempts.grant(batch, claim, None)
    attempts.give_up(batch, "a", Gone("worker.0"))
    assert batch.revoked == {"worker": [order.address]}

    attempts.order(batch, order)

    assert batch.revoked == {"worker": []}


async def test_a_backup_tries_again_if_journals_only_seemed_to_stand_still(rig):
    run_id = next(name for name in "abcdefgh" if partition_of(name, 2) == 1)
    await rig.deploy(
        "counter", COUNTER, f"metadata: {{triggers: [{{topic: default, action: deliver, workflow_id: {run_id}}}]}}"
    )
    await rig.start_node()
    await rig.board.start("counter", id=run_id)
    link, hidden = Link(rig.broker), []
    old = {item.data for key in "01" for item in await rig.items(Keyspace.JOURNAL, key)}
    await rig.board.emit("default", "add", 1)
    await until(lambda: rig.stores(run_id, "senders", "partition-0"))

    async def answer_the_first_try_from_behind(name, keyspace, call):
        item = await call()
        if (name, keyspace) == ("read_next", Keyspace.JOURNAL) and item and item.data not in old and len(hidden) < 6:
            return hidden.append(item)
        return item

    link.meddle = answer_the_first_try_from_behind
    with closing(sqlite3.connect(":memory:")) as database:
        await Backup(Store(link), file := BackupFile.new(database)).take(5)

        assert len(hidden) == 6
        assert SavedRuns(file).partitions[0].state.last_sent == {1: 1}


@pytest.mark.parametrize(("sent_after_sec", "verdict"), [(10, "yes"), (70, None)])
async def test_an_event_keeps_its_place_among_timers_through_an_outage_and_two_parkings(
    rig, monkeypatch, sent_after_sec, verdict
):
    wait = "{wait_for: {event: {}, timeout_sec: 60}, output: {as: got}, on_error: {catch: true}}"
    body = f"context: {{got: null}}\noutput: '{{{{ got and got[\"data\"] }}}}'\nmain: {{tasks: [{wait}]}}"
    await rig.deploy("flow", body, "metadata: {triggers: [{topic: default, action: deliver, workflow_id: a}]}")
    node = await rig.start_node()
    run = await rig.board.start("flow", id="a")
    await node.stop()
    rig.clock.ahead_sec = sent_after_sec
    await rig.board.emit("default", "verdict", "yes")
    rig.clock.ahead_sec, take = 100, Slot.take
    with monkeypatch.context() as patch:
        patch.setattr(
            Slot,
            "take",
            lambda slot, step, *rest: take(slot, step, *rest) if step.recorded else Parking("a fault", "other"),
        )
        await rig.start_node()
        await rig.board.list()
        assert (await run.status()).kept_event_count == 1
        with pytest.raises(callboard.Refused, match="parked again"):
            await run.retry()

    await run.retry()

    assert await run.result() == verdict
