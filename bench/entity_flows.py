"""The entities that entities.py and fleet.py time."""

import os
from dataclasses import dataclass

from msgspec import Struct

import callboard
from callboard import Context

LIMIT = int(os.environ.get("BENCH_LIMIT", "8"))
"""A node that starts with another value stands for a deploy."""


class Addition(Struct):
    amount: int


@callboard.entity(
    name="counter",
    triggers=[{"topic": "counters", "workflow_id": '{{ event["data"]["id"] }}', "action": "start_or_deliver"}],
)
@dataclass
class Counter:
    """As flows/counter.yaml."""

    total: int = 0

    @callboard.on("add")
    @callboard.on("add_and_tell")
    async def add(self, ctx: Context, addition: Addition) -> int:
        self.total += addition.amount
        return self.total


class Reading(Struct):
    number: int
    bar: int


@callboard.activity
async def page(pump: str) -> None:
    pass


@callboard.entity(
    triggers=[{"topic": "pumps", "workflow_id": 'pump:{{ event["data"]["id"] }}', "action": "start_or_deliver"}]
)
@dataclass
class Pump:
    readings: int = 0
    out_of_order: int = 0
    alarms: int = 0
    is_high: bool = False

    @callboard.on("reading")
    async def reading(self, ctx: Context, reading: Reading) -> None:
        ctx.set_timer("silence", 3600)
        self.out_of_order += reading.number != self.readings
        self.readings += 1
        was_high, self.is_high = self.is_high, reading.bar > LIMIT
        if self.is_high and not was_high:
            await ctx.call(page, ctx.workflow_id)
            self.alarms += 1

    @callboard.on_timer("silence")
    async def silence(self, ctx: Context) -> None:
        await ctx.call(page, ctx.workflow_id)

    @callboard.on("report")
    async def report(self, ctx: Context) -> "Pump":
        return self


class Pressure(Struct):
    bar: float


@callboard.entity(name="monitor")
@dataclass
class Monitor:
    """As flows/monitor.yaml."""

    readings: int = 0
    bar: float = 0

    @callboard.on("reading")
    async def reading(self, ctx: Context, pressure: Pressure) -> None:
        ctx.set_timer("silence", 86400)
        self.readings, self.bar = self.readings + 1, pressure.bar

    @callboard.on_timer("silence")
    async def silence(self, ctx: Context) -> None:
        ctx.finish(None)

    @callboard.on("count")
    async def count(self, ctx: Context) -> int:
        return self.readings
