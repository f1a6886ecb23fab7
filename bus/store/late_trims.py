"""Trims that wait until no replica can be hurt by them.

A replica that was away catches up to its leader's last Raft snapshot, and skips what the leader has trimmed since. If
that is a key's newest item in the snapshot while the replica still holds older ones, a server before 2.12 refuses
the key's next conditional write, and so all later ones, and yet reports itself current. Once it is elected, they are
gone. `nats/trim_delay.py` finds out whether the store has such a replica.

If so, a key is trimmed only when every server has taken a later snapshot. It does within three minutes of running,
and whenever its log has grown by 8 MB.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct, field

from callboard.bus.broker import Keyspace
from callboard.spec.errors import Unavailable

ENOUGH_BYTES = 128 * 1024 * 1024
"""The log is compressed, so this is well above 8 MB."""
_LOOKS_PER_DELAY = 200


class _Waiting(Struct):
    appended_bytes: int = 0
    trims: deque[tuple[float, int, int]] = field(default_factory=deque)
    """The time and the `appended_bytes` at either of which each is due, and its sequence."""


class LateTrims:
    def __init__(self, trim: Callable[[Keyspace, str, int], Awaitable[None]]) -> None:
        self.waiting: dict[tuple[Keyspace, str], _Waiting] = {}
        self._trim = trim
        self._task: asyncio.Task[None] | None = None

    def add(self, keyspace: Keyspace, key: str, before: int, delay_sec: float) -> None:
        waiting = self.waiting.setdefault((keyspace, key), _Waiting())
        due_at = asyncio.get_running_loop().time() + delay_sec
        waiting.trims.append((due_at, waiting.appended_bytes + ENOUGH_BYTES, before))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work(delay_sec / _LOOKS_PER_DELAY))

    def note_append(self, keyspace: Keyspace, key: str, size: int) -> None:
        if (waiting := self.waiting.get((keyspace, key))) is not None:
            waiting.appended_bytes += size

    def abandon(self) -> None:
        """The next trim of each key, by whichever process, removes those items too."""
        if self._task is not None:
            self._task.cancel()

    async def _work(self, pause_sec: float) -> None:
        loop = asyncio.get_running_loop()
        with suppress(Unavailable):
            while self.waiting:
                await asyncio.sleep(pause_sec)
                for place, waiting in list(self.waiting.items()):
                    trims, before = waiting.trims, 0
                    while trims and (trims[0][0] <= loop.time() or trims[0][1] <= waiting.appended_bytes):
                        before = max(before, trims.popleft()[2])
                    if not trims:
                        del self.waiting[place]
                    if before:
                        await self._trim(*place, before)
