"""Starts under a limit: a trigger's or a workflow's own, on every way in."""

import asyncio

import pytest
from support.rig import EAGER, NEVER, until
from support.stored import Filed

from callboard import QueueFull, Refused, WorkflowError
from callboard.actors.behaviours import quotas
from callboard.actors.runtime.run import slot_view
from callboard.spec.limits import Limit

BY_TRIGGER = """metadata: {triggers: [{topic: jobs, workflow_id: 'job-{{ event["data"]["n"] }}', limit: {%s}}]}"""
OWN = """metadata: {limit: {%s}, triggers: [{topic: jobs, workflow_id: 'job-{{ event["data"]["n"] }}'}]}"""
JOB = """
    input: {n: 0, tenant: nobody}
    output: '{{ n }}'
    main:
      tasks:
        - activity: {type: note, input: {what: '{{ n }}'}}
        - wait_for: {event: {}}
          output: {as: word}
        - {skip_if: '{{ word["event_type"] != "fail" }}', activity: {type: note, input: {what: '{{ 1 / 0 }}'}}}
"""
both_kinds = pytest.mark.parametrize("header", [BY_TRIGGER, OWN], ids=["a trigger's", "a workflow's"])
both_paces = pytest.mark.parametrize("pace", [NEVER, EAGER], ids=["from the journal", "from the store"])


async def emit(rig, numbers):
    await asyncio.gather(*(rig.board.emit("jobs", "due", {"n": n}) for n in numbers))


async def start(rig, n, **options):
    return await rig.board.start("job", {"n": n, **options.pop("given", {})}, id=f"job-{n}", **options)


async def reach(rig, **expected):
    """Waits until those states have just those jobs."""

    async def is_so():
        runs = await rig.board.list(workflow="job")
        found = {state: sorted(int(run.id[4:]) for run in runs if run.state == state) for state in expected}
        return found == expected

    await until(is_so)


async def finish(rig, n):
    await rig.board.run(f"job-{n}").send("done")
    assert await rig.board.run(f"job-{n}").result() == n


async def has_no_queues(rig):
    return await rig.board.queues() == []


@both_kinds
@both_paces
async def test_each_start_is_made_once_and_in_order_across_a_crash(rig, pace, header):
    node = await rig.start_node(pace)
    await rig.deploy("job", JOB, header % "running: 1")
    await emit(rig, range(12))
    await reach(rig, running=[0], queued=[*range(1, 12)])
    (queue,) = await rig.board.queues("job")
    assert (queue.queued, queue.running, queue.max_running, queue.holders) == (11, 1, 1, ["job-0"])
    status = await rig.board.run("job-5").status()
    assert (status.state, status.queue, status.kept_event_count) == ("queued", queue.id, 0)
    assert "waits under the limit" in status.reason
    with pytest.raises(Refused, match="is queued, and answers no query until it has begun"):
        await rig.board.run("job-5").query("progress")

    await node.crash()
    await rig.start_node(pace)
    for n in reversed(range(12)):
        await rig.board.run(f"job-{n}").send("done")

    await reach(rig, completed=[*range(12)])
    assert list(rig.calls) == list(range(12))
    kinds = [item.kind async for item in rig.board.run("job-5").history()]
    assert kinds[:4] == ["queued", "event_held", "resumed", "started"]
    assert [letter async for letter in rig.board.dead_letters] == []
    await until(lambda: has_no_queues(rig))


async def test_a_workflows_limit_holds_for_each_key_on_every_way_in(rig):
    await rig.start_node()
    await rig.deploy("job", JOB, OWN % """key: '{{ input["tenant"] }}', running: 1""")
    await rig.deploy("parent", "main: {workflow: {ref: job, mode: sync, input: {n: 9}}}")
    await start(rig, 0)
    await start(rig, 1, given={"tenant": "other"})
    await start(rig, 2)
    await reach(rig, running=[0, 1], queued=[2])
    await emit(rig, [3])
    await reach(rig, queued=[2, 3])
    parent = await rig.board.start("parent")

    async def all_wait():
        return [(queue.key, queue.queued) for queue in await rig.board.queues()] == [("nobody", 3), ("other", 0)]

    await until(all_wait)
    await rig.board.run((await parent.status()).children[0]).send("done")
    for n in (0, 2, 3):
        await finish(rig, n)
    await parent.result()
    assert list(rig.calls)[2:] == [2, 3, 9]


