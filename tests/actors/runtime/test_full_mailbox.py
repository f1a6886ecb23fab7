"""A mailbox that is full, by the number of its events or by their bytes."""

import asyncio

import pytest
from msgspec import structs
from support.rig import until

from callboard import EventDeliveryError
from callboard.spec.limits import UNTAKEN_BYTES, UNTAKEN_EVENTS

CODE = """
    @workflow
    async def flow(ctx):
        await ctx.wait([ctx.receive("delivered"), ctx.sleep(3600)], 1)
"""


@pytest.fixture(autouse=True)
def low_limits():
    before = [(limit, limit.value) for limit in (UNTAKEN_EVENTS, UNTAKEN_BYTES)]
    structs.force_setattr(UNTAKEN_EVENTS, "value", 8)
    structs.force_setattr(UNTAKEN_BYTES, "value", 4000)
    yield
    for limit, value in before:
        structs.force_setattr(limit, "value", value)


async def started(rig, body):
    functions = await rig.deploy_code(CODE) if body is CODE else await rig.deploy("flow", body)
    await rig.start_node(functions=functions)
    return await rig.board.start("flow")


@pytest.mark.parametrize("body", [CODE, "main: {wait_for: {event: {event_type: delivered}}}"], ids=["python", "wfspec"])
@pytest.mark.parametrize(
    ("count", "data", "setting"), [(8, None, "EVENTS"), (4, "x" * 1000, "BYTES")], ids=["n", "size"]
)
async def test_it_warns_then_refuses_and_still_takes_the_event_that_is_awaited(rig, body, count, data, setting):
    run = await started(rig, body)
    assert (await run.status()).warning is None
    for _ in range(count // 2):
        await run.send("ping", data)
    assert f"UNTAKEN_{setting}" in (await run.status()).warning
    for _ in range(count // 2):
        await run.send("ping", data)
    with pytest.raises(EventDeliveryError, match=f"UNTAKEN_{setting}"):
        await run.send("ping")

    await run.send("delivered")

    assert (await run.status()).state == "completed"


async def test_an_event_of_the_awaited_type_that_is_not_taken_does_not_stay(rig):
    run = await started(rig, """main: {wait_for: {event: {match_expression: '{{ event["data"] == "yes" }}'}}}""")
    for number in range(10):
        await run.send("answer", number)

    assert (await run.status()).kept_event_count == 8
    assert [letter.event["data"] async for letter in rig.board.dead_letters] == [8, 9]
    await run.send("answer", "yes")
    assert (await run.status()).state == "completed"


async def test_a_state_machine_that_is_busy_still_gets_its_own_events(rig):
    body = """
        main:
          state_machine:
            initial_state: busy
            states:
              - {name: busy, on_enter: {activity: {type: note, input: {what: slow}}}}
              - {name: done, is_terminal: true}
            transitions: [{to_state: done, trigger: {event_type: stop}}]
    """
    rig.gates["slow"] = asyncio.Event()
    run = await started(rig, body)
    for _ in range(8):
        await run.send("ping", topic="other")

    await run.send("stop")
    rig.gates["slow"].set()

    await run.result()


async def test_a_parked_run_keeps_no_more_bytes_than_a_running_one(rig):
    run = await started(rig, "main: {activity: {type: loaded_nowhere}}")
    await until(lambda: rig.board.list(state="parked"))
    for _ in range(4):
        await run.send("photo", "x" * 1000)

    with pytest.raises(EventDeliveryError, match="UNTAKEN_BYTES"):
        await run.send("photo")
