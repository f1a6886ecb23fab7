"""How Python code asks for retries and a timeout."""

import math
from collections.abc import Collection
from datetime import timedelta

from msgspec import Struct

from callboard.spec.program.activities import RetryPolicy
from callboard.spec.values.durations import parse_duration


class Retry(Struct, frozen=True):
    """After attempt n fails, wait `delay * backoff ** (n - 1)` and try again."""

    max_attempts: int = 4
    """Counts the first; 0 is no limit."""
    delay: float | timedelta = 1
    backoff: float = 2
    max_delay: float | timedelta | None = None
    """None lets the wait grow without a cap."""
    give_up_on: Collection[str | type[BaseException]] = ()
    """Error types that end the retries at once. A class stands for its name, not for its subclasses."""


_ONCE = Retry(max_attempts=1)


def retry_policy(retry: Retry | None, timeout: float | timedelta | None) -> RetryPolicy:
    """Raises ValueError, naming the option that is wrong."""
    retry = _ONCE if retry is None else retry
    if not isinstance(retry, Retry):
        raise ValueError(f"retry must be a Retry, such as Retry(max_attempts=3), not {retry!r}")
    if type(retry.max_attempts) is not int or retry.max_attempts < 0:
        raise ValueError(f"max_attempts must be a whole number, or 0 for no limit, not {retry.max_attempts!r}")
    if not isinstance(retry.backoff, int | float) or not 1 <= retry.backoff < math.inf:
        raise ValueError(f"backoff must be a number of at least 1, not {retry.backoff!r}")
    timeout_sec = None if timeout is None else _seconds("timeout", timeout)
    if timeout_sec == 0:
        raise ValueError("timeout must be more than 0; leave it out for no timeout")
    return RetryPolicy(
        max_attempts=retry.max_attempts,
        timeout_sec=timeout_sec,
        initial_interval_sec=_seconds("delay", retry.delay),
        backoff_coefficient=float(retry.backoff),
        maximum_interval_sec=math.inf if retry.max_delay is None else _seconds("max_delay", retry.max_delay),
        non_retryable_error_types=_error_types(retry.give_up_on),
    )


def _seconds(option: str, duration: float | timedelta) -> float:
    try:
        return parse_duration(duration)
    except ValueError as error:
        raise ValueError(f"{option}: {error}") from None


def _error_types(listed: Collection[str | type[BaseException]]) -> tuple[str, ...]:
    is_a_list = isinstance(listed, Collection) and not isinstance(listed, str)
    if not is_a_list or not all(isinstance(entry, str | type) for entry in listed):
        raise ValueError(f"give_up_on must be a list of error types, such as ['KeyError'], not {listed!r}")
    return tuple(entry if isinstance(entry, str) else entry.__name__ for entry in listed)