async def test_the_higher_priority_goes_first_and_equals_keep_their_order(rig):
    await rig.start_node()
    ranked = OWN.replace("topic: jobs,", """topic: jobs, priority: '{{ event["data"]["n"] }}',""")
    await rig.deploy("job", JOB, ranked % "running: 1")
    await start(rig, 0)
    await reach(rig, running=[0])
    for n, priority in ((1, -1), (2, 0), (3, 9), (4, 0), (5, 9)):
        await start(rig, n, priority=priority)
    await emit(rig, [6])
    await reach(rig, queued=[1, 2, 3, 4, 5, 6])

    for n in (0, 3, 5, 6, 2, 4, 1):
        await finish(rig, n)

    assert list(rig.calls) == [0, 3, 5, 6, 2, 4, 1]
    with pytest.raises(Refused, match="a priority must be a whole number"):
        await start(rig, 7, priority="high")


@both_kinds
async def test_a_queued_run_that_is_stopped_never_starts_and_one_that_is_paused_keeps_its_place(rig, header):
    await rig.start_node()
    await rig.deploy("job", JOB, header % "running: 1")
    await emit(rig, range(6))
    await reach(rig, queued=[1, 2, 3, 4, 5])
    await rig.board.run("job-1").send("done")

    await rig.board.run("job-1").cancel()
    await rig.board.run("job-2").terminate()
    await rig.board.run("job-3").pause()
    await finish(rig, 0)
    await reach(rig, cancelled=[1], terminated=[2], paused=[3], running=[4], queued=[5])
    await rig.board.run("job-3").resume()
    for n in (4, 3, 5):
        await finish(rig, n)

    assert list(rig.calls) == [0, 4, 3, 5]
    assert [letter.run async for letter in rig.board.dead_letters] == ["job-1"]
    await until(lambda: has_no_queues(rig))


@both_kinds
@both_paces
async def test_a_retry_queues_like_a_start(rig, header, pace):
    node = await rig.start_node(pace)
    await rig.deploy("job", JOB, header % "running: 1")
    await emit(rig, range(2))
    await rig.board.run("job-0").send("fail")
    await reach(rig, failed=[0], running=[1])
    await node.stop()
    node = await rig.start_node(pace)

    await rig.board.run("job-0").retry()

    await reach(rig, queued=[0], running=[1], failed=[])
    assert (await rig.board.run("job-0").status()).ended_at is None
    await node.stop()
    await rig.start_node(pace)
    await finish(rig, 1)
    await reach(rig, failed=[0])
    assert [item.kind async for item in rig.board.run("job-0").history()].count("retried") == 1
    await until(lambda: has_no_queues(rig))


async def test_a_queued_child_goes_on_when_its_failed_parent_is_retried(rig):
    await rig.start_node()
    await rig.deploy("job", JOB, OWN % "running: 1")
    await rig.deploy(
        "parent",
        """
        main:
          tasks:
            - workflow: {ref: job, mode: async, input: {n: 1}}
            - wait_for: {event: {event_type: go}}
            - emit_event: {target_workflow_id: latecomer, event_type: done}
            - wait_for: {event: {event_type: never}}
        """,
    )
    await start(rig, 0)
    await reach(rig, running=[0])
    parent = await rig.board.start("parent")
    await parent.send("go")
    await parent.outcome()
    await until(lambda: rig.board.list(state="cancelled"))
    await rig.board.start("job", {"n": 2, "tenant": "x"}, id="latecomer")

    await parent.retry()
    await finish(rig, 0)

    await until(lambda: 1 in rig.calls)


async def test_a_full_queue_turns_starts_events_and_retries_away_and_leaves_their_ids_free(rig):
    await rig.start_node()
    await rig.deploy("job", JOB, OWN % "running: 1, max_queued: 1")
    await (await start(rig, 9)).send("fail")
    await reach(rig, failed=[9])
    await start(rig, 0)
    await start(rig, 1)

    with pytest.raises(QueueFull, match="the limit of 'job' has 1 waiting"):
        await start(rig, 2)
    with pytest.raises(QueueFull):
        await start(rig, 4)
    with pytest.raises(QueueFull):
        await rig.board.run("job-9").retry()
    await emit(rig, [3])

    assert [letter.event["data"] async for letter in rig.board.dead_letters] == [{"n": 3}]
    await reach(rig, running=[0], queued=[1], failed=[2, 4, 9])
    await finish(rig, 0)
    await start(rig, 2)
    await finish(rig, 1)
    await rig.board.run("job-4").retry()
    await finish(rig, 2)
    await finish(rig, 4)


