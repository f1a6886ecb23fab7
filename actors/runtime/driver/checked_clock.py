"""The time that a node's partitions go by: its own clock, unless the broker's shows that one to be wrong.

Of two clocks that differ, nobody can say which is right. But a clock that is set shows against the monotonic one, and
then the broker has the deciding vote: the step is followed only if it brings the node nearer to the broker. A node
that is far ahead from its start goes by the broker, because a late timer does less harm than an early one.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import PARTITION_SENDER, MailBatch
from callboard.bus.broker import Item, Keyspace
from callboard.bus.store.store import Store

_STEP_US = 10**6
"""A smaller step is followed unchecked."""
_FAR_AHEAD_US = 60 * 10**6
_PATIENCE_SEC = 2.0
_RECHECK_SEC = 10.0

_log = logging.getLogger("callboard")


class CheckedClock(Clock):
    def __init__(self, own: Clock, *, is_suspect: bool) -> None:
        """`is_suspect` asks for a check at the start."""
        self._own = own
        self._lead_us = own.now_us() - round(time.monotonic() * 1e6)
        self._correction_us = 0
        self._is_suspect = is_suspect
        self._check_at = -math.inf if is_suspect else math.inf
        self._checking = asyncio.Lock()

    def now_us(self) -> int:
        own_us = self._own.now_us()
        lead_us = own_us - round(time.monotonic() * 1e6)
        step_us, self._lead_us = lead_us - self._lead_us, lead_us
        if abs(step_us) > _STEP_US:
            self._correction_us -= step_us
            self._check_at = -math.inf
        return own_us + self._correction_us

    @property
    def needs_check(self) -> bool:
        """As of its last reading."""
        return self._check_at <= time.monotonic()

    async def check(self, brokers_time_us: Callable[[], Awaitable[int]]) -> None:
        """If the broker does not answer in time, the check is still needed."""
        async with self._checking:
            self.now_us()  # A step shows only at a reading.
            if self.needs_check:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PATIENCE_SEC):
                        self._choose(await brokers_time_us())

    def _choose(self, brokers_us: int) -> None:
        corrected_us, is_routine = self.now_us(), self._check_at > -math.inf
        own_us = corrected_us - self._correction_us
        if abs(own_us - brokers_us) <= abs(corrected_us - brokers_us) or abs(self._correction_us) <= _STEP_US:
            self._correction_us = 0
        if self._is_suspect and own_us + self._correction_us - brokers_us > _FAR_AHEAD_US:
            self._correction_us = brokers_us - own_us
        self._is_suspect = False
        self._check_at = time.monotonic() + _RECHECK_SEC if self._correction_us else math.inf
        if self._correction_us and not is_routine:
            _log.warning(
                "this machine's clock is %.0f s %s the NATS server's, so runs and timers do not follow it; check NTP",
                abs(own_us - brokers_us) / 1e6,
                "ahead of" if own_us > brokers_us else "behind",
            )


async def read_brokers_time_us(store: Store, partition: int) -> int:
    """It shows only as the timestamp of something stored, and only to a feed."""
    key, blank = str(partition), MailBatch(f"{PARTITION_SENDER}{partition}", ())
    sequence = await store.append(Keyspace.MAIL, key, dump(blank))
    arrivals = asyncio.Queue[Item]()
    feed = await store.follow(Keyspace.MAIL, key, sequence - 1, arrivals.put_nowait)
    try:
        return (await arrivals.get()).stored_at_us
    finally:
        await feed.stop()
