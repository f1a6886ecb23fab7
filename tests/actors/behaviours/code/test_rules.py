import asyncio
from contextlib import closing
from pathlib import Path

import pytest
from support import cases
from support.determinism import Replayer, recording

import callboard


async def _outcome(name):
    async with callboard.memory(Path(cases.__file__), skip_time=True) as board:
        try:
            return await board.execute(name, timeout=60)
        except callboard.WorkflowError as error:
            return error.error_type


@pytest.fixture(scope="module")
def replayer():
    with Replayer() as replayer:
        yield replayer


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("reload", [False, True], ids=["in memory", "rebuilt after every message"])
@pytest.mark.parametrize("name", cases.EXPECTED)
def test_the_rule_holds(name, reload, replayer):
    with recording(reload=reload, **({"budget": 2} if reload else {})) as record:
        outcome = asyncio.run(_outcome(name))

    assert outcome == cases.EXPECTED[name]
    assert record.faults + replayer.differences(record) == []


def test_a_branchs_error_that_nothing_awaits_is_a_warning(stage):
    async def lose():
        raise KeyError("lost")

    @callboard.workflow
    async def careless(ctx):
        ctx.spawn(lose())
        await ctx.sleep(1)

    run = stage.start(careless)

    assert run.result() is None
    warnings = [item.detail for item in run.history() if item.kind == "warning"]
    assert warnings == ["the branch lose failed with KeyError: 'lost', and nothing awaited it"]


async def test_a_future_or_a_coroutine_in_place_of_its_result_is_put_down_to_a_missing_await():
    async def helper():
        return 1

    @callboard.workflow
    async def hasty(ctx, what: str):
        if what == "future":
            return {"done": ctx.sleep(1)}
        with closing(helper()) as coroutine:
            await ctx.emit("done", [coroutine])
        return None

    async with callboard.memory(hasty) as board:
        for what in ("future", "coroutine"):
            with pytest.raises(callboard.WorkflowError, match="is an `await` missing"):
                await board.execute("hasty", what)
