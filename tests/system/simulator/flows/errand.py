from callboard import ActivityError, Context, activity, workflow

look_up, pay = activity.named("look_up"), activity.named("pay")


@workflow
async def errand(ctx: Context, given: dict) -> str | None:
    what = await ctx.call(look_up, what=f"{given['what']}/safe")
    try:
        return await ctx.call(pay, what=what.removesuffix("/safe"))
    except ActivityError:
        return None
