"""Whether a failed attempt is followed by another, and after how long. Every language decides that here."""

from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.messages import Failure
from callboard.spec.program.activities import RetryPolicy


def pause_before_retry(
    core: Core, policy: RetryPolicy, name: str, attempt: int, failure: Failure, *, has_jitter: bool = False
) -> float | None:
    """In seconds, or None if the failure stands. A retry is noted in the run's history.

    With jitter the pause is half to all of its length.
    """
    if (
        failure.permanent
        or failure.error_type in policy.non_retryable_error_types
        or 0 < policy.max_attempts <= attempt
    ):
        return None
    pause_sec = _backoff_sec(policy, attempt)
    if has_jitter:
        pause_sec *= 0.5 + int(core.uuid4()[:8], 16) / 2**33
    cause = f"{failure.error_type}: {failure.message}"
    core.warn(f"attempt {attempt} of {name} failed with {cause}; trying again in {pause_sec:g} s", attempt_of=name)
    return pause_sec


def _backoff_sec(policy: RetryPolicy, failures: int) -> float:
    longest = 100 * policy.initial_interval_sec if policy.maximum_interval_sec is None else policy.maximum_interval_sec
    try:
        return min(policy.initial_interval_sec * policy.backoff_coefficient ** (failures - 1), longest)
    except OverflowError:
        return longest
