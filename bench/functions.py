"""The workflows of flows/, as Python functions."""

from msgspec import Struct

from callboard import Context, activity, workflow


class Number(Struct):
    x: int


class Size(Struct):
    count: int


class Addition(Struct):
    amount: int


@activity
async def increment(x: int) -> int:
    return x + 1


@workflow
async def steps(ctx: Context, number: Number) -> int:
    x = number.x
    for _ in range(3):
        x = await ctx.call(increment, x)
    return x


@workflow
async def fanout(ctx: Context, size: Size) -> int:
    return sum(await ctx.wait([ctx.call(increment, x) for x in range(size.count)]))


@workflow
async def sequence(ctx: Context, size: Size) -> int:
    total = 0
    for _ in range(size.count):
        total = await ctx.call(increment, total)
    return total


@workflow
async def counter(ctx: Context, total: int = 0) -> None:
    while not ctx.should_continue_as_new:
        event = await ctx.receive(None, Addition, topic="counters")
        total += event.data.amount
        if event.event_type == "add_and_tell":
            ctx.reply(event, total)
    ctx.continue_as_new(total)


@workflow
async def waiter(ctx: Context) -> int:
    return (await ctx.receive("wake", int)).data + 1
