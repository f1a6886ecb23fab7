"""The workflows that features.py times."""

from dataclasses import dataclass
from typing import Any

import callboard
from callboard import Context


@dataclass
class Claim:
    customer: str
    lines: list[dict[str, Any]]


@dataclass
class Verdict:
    approved: bool
    remark: str = ""


@callboard.activity
async def price(line: dict[str, Any]) -> int:
    return line["cents"] * line["count"]


@callboard.activity(concurrency=8)
async def thumbnail(number: int) -> int:
    return number


@callboard.workflow
async def claim(ctx: Context, given: Claim) -> bool:
    ctx.label(customer=given.customer)
    total = 0
    ctx.on_query("total", lambda: total)
    for line in given.lines:
        total += await ctx.call(price, line)
    verdict = await ctx.ask(Verdict, title=f"Refund {total} cents?", details=given)
    return verdict.approved


@callboard.workflow(limit={"running": 4})
async def export(ctx: Context, number: int) -> int:
    return await ctx.call(price, {"cents": number, "count": 1})


@callboard.workflow(limit={"key": '{{ input["tenant"] }}', "running": 1})
async def sync(ctx: Context, given: dict[str, int]) -> None:
    await ctx.receive("done")


@callboard.workflow
async def album(ctx: Context, count: int) -> int:
    return len(await ctx.wait([ctx.call(thumbnail, number) for number in range(count)]))


@callboard.workflow(
    triggers=[
        {"topic": "comments", "batch": {"key": '{{ event["data"]["thread"] }}', "quiet_sec": 600, "max_events": 50}}
    ]
)
async def digest(ctx: Context, burst: dict[str, Any]) -> int:
    return len(burst["events"])


_TO_A_METER = {"workflow_id": 'meter:{{ event["data"]["id"] }}', "action": "start_or_deliver"}


@callboard.entity(
    triggers=[
        {"topic": "meters", **_TO_A_METER},
        {"webhook": {"name": "meters", "verify": "hmac", "secret_key": "METERS"}, **_TO_A_METER},
    ]
)
@dataclass
class Meter:
    readings: int = 0

    @callboard.on("reading")
    async def reading(self, ctx: Context, reading: dict[str, Any]) -> None:
        self.readings += 1
        ctx.set_timer("silence", 3600)

    @callboard.on_timer("silence")
    async def silence(self, ctx: Context) -> None:
        ctx.finish(self.readings)

    @callboard.on("count")
    async def count(self, ctx: Context) -> int:
        return self.readings


@callboard.workflow(triggers=[{"topic": "parcels", "event_type": "scanned"}])
async def parcel(ctx: Context, scan: dict[str, Any]) -> None:
    pass
