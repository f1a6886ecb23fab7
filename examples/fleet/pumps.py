"""One entity for each pump of a fleet. It pages somebody when the pressure is too high, or the readings stop."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Literal

import callboard
from callboard import Context, Retry

LIMIT_BAR = 8
LONGEST_SILENCE = timedelta(hours=1)


@dataclass
class Reading:
    bar: float


@callboard.activity(retry=Retry(max_attempts=5))
def page(pump: str, problem: str) -> None:
    """A file stands in for the paging service."""
    with Path("pages.log").open("a") as pages:
        pages.write(f"{pump}: {problem}\n")


@callboard.entity(
    name="pump",
    triggers=[{"topic": "pumps", "action": "start_or_deliver", "workflow_id": 'pump:{{ event["data"]["pump"] }}'}],
)
@dataclass
class Pump:
    state: Literal["normal", "high", "silent"] = "normal"
    readings: int = 0
    highest: float = 0

    @callboard.on("reading")
    async def reading(self, ctx: Context, reading: Reading) -> None:
        ctx.set_timer("silence", LONGEST_SILENCE)
        self.readings += 1
        self.highest = max(self.highest, reading.bar)
        if reading.bar <= LIMIT_BAR:
            self.state = "normal"
        elif self.state != "high":
            self.state = "high"
            await ctx.call(page, ctx.workflow_id, f"{reading.bar:g} bar")

    @callboard.on_timer("silence")
    async def silence(self, ctx: Context) -> None:
        self.state = "silent"
        await ctx.call(page, ctx.workflow_id, "no readings")

    @callboard.on("report")
    async def report(self, ctx: Context) -> "Pump":
        return self

    @callboard.on("retire")
    async def retire(self, ctx: Context) -> None:
        ctx.finish(self)
