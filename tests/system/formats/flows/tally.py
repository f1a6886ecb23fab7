from callboard import Context, activity, workflow


@activity
def double(n: int) -> int:
    return 2 * n


@workflow
async def tally(ctx: Context) -> list[int]:
    first = await ctx.call(double, (await ctx.receive("number")).data)
    return [first, await ctx.child(workflow.named("quick"), {"n": (await ctx.receive("number")).data})]
