"""Whether a failed attempt is followed by another, and after how long. Every language decides that here."""

from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.messages import Failure
from callboard.spec.program.activities import RETRY_AFTER, TOO_MANY_REQUESTS, RetryPolicy
from callboard.spec.values import codec

_LONGEST_ASKED_PAUSE_SEC = 3600.0


def pause_before_retry(
    core: Core, policy: RetryPolicy, name: str, attempt: int, failure: Failure, *, has_jitter: bool = False
) -> float | None:
    """In seconds, or None if the failure stands. A retry is noted in the run's history.

    With jitter the pause is half to all of its length. It lasts at least as long as the other side has asked.
    """
    if failure.permanent or failure.error_type in policy.non_retryable_error_types:
        return None
    detail = found if isinstance(found := codec.decode(failure.detail), dict) else {}
    is_throttled = detail.get("status_code") == TOO_MANY_REQUESTS and attempt < policy.attempts_if_throttled
    if 0 < policy.max_attempts <= attempt and not is_throttled:
        return None
    pause_sec = _backoff_sec(policy, attempt)
    if has_jitter:
        pause_sec *= 0.5 + int(core.uuid4()[:8], 16) / 2**33
    if isinstance(asked_sec := detail.get(RETRY_AFTER), int | float) and asked_sec > pause_sec:
        pause_sec = max(pause_sec, float(min(asked_sec, _LONGEST_ASKED_PAUSE_SEC)))
    cause = f"{failure.error_type}: {failure.message}"
    core.warn(f"attempt {attempt} of {name} failed with {cause}; trying again in {pause_sec:g} s", attempt_of=name)
    return pause_sec


def _backoff_sec(policy: RetryPolicy, failures: int) -> float:
    longest = 100 * policy.initial_interval_sec if policy.maximum_interval_sec is None else policy.maximum_interval_sec
    try:
        return min(policy.initial_interval_sec * policy.backoff_coefficient ** (failures - 1), longest)
    except OverflowError:
        return longest
