"""`builtin.delay` and `builtin.now`. They are only declared here: the run carries them out on the workflow clock."""

from typing import Any

from msgspec import Struct

from callboard.activities.declaring import declare
from callboard.spec.activities import DELAY, NOW, RetryPolicy, Terms

_ONCE_WITHOUT_TIMEOUT = Terms(RetryPolicy(max_attempts=1, timeout_sec=None))


class Delay(Struct, frozen=True):
    duration: Any = None


class Now(Struct, frozen=True):
    pass


ACTIVITIES = (
    declare(DELAY, Delay, lambda _: _ONCE_WITHOUT_TIMEOUT),
    declare(NOW, Now, lambda _: _ONCE_WITHOUT_TIMEOUT),
)
