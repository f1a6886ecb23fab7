from callboard import Context, activity, workflow

convert = activity.named("convert")


@workflow
async def upload(ctx: Context, files: list) -> int:
    return len(await ctx.wait([ctx.call(convert, seconds=seconds, is_bad=is_bad) for seconds, is_bad in files]))
