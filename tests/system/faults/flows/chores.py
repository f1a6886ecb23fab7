import asyncio

from callboard import activity


@activity(queue="far")
async def double(text: str) -> str:
    await asyncio.sleep(0.02)
    return text * 2
