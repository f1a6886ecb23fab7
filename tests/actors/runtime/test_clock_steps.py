"""Clocks that are wrong for a while, and are then corrected."""

import asyncio
from types import SimpleNamespace

import pytest
from msgspec import structs
from support.rig import COUNTER, EAGER, until

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.cluster.membership import Membership, first_heartbeat
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.sequencer import Sequencer
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import CLIENT_MEMORY_US, OWN
from callboard.actors.runtime.protocol.partition_records import PartitionState
from callboard.bus.broker import Keyspace
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store

HOUR_SEC = 3600
NAP = "input: {seconds: 0}\nmain: {activity: {type: builtin.delay, input: {duration: '{{ seconds }}'}}}"


async def one_partition(rig):
    rig.partitions = 1
    await rig.connect()
    await rig.deploy("nap", NAP)
    return await rig.start_node()


async def fire_a_timer(rig):
    """All timers that were set before, and that the partition takes to be due, have then fired too."""
    await rig.board.execute("nap", {"seconds": 0.001})


async def test_a_timer_that_is_set_after_a_correction_waits_for_its_time(rig):
    await one_partition(rig)
    rig.clock.ahead_sec = HOUR_SEC
    await fire_a_timer(rig)
    rig.clock.ahead_sec = 0

    run = await rig.board.start("nap", {"seconds": 1800})
    await fire_a_timer(rig)

    assert (await run.status()).state == "running"


async def test_a_timer_keeps_its_time_while_the_clock_is_behind_for_a_while(rig):
    await one_partition(rig)
    await rig.deploy("flow", "main: {wait_for: {event: {event_type: grant}, timeout_sec: 1800}}")
    run = await rig.board.start("flow")
    rig.clock.ahead_sec = -HOUR_SEC
    await run.send("other")
    rig.clock.ahead_sec = 0

    await fire_a_timer(rig)

    assert (await run.status()).state == "running"


@pytest.mark.parametrize(("tick_us", "counts"), [(1000, True), (1001, False)])
def test_a_tick_for_a_clock_that_was_ahead_shows_nothing(tick_us, counts):
    fold = Fold(PartitionState(timers={"a": 500}))
    sequencer = Sequencer(SimpleNamespace(clock_skips=False, catalog=Catalog(None, {})), fold, None)

    sequencer.take_tick(SimpleNamespace(now_us=1000), OWN, tick_us)

    assert sequencer.has_due_timers == counts


@pytest.mark.parametrize("is_replayed", [False, True])
async def test_a_run_that_saw_a_clock_that_was_ahead_counts_new_timers_from_the_right_time(rig, is_replayed):
    node = await one_partition(rig)
    nap = "{activity: {type: builtin.delay, input: {duration: 0.001}}}"
    note = "{activity: {type: note, input: {what: '{{ now().isoformat() }}'}}}"
    await rig.deploy(
        "flow", f"main: {{tasks: [{{wait_for: {{event: {{}}}}}}, {nap}, {note}, {{wait_for: {{event: {{}}}}}}]}}"
    )
    rig.clock.ahead_sec = HOUR_SEC
    run = await rig.board.start("flow")
    rig.clock.ahead_sec = 0

    await run.send("go")
    await until(lambda: rig.calls)
    if is_replayed:
        await node.crash()
        await rig.start_node()
    await run.send("go")

    await run.result()


async def test_timers_and_mail_go_on_when_the_clock_goes_back_while_they_wait_for_a_tick(rig):
    node = await one_partition(rig)
    await rig.deploy("flow", "output: '{{ got }}'\nmain: {wait_for: {event: {}, timeout_sec: 1800}, output: {as: got}}")
    run = await rig.board.start("flow", id="a")
    flowing = asyncio.Event()

    async def hold_back_probes(name, keyspace, call):
        if (name, keyspace) == ("append", Keyspace.MAIL):
            await flowing.wait()
        return await call()

    node.link.meddle, rig.clock.ahead_sec = hold_back_probes, HOUR_SEC
    run.post("grant", "yes", "default", None, None)
    await until(lambda: rig.stores("a", "held", "a"))
    rig.clock.ahead_sec = 0

    assert (await run.result())["data"] == "yes"
    flowing.set()
    await fire_a_timer(rig)


