"""An operator's pause of a run."""

import asyncio

import pytest
from support.rig import COUNTER, EAGER, NEVER, until

from callboard import NoSuchRun, Refused

APPROVAL = """
    output: '{{ "approved" if verdict else "expired" }}'
    main:
      wait_for: {event: {event_type: approve}, timeout_sec: 100}
      output: {as: verdict}
"""
TWO_CALLS = """
    main:
      tasks:
        - activity: {type: charge, input: {what: first}}
        - activity: {type: note, input: {what: second}}
    functions:
      undo: {main: {activity: {type: note, input: {what: undone}}}}
"""


async def state_of(run):
    return (await run.status()).state


@pytest.mark.parametrize("pace", [NEVER, EAGER], ids=["from the journal", "from the store"])
async def test_a_paused_run_keeps_its_mail_across_a_crash_and_takes_it_in_order(rig, pace):
    node = await rig.start_node(pace)
    await rig.deploy("counter", COUNTER)
    run = await rig.board.start("counter")
    await run.send("add", 1)

    await run.pause()
    await run.pause()
    await run.send("add", 2, event_id="two")
    assert [found.id for found in await rig.board.list(state="paused")] == [run.id]
    await node.crash()
    await rig.start_node(pace)
    await run.send("add", 2, event_id="two")
    await run.send("add", 3)
    reply, result = asyncio.ensure_future(run.request("tell")), asyncio.ensure_future(run.result())
    status = await run.status(variables=True)
    assert (status.state, status.machine_state, status.variables) == ("paused", "open", {"seen": [1]})
    assert not reply.done()

    await run.resume()

    assert await reply == [1, 2, 3]
    await run.send("shut")
    assert await result == [1, 2, 3]
    kinds = [item.kind async for item in run.history()]
    assert [kinds.count(kind) for kind in ("paused", "event_held", "resumed", "event_received")] == [1, 3, 1, 5]


@pytest.mark.parametrize(("sent_after_sec", "expected"), [(50, "approved"), (150, "expired"), (None, "expired")])
async def test_timers_wait_and_then_keep_their_order_with_the_kept_events(rig, sent_after_sec, expected):
    await rig.start_node()
    await rig.deploy("approval", APPROVAL)
    run, witness = await rig.board.start("approval"), await rig.board.start("approval")
    await run.pause()
    if sent_after_sec:
        rig.clock.ahead_sec = sent_after_sec
        await run.send("approve")
    rig.clock.ahead_sec = 200
    assert await witness.result() == "expired"
    assert await state_of(run) == "paused"

    await run.resume()

    assert await run.result() == expected


@pytest.mark.parametrize("ends_while_paused", [True, False])
async def test_an_attempt_in_flight_goes_on_and_its_result_waits(rig, ends_while_paused):
    await rig.start_node()
    await rig.deploy("two", TWO_CALLS)
    gate = rig.gates["first"] = asyncio.Event()
    run = await rig.board.start("two")
    await until(lambda: rig.calls)
    await run.pause()
    if ends_while_paused:
        gate.set()
        await until(lambda: has_kept_something(run))
    assert rig.calls == {"first": 1}

    await run.resume()
    gate.set()

    await run.result()
    assert rig.calls == {"first": 1, "second": 1}


async def has_kept_something(run):
    return (await run.status()).kept_event_count


@pytest.mark.parametrize(("verb", "state", "undone"), [("cancel", "cancelled", 1), ("terminate", "terminated", 0)])
async def test_stopping_a_paused_run_goes_ahead_of_its_kept_mail(rig, verb, state, undone):
    await rig.start_node()
    await rig.deploy("two", TWO_CALLS, "metadata: {on_cancel: undo}")
    gate = rig.gates["first"] = asyncio.Event()
    run = await rig.board.start("two")
    await run.pause()
    gate.set()
    await until(lambda: has_kept_something(run))

    await getattr(run, verb)()

    await run.outcome()
    assert (await state_of(run), rig.calls["second"], rig.calls["undone"]) == (state, 0, undone)


async def test_a_parent_cancels_its_paused_child(rig):
    await rig.start_node()
    await rig.deploy("counter", COUNTER)
    await rig.deploy("parent", "main: {workflow: {ref: counter, mode: sync}}")
    parent = await rig.board.start("parent")
    await until(lambda: rig.board.list(workflow="counter"))
    child = rig.board.run((await parent.status()).children[0])
    await child.pause()

    await parent.cancel()

    await child.outcome()
    assert await state_of(child) == "cancelled"


async def test_a_paused_python_run_answers_queries_and_stays_paused_through_a_spell_without_its_code(rig):
    functions = await rig.deploy_code("""
        @workflow
        async def listen(ctx):
            ctx.on_query("mood", lambda: "patient")
            return (await ctx.receive("word")).data
    """)
    node = await rig.start_node(functions=functions)
    run = await rig.board.start("listen")
    await run.pause()
    assert await run.query("mood") == "patient"
    await node.stop()
    node = await rig.start_node()
    await run.send("word", "hello")
    assert await state_of(run) == "parked"
    await node.stop()

    await rig.start_node(functions=functions)

    assert await state_of(run) == "paused"
    await run.resume()
    assert await run.result() == "hello"


async def test_a_paused_machine_is_upgraded_when_it_is_resumed(rig):
    await rig.start_node()
    await rig.deploy("counter", COUNTER)
    run = await rig.board.start("counter")
    await run.pause()
    await rig.deploy("counter", COUNTER + "    # Edited.\n")

    assert (await rig.board.upgrade("counter", patience=0)).pending == [run.id]
    await run.resume()

    assert (await run.status()).version == "2"


async def test_a_run_in_the_wrong_state_says_which_it_is_in(rig):
    await rig.start_node()
    await rig.deploy("counter", COUNTER)
    run = await rig.board.start("counter", id="c")

    with pytest.raises(Refused, match="'c' is running; only a paused run"):
        await run.resume()
    await run.pause()
    with pytest.raises(Refused, match="'c' is paused; only a failed or parked"):
        await run.retry()
    await run.terminate()
    with pytest.raises(Refused, match=r"'c' has ended \(terminated\)"):
        await run.pause()
    with pytest.raises(NoSuchRun):
        await rig.board.run("nobody").pause()
