import pytest

import callboard
from callboard import Refused, WorkflowError


@callboard.workflow
async def packing(ctx):
    packed = []
    ctx.on_query("packed", lambda: packed)
    ctx.on_query("first", lambda: packed[0])
    ctx.on_query("meddle", lambda: ctx.sleep(1))
    ctx.on_query("strange", object)
    while (item := (await ctx.receive("item")).data) is not None:
        packed.append(item)


async def test_a_query_follows_the_run_past_its_end_and_is_not_recorded():
    async with callboard.memory(packing) as board:
        run = await board.start(packing)
        await run.send("item", "tent")
        history = [item async for item in run.history()]

        assert await run.query("packed") == ["tent"]
        assert [item async for item in run.history()] == history

        await run.send("item", "stove")
        await run.send("item", None)
        await run.result()
        assert await run.query("packed") == ["tent", "stove"]


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("first", WorkflowError, "index out of range"),
        ("meddle", WorkflowError, "may only read"),
        ("strange", WorkflowError, "is not JSON"),
        ("packet", Refused, "has no query 'packet'; it answers 'packed', 'first'"),
    ],
)
async def test_a_query_that_goes_wrong_harms_only_its_asker(name, error, words):
    async with callboard.memory(packing) as board:
        run = await board.start(packing)
        with pytest.raises(error, match=words):
            await run.query(name)
        await run.send("item", "tent")
        assert await run.query("packed") == ["tent"]
