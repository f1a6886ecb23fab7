"""What an overheated turbine starts: a person decides whether a crew goes out."""

from dataclasses import dataclass
from datetime import timedelta

import callboard


@dataclass
class Alarm:
    turbine: str
    celsius: float


@dataclass
class Verdict:
    approve: bool = True


@callboard.activity
def send_crew(turbine: str) -> str:
    """A real one would call the dispatcher's system."""
    return f"a crew has been to {turbine}"


@callboard.workflow
async def repair(ctx: callboard.Context, alarm: Alarm) -> str:
    while True:
        verdict = await ctx.ask(Verdict, title=f"Send a crew to {alarm.turbine}?", details=alarm)
        if verdict and verdict.approve:
            break
        await ctx.sleep(timedelta(minutes=1))
    report = await ctx.call(send_crew, alarm.turbine)
    await ctx.emit("repaired", to=alarm.turbine, topic="turbines")
    return report
