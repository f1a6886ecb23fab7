"""Calls that are given a workflow's function, or a type to return."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

import callboard
from callboard import WorkflowError, workflow


class Bill(BaseModel):
    total: Decimal


@workflow
async def tip(ctx, bill: Bill) -> Bill:
    return Bill(total=bill.total * Decimal("1.1"))


@workflow
async def tab(ctx, bill: Bill):
    ctx.on_query("bills", lambda: [bill])
    while True:
        ctx.reply(await ctx.receive("bill"), bill)


TEN, ELEVEN = Bill(total=10), Bill(total=11)


async def test_the_function_gives_its_own_type_and_the_name_gives_json():
    async with callboard.memory(tip) as board:
        assert await board.execute(tip, TEN, id="one", timeout=60) == ELEVEN
        assert await (await board.start(tip, TEN)).result() == ELEVEN
        assert await board.run("one", tip).result() == ELEVEN
        assert await board.execute(workflow.named("tip", returns=Bill), TEN) == ELEVEN
        assert await board.execute("tip", TEN) == await board.run("one").result() == {"total": "11.0"}


async def test_a_reply_and_an_answer_have_the_type_that_is_asked_for():
    async with callboard.memory(tab) as board:
        run = await board.start(tab, TEN)

        assert await run.request("bill", returns=Bill) == TEN
        assert await run.query("bills", returns=list[Bill]) == [TEN]
        with pytest.raises(WorkflowError, match="the reply does not fit: Expected `int`") as raised:
            await run.request("bill", returns=int)
        assert raised.value.error_type == "ValidationError"


def test_so_they_have_on_a_stage(stage):
    run = stage.start(tab, TEN)

    assert (run.request("bill", returns=Bill), run.query("bills", returns=list[Bill])) == (TEN, [TEN])
    assert stage.start(tip, TEN).result(returns=Bill) == ELEVEN
