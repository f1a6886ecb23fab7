"""The result cache. An entry is found by a hash of the activity's type and input, and lives on the workflow clock."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from msgspec import Struct

from callboard.activities.common.entries import Entries, Found, in_portions, word_for
from callboard.activities.common.owners import Owners
from callboard.bus.broker import Damaged
from callboard.bus.store.store import Store
from callboard.spec.errors import Unavailable, WorkflowError
from callboard.spec.program.activities import ENVELOPE_MARK, ActivityContext
from callboard.spec.program.refs import DEFAULT_NAMESPACE
from callboard.spec.values import codec

_RESULTS = "cache.default"
_EXPIRIES = "cache-expiry.default"
"""When each result expires, kept apart so that a sweep need not read the results themselves."""
_SWEEP_INTERVAL_SEC = 600

_log = logging.getLogger("callboard")


class _Result(Struct, array_like=True):
    expires_at_us: float
    value: bytes


class _Expiry(Struct, array_like=True):
    at_us: float


def _in_order(value: Any) -> Any:
    if type(value) is dict:
        return {key: _in_order(value[key]) for key in sorted(value, key=codec.encode)}
    return type(value)(map(_in_order, value)) if type(value) in (list, tuple) else value


def _reports_trouble(result: Any) -> bool:
    return isinstance(result, dict) and (result.get("is_success") is False or bool(result.get("return_code")))


class ResultCache:
    def __init__(self, store: Store, now_us: Callable[[], int], owners: Owners | None = None) -> None:
        self._owners = owners or Owners(store)
        self._now_us = now_us
        self._results = Entries(store, _Result)
        self._expiries = Entries(store, _Expiry)

    async def through(
        self, activity_type: str, given: dict[str, Any], context: ActivityContext, attempt: Callable[[], Awaitable[Any]]
    ) -> Any:
        """The stored result, or else that of the attempt."""
        occasion = context.occasion
        assert occasion is not None
        assert occasion.cache_for_sec is not None
        await context.shared(self._sweeping)
        # The same input can name another secret, and so give another result, in another namespace.
        owner = await self._owners.word()
        word = word_for(
            codec.encode([activity_type, _in_order(given), *([] if owner == DEFAULT_NAMESPACE else [owner])])
        )
        found = await self._stored(word)
        # A run that was picked up after --skip-time is ahead of its node.
        if found is not None and max(self._now_us(), occasion.began_at_us) < found.record.expires_at_us:
            return codec.decode(found.record.value)
        result = await attempt()
        try:
            value = codec.to_payload(result)
        except WorkflowError:
            return result  # Whoever records it says what is wrong with it.
        if occasion.cache_for_sec > 0 and not _reports_trouble(result) and ENVELOPE_MARK not in value:
            expires_at_us = max(self._now_us(), occasion.began_at_us) + occasion.cache_for_sec * 1e6
            if expires_at_us < float("inf"):
                await self._expiries.put(f"{_EXPIRIES}.{word}", _Expiry(expires_at_us))
            await self._results.put(f"{_RESULTS}.{word}", _Result(expires_at_us, value))
        return codec.decode(value)

    async def sweep(self) -> int:
        """Remove the entries that have expired, and say how many there were."""
        now_us = self._now_us()
        due = [expiry async for expiry in self._expiries.below(_EXPIRIES) if expiry.record.at_us <= now_us]
        return sum(await in_portions(self._remove(expiry, now_us) for expiry in due))

    async def _stored(self, word: str) -> Found[_Result] | None:
        try:
            return await self._results.get(f"{_RESULTS}.{word}")
        except Damaged:
            return None

    async def _remove(self, expiry: Found[_Expiry], now_us: int) -> bool:
        found = await self._stored(expiry.key.rpartition(".")[2])
        expired = found is not None and found.record.expires_at_us <= now_us
        if found is not None and not expired and found.record.expires_at_us < float("inf"):
            return False  # Two tasks stored it at once: the result is one's, and this earlier expiry the other's.
        if found is not None and expired and not await self._results.remove(found.key, found.sequence):
            return False
        await self._expiries.remove(expiry.key, expiry.sequence)
        return expired

    @asynccontextmanager
    async def _sweeping(self) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(self._sweep_now_and_then())
        try:
            yield
        finally:
            sweeper.cancel()

    async def _sweep_now_and_then(self) -> None:
        while True:
            try:
                await self.sweep()
            except Unavailable:
                return
            except Exception as error:
                _log.warning("expired results could not be removed from the cache: %s", error)
            await asyncio.sleep(_SWEEP_INTERVAL_SEC)
