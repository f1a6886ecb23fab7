import callboard


@callboard.workflow
async def endless_python(ctx):
    while True:
        pass
