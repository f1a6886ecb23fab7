"""The activities that scenarios call."""

from typing import Any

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
