"""Events that a `start_or_deliver` run ends without."""

import asyncio

import pytest
from support.rig import EAGER, NEVER, until

TRIGGER = "metadata: {triggers: [{topic: tray, action: start_or_deliver, workflow_id: a}]}"
ONE_AT_A_TIME = """
    main:
      tasks:
        - {wait_for: {event: {topic: tray, event_type: item}}, output: {as: item}}
        - activity: {type: note, input: {what: '{{ item["data"] }}'}}
        - {raise: {message: spoiled, if: '{{ item["data"] == "bad" }}'}}
"""


async def busy_with_the_first(rig, first, *others, pace=NEVER):
    await rig.deploy("flow", ONE_AT_A_TIME, TRIGGER)
    rig.gates[first] = asyncio.Event()
    node = await rig.start_node(pace)
    await asyncio.gather(*(rig.board.emit("tray", "item", data) for data in (first, *others)))
    await until(lambda: holds(rig, len(others)))
    return node


async def holds(rig, count):
    return (await rig.board.run("a").status()).kept_event_count == count


async def dead(rig):
    return [letter.event["data"] async for letter in rig.board.dead_letters]


@pytest.mark.parametrize("pace", [NEVER, EAGER], ids=["journal", "checkpoints"])
async def test_they_go_to_the_next_runs_in_order_across_a_crash_and_ahead_of_newer_ones(rig, pace):
    rig.gates[20] = asyncio.Event()
    node = await busy_with_the_first(rig, 0, *range(1, 60), pace=pace)
    rig.gates[0].set()
    await until(lambda: rig.calls[20])
    await node.crash()
    await rig.start_node(pace)
    await rig.board.emit("tray", "item", 60)

    rig.gates[20].set()
    await until(lambda: rig.calls[60])

    assert list(rig.calls) == list(range(61))
    assert await dead(rig) == []


async def test_a_burst_is_not_written_again_for_each_run(rig):
    await busy_with_the_first(rig, 0, *range(1, 200))
    rig.gates[0].set()
    await until(lambda: rig.calls[199])

    received = [item async for item in rig.board.run("a").history() if item.kind == "event_received"]

    assert len(received) < 200 * 20


async def test_a_next_run_gets_the_event_that_it_waits_for_however_far_back_that_is(rig):
    await rig.deploy("flow", ONE_AT_A_TIME, TRIGGER)
    rig.gates[0] = asyncio.Event()
    await rig.start_node()
    await rig.board.emit("tray", "item", 0)
    await asyncio.gather(*(rig.board.emit("tray", "noise", number) for number in range(50)))
    await rig.board.emit("tray", "item", 1)
    await until(lambda: holds(rig, 51))

    rig.gates[0].set()

    await until(lambda: rig.calls[1])


async def test_one_that_its_own_run_leaves_is_a_dead_letter_and_starts_nothing_more(rig):
    await rig.deploy("flow", "main: {activity: {type: note, input: {what: ran}}}", TRIGGER)
    await rig.start_node()

    await asyncio.gather(*(rig.board.emit("tray", "item", number) for number in range(3)))
    await until(lambda: rig.calls["ran"] == 3)
    await rig.board.run("a").result()

    assert await dead(rig) == [0, 1, 2]
    assert rig.calls["ran"] == 3


@pytest.mark.parametrize("ending", ["fails", "cancel", "terminate"])
async def test_those_of_a_run_that_does_not_complete_are_dead_letters(rig, ending):
    await busy_with_the_first(rig, "bad", 1, 2)
    run = rig.board.run("a")

    rig.gates["bad"].set() if ending == "fails" else await getattr(run, ending)()
    await run.outcome()

    assert await dead(rig) == [1, 2]
    assert list(rig.calls) == ["bad"]


IN_PYTHON = """
    @workflow(triggers=[{"topic": "tray", "action": "start_or_deliver", "workflow_id": "a"}])
    async def flow(ctx, given=None):
        if (await ctx.receive(topic="tray")).data == "first":
            %s
        await ctx.receive("done")
"""


async def test_a_python_run_is_not_parked_for_a_change_that_only_the_run_before_it_would_notice(rig):
    node = await rig.start_node(functions=await rig.deploy_code(IN_PYTHON % "await ctx.sleep(0.001)"))
    for data in ("first", "second"):
        await rig.board.emit("tray", "item", data)
    await until(lambda: holds(rig, 1))
    run = rig.board.run("a")
    await run.send("done")
    await until(lambda: holds(rig, 0))
    await node.stop()

    await rig.start_node(functions=await rig.deploy_code(IN_PYTHON % "pass"))
    await run.send("done")

    assert (await run.outcome()).failure is None
    assert (await run.status()).state == "completed"


COLLECTOR = """
    @workflow(triggers=[{"topic": "tray", "action": "start_or_deliver", "workflow_id": "a"}])
    async def flow(ctx, given=None):
        await ctx.sleep(0.001)
        batch = []
        while event := await ctx.receive(topic="tray", timeout=0):
            batch.append(event.data)
        await ctx.call(activity.named("note"), what=batch[-1])
"""


async def test_runs_that_take_all_that_has_come_are_given_more_and_more_of_a_burst(rig):
    rig.gates[0] = asyncio.Event()
    await rig.start_node(functions=await rig.deploy_code(COLLECTOR))
    await rig.board.emit("tray", "item", 0)
    await until(lambda: rig.calls[0])
    await asyncio.gather(*(rig.board.emit("tray", "item", number) for number in range(1, 501)))
    await until(lambda: holds(rig, 500))

    rig.gates[0].set()
    await until(lambda: rig.calls[500])

    assert len(rig.calls) <= 6
