from callboard import activity


@activity
async def increment(x: int) -> int:
    return x + 1
