"""A run that cannot go on says so to all who wait for it, and can be terminated with nothing lost."""

import asyncio

import pytest
from support.rig import EAGER, NEVER, until

from callboard import EventDeliveryError, WorkflowError

CODE = """
    @workflow
    async def helper(ctx):
        await ctx.receive("never")

    @workflow(triggers=[{"topic": "jobs", "workflow_id": '{{ event["data"] }}', "limit": {"running": 1}}])
    async def job(ctx, given=None):
        %s
        ctx.child(helper, id=f"helper of {ctx.workflow_id}")
        ctx.child(helper, id=f"heir of {ctx.workflow_id}", detached=True)
        await ctx.receive("taken")
        await ctx.receive("slow")
        await ctx.receive("never")

    @workflow
    async def boss(ctx):
        await ctx.child(job, id="a")

    @workflow
    async def director(ctx):
        await ctx.child(boss, id="boss")

    @workflow
    async def asker(ctx, event_type):
        await ctx.request("a", event_type)
"""
SOUND, CHANGED = CODE % "pass", CODE % "await ctx.sleep(1)"
paces = pytest.mark.parametrize("pace", [NEVER, EAGER], ids=["journal", "checkpoints"])


async def start_node(rig, code, pace=NEVER):
    return await rig.start_node(pace, functions=await rig.deploy_code(code))


async def state_is(rig, run_id, state):
    return [run.state for run in await rig.board.list() if run.id == run_id] == [state]


async def holds(rig, count):
    return (await rig.board.run("a").status()).kept_event_count == count


@paces
async def test_terminating_it_tells_its_parent_cancels_its_children_and_keeps_its_untaken_events(rig, pace):
    node = await start_node(rig, SOUND, pace)
    boss, run = await rig.board.start("boss", id="boss"), rig.board.run("a")
    await until(lambda: state_is(rig, "heir of a", "running"))
    for event_type in ("slow", "left", "taken", "also left"):
        await run.send(event_type)
    await node.stop()
    await start_node(rig, CHANGED, pace)
    await run.send("late")

    await run.terminate("old code")

    with pytest.raises(WorkflowError, match="old code"):
        await boss.result()
    await until(lambda: state_is(rig, "helper of a", "cancelled"))
    assert await state_is(rig, "heir of a", "running")
    assert [letter.event["event_type"] async for letter in rig.board.dead_letters] == ["left", "also left", "late"]


async def test_terminating_it_lets_its_queue_move_on(rig):
    node = await start_node(rig, SOUND)
    for run_id in ("a", "b"):
        await rig.board.emit("jobs", "new", run_id)
    await until(lambda: state_is(rig, "a", "running"))
    await node.stop()
    await start_node(rig, CHANGED)

    await rig.board.run("a").terminate()

    await until(lambda: state_is(rig, "b", "running"))


async def test_it_keeps_its_workflow_and_its_start_time_on_a_node_without_its_code(rig):
    node = await start_node(rig, SOUND)
    before = await (await rig.board.start("helper", id="a")).status()
    await node.stop()
    await rig.start_node()

    after = await rig.board.run("a").status()

    assert (after.state, after.workflow, after.started_at) == ("parked", "helper", before.started_at)
    assert [run.id for run in await rig.board.list(workflow="helper", state="parked")] == ["a"]


async def test_all_who_wait_for_it_hear_at_once_and_those_above_it_show_it(rig):
    node = await start_node(rig, SOUND)
    director, run = await rig.board.start("director"), rig.board.run("a")
    await until(lambda: state_is(rig, "a", "running"))
    asker = await rig.board.start("asker", "left")
    waiting = [asyncio.ensure_future(run.request("left", event_id=event_id)) for event_id in (None, "chosen")]
    await until(lambda: holds(rig, 3))
    await node.stop()
    await start_node(rig, CHANGED)

    with pytest.raises(WorkflowError, match="source has changed"):
        await run.result()
    late_asker = await rig.board.start("asker", "other")
    for call in (*waiting, run.request("left", event_id="chosen"), run.request("other")):
        with pytest.raises(EventDeliveryError, match="'a' is parked"):
            await call
    for each in (asker, late_asker):
        with pytest.raises(WorkflowError, match="'a' is parked"):
            await each.result()
    status = await director.status()
    assert (status.state, list(status.parked_children)) == ("running", ["a"])
    assert "'a', which is parked" in status.warning


SERVICE = """
    main:
      state_machine:
        initial_state: up
        states: [{name: up}]
        transitions:
          - trigger: {event_type: bad, action: {raise: {message: spoiled}}}
          - trigger:
              event_type: slow
              action:
                tasks:
                  - activity: {type: note, input: {what: slow}}
                  - activity: {type: extra, input: {what: extra}}
                  - emit_event: {reply_to: '{{ event }}', data: done}
"""
ASKER = "input: {type: ''}\nmain: {request: {target_workflow_id: a, event_type: '{{ type }}'}}"


@pytest.mark.parametrize("who", ["client", "client with an id", "run"])
async def test_a_request_that_is_being_worked_on_is_answered_when_its_run_parks(rig, who):
    await rig.deploy("service", SERVICE)
    await rig.deploy("asker", ASKER)
    rig.gates["slow"] = asyncio.Event()
    node = await rig.start_node()
    run, event_id = await rig.board.start("service", id="a"), "chosen" if "id" in who else None
    asking = rig.board.execute("asker", {"type": "slow"}) if who == "run" else run.request("slow", event_id=event_id)
    asking = asyncio.ensure_future(asking)
    await until(lambda: rig.calls["slow"])

    rig.gates["slow"].set()

    with pytest.raises(WorkflowError, match="'a' is parked"):
        await asking
    await node.stop()
    await rig.start_node(activities=rig.activities | {"extra": rig.activities["note"]})
    await until(lambda: rig.calls["extra"])
    assert await run.request("slow", event_id=event_id) == "done"


async def test_a_runs_request_that_becomes_a_dead_letter_fails_at_once(rig):
    await rig.deploy("service", SERVICE, "metadata: {on_event_error: dead_letter}")
    await rig.deploy("asker", ASKER)
    await rig.start_node()
    await rig.board.start("service", id="a")

    with pytest.raises(WorkflowError, match=r"dead letter.*spoiled"):
        await rig.board.execute("asker", {"type": "bad"})

    assert len([letter async for letter in rig.board.dead_letters]) == 1
