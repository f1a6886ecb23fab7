from callboard import Context, workflow


@workflow
async def nap(ctx: Context, rounds: int) -> None:
    for _ in range(rounds):
        await ctx.sleep(1)


@workflow
async def peek(ctx: Context) -> bool:
    await ctx.sleep(1)
    return await ctx.receive("yes", timeout=0) is not None