async def test_a_queue_with_no_stated_length_is_bounded_too(rig, monkeypatch):
    for module in (slot_view, quotas):
        monkeypatch.setattr(module, "UNTAKEN_EVENTS", Limit(3, "untaken events", "CALLBOARD_MAX_UNTAKEN_EVENTS"))
    await rig.start_node()
    await rig.deploy("job", JOB, OWN % "running: 1")

    await emit(rig, range(6))

    assert [letter.event["data"]["n"] async for letter in rig.board.dead_letters] == [4, 5]
    with pytest.raises(WorkflowError, match="has 3 waiting"):
        await rig.board.execute("job")


async def test_a_start_passes_the_limit_of_its_trigger_and_then_that_of_its_workflow(rig):
    await rig.start_node()
    await rig.deploy("job", JOB, (BY_TRIGGER % "running: 2").replace("metadata: {", "metadata: {limit: {running: 1}, "))
    await start(rig, 0)
    await reach(rig, running=[0])
    await emit(rig, [1, 2, 3])

    async def queues_are(*expected):
        return {(queue.kind, queue.running, queue.queued) for queue in await rig.board.queues()} == set(expected)

    await until(lambda: queues_are(("trigger", 2, 1), ("workflow", 1, 2)))
    for n in (1, 2):
        await rig.board.run(f"job-{n}").cancel()
    await until(lambda: queues_are(("trigger", 1, 0), ("workflow", 1, 1)))
    await finish(rig, 0)
    await finish(rig, 3)
    await until(lambda: has_no_queues(rig))


async def test_a_queued_start_gets_the_version_that_is_newest_in_its_turn(rig):
    await rig.start_node()
    await rig.deploy("job", JOB, OWN % "running: 1")
    await emit(rig, range(2))
    await reach(rig, queued=[1])

    await rig.deploy("job", JOB + "    # Edited.\n", OWN % "running: 1")
    await start(rig, 2)
    await reach(rig, running=[0], queued=[1, 2])
    await finish(rig, 0)

    await reach(rig, running=[1])
    assert (await rig.board.run("job-1").status()).version == "2"


async def test_runs_of_one_id_queue_in_turn_and_lose_none_of_their_events(rig):
    await rig.start_node()
    trigger = "{topic: tray, action: start_or_deliver, workflow_id: clerk}"
    body = """
        main:
          tasks:
            - {wait_for: {event: {topic: tray}}, output: {as: paper}}
            - activity: {type: note, input: {what: '{{ paper["data"] }}'}}
    """
    await rig.deploy("clerk", body, f"metadata: {{limit: {{running: 1}}, triggers: [{trigger}]}}")

    await asyncio.gather(*(rig.board.emit("tray", "put", n) for n in range(40)))

    await until(lambda: len(rig.calls) == 40)
    assert list(rig.calls.items()) == [(n, 1) for n in range(40)]
    await until(lambda: has_no_queues(rig))


async def test_a_python_workflow_has_a_limit_and_an_input_without_its_key_is_refused(rig):
    functions = await rig.deploy_code("""
        @workflow(limit={"key": '{{ input["tenant"] }}', "running": 1})
        async def job(ctx, given: dict):
            await ctx.receive("done")
            return given["n"]
    """)
    await rig.start_node(functions=functions)

    for n, tenant in enumerate("aab"):
        await start(rig, n, given={"tenant": tenant})
        await reach(rig, running=[[0], [0], [0, 2]][n])
    with pytest.raises(Refused, match="the key of the limit of 'job' failed on this input with KeyError"):
        await start(rig, 3)

    await finish(rig, 0)
    await finish(rig, 1)


async def test_a_damaged_queue_is_reported_and_its_runs_queue_again_once_it_is_terminated(rig):
    node = await rig.start_node()
    await rig.deploy("job", JOB, BY_TRIGGER % "running: 1")
    await emit(rig, range(4))
    await reach(rig, queued=[1, 2, 3])
    (queue,) = await rig.board.queues()
    await node.stop()
    await (await Filed.of(rig, queue.id)).replace_part(b"nonsense")
    await rig.start_node()
    await finish(rig, 0)
    await until(lambda: rig.board.list(state="parked"))
    (trigger,) = await rig.board.triggers()
    assert (trigger.state, queue.id in trigger.reason) == ("queue_parked", True)

    await rig.board.run(queue.id).terminate()

    for n in (1, 2, 3):
        await rig.board.run(f"job-{n}").send("done")
    await reach(rig, completed=[0, 1, 2, 3])