async def test_events_keep_their_order_when_the_brokers_clock_goes_back_between_them(rig):
    trigger = "metadata: {triggers: [{topic: desk, action: deliver, workflow_id: a}]}"
    wait = "{wait_for: {event: {topic: desk}}, output: {data: '{{ _[\"data\"] }}', as: first}}"
    nap = "{activity: {type: builtin.delay, input: {duration: 60}}}"
    await rig.deploy("flow", f"output: '{{{{ first }}}}'\nmain: {{tasks: [{nap}, {wait}]}}", trigger)
    node = await rig.start_node()
    run = await rig.board.start("flow", id="a")
    await node.stop()
    for number, rig.clock.ahead_sec in enumerate((HOUR_SEC, 30)):
        await rig.board.emit("desk", "add", number)
    rig.clock.ahead_sec = 100

    await rig.start_node()

    assert await run.result() == 0


async def test_a_limit_does_not_hold_starts_up_after_a_correction(rig):
    await one_partition(rig)
    trigger = "metadata: {triggers: [{topic: jobs, limit: {per_sec: 100, running: 5}}]}"
    await rig.deploy("job", "input: {n: 0}\nmain: {activity: {type: note, input: {what: '{{ n }}'}}}", trigger)
    rig.gates[1], rig.clock.ahead_sec = asyncio.Event(), HOUR_SEC
    await rig.board.emit("jobs", "new", {"n": 1})
    await until(lambda: rig.calls[1])
    rig.clock.ahead_sec = 0

    await rig.board.emit("jobs", "new", {"n": 2})

    await until(lambda: rig.calls[2])
    assert rig.calls == {1: 1, 2: 1}


@pytest.mark.parametrize("steps", [(-2, 0), (0, 2)], ids=["behind", "ahead"])
async def test_the_brokers_clock_alone_makes_no_client_look_silent(rig, steps):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node(EAGER)
    rig.broker._clock_us = lambda: rig.clock.now_us() + steps[0] * CLIENT_MEMORY_US
    await rig.board.start("counter", id="a")
    first = rig.session
    await first.hang_up()
    rig.broker._clock_us = lambda: rig.clock.now_us() + steps[1] * CLIENT_MEMORY_US
    await rig.connect()

    await rig.board.run("a").send("add", 1)
    await until(lambda: not node.has_in_memory("a"))

    assert first.name in (await rig.stored("a", "senders"))


async def test_a_schedule_that_saw_a_clock_that_was_ahead_ticks_again_once_it_is_paused_and_resumed(rig):
    await one_partition(rig)
    await rig.deploy("job", "main: {activity: {type: note, input: {what: tick}}}")
    rig.clock.ahead_sec = HOUR_SEC
    await rig.board.schedules.create("often", "job", {"every_sec": 60})
    rig.clock.ahead_sec = 0

    await rig.board.schedules.pause("often")
    await rig.board.schedules.resume("often")
    rig.clock.ahead_sec = 60
    await fire_a_timer(rig)

    await until(lambda: rig.calls["tick"])


async def test_a_broker_whose_clock_is_behind_does_not_make_timers_fire_early(rig):
    rig.broker = MemoryBroker(clock_us=lambda: rig.clock.now_us() - 50 * 10**6)
    rig.store = Store(rig.broker)
    await rig.connect()
    await rig.deploy("nap", NAP)
    await rig.start_node(lease_sec=5)
    rig.hand_in(False)

    run = await rig.board.start("nap", {"seconds": 30})

    (wait,) = (await run.status()).waiting
    assert wait.until.timestamp() > rig.clock.now_us() / 1e6


@pytest.mark.parametrize("step_sec", [HOUR_SEC, -HOUR_SEC])
async def test_a_member_that_joins_after_a_step_of_the_servers_clock_tells_the_living_from_the_dead(rig, step_sec):
    async def beat(member, number):
        heartbeat = structs.replace(first_heartbeat(member, "node", 0), host="elsewhere", number=number)
        await rig.store.append(Keyspace.MEMBERS, "beats", dump(heartbeat))

    await beat("dead", 1)
    for number in range(1, 7):
        rig.clock.ahead_sec += 10
        await beat("living", number)
    rig.clock.ahead_sec += step_sec
    membership = Membership(rig.store, 50, lambda: first_heartbeat("new", "node", 0), lambda: None)

    await membership.join()

    assert [heartbeat.member for heartbeat in membership.others("node")] == ["living"]
    await membership.drop_out()


async def test_a_run_that_ended_under_a_clock_far_ahead_does_not_keep_later_ones_from_expiring(rig):
    for name, ahead_days in (("misdated", 3650), ("later", 0)):
        rig.clock.ahead_sec = ahead_days * 24 * HOUR_SEC
        node = await one_partition(rig) if ahead_days else await rig.start_node()
        await rig.board.execute("nap", id=name)
        await node.stop()
    rig.clock.ahead_sec = 40 * 24 * HOUR_SEC
    await rig.start_node(EAGER)

    async def are_gone():
        return not await rig.board.list()

    await until(are_gone)
