"""The activities that scenarios call."""

import asyncio
from typing import Any

from support.scenarios import BEGUN, FINISHED

from callboard import Retry, WorkflowError, activity


@activity
async def echo(value: Any = None) -> Any:
    return value


@activity(retry=Retry(max_attempts=3, max_delay=100))
async def flaky(failures: int) -> int:
    """Gives the number of the attempt that succeeded."""
    attempt = activity.info().attempt
    if attempt <= failures:
        raise WorkflowError(f"attempt {attempt} slipped", "Slipped")
    return attempt


@activity(retry=Retry(max_attempts=1))
async def work(name: str, fails: int = 0, hangs: int = 0) -> str:
    """The first calls under a name fail, or never end. Later ones give the name."""
    BEGUN[name] += 1
    if BEGUN[name] <= fails:
        raise WorkflowError(f"{name} is down", "Outage")
    if BEGUN[name] <= hangs:
        await asyncio.Event().wait()
    FINISHED.append(name)
    return name
