"""Who deployed what, and who changed which secret, token or schedule: `board.audit`."""

from collections import deque
from collections.abc import Callable
from datetime import datetime

from msgspec import Struct, msgpack

from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store
from callboard.bus.store.versioned import FORMAT, without_version
from callboard.spec.errors import Refused
from callboard.spec.program.callers import CALLER, login_name
from callboard.spec.values.moments import as_datetime

_KEY = "audit"


class AuditEntry(Struct, frozen=True):
    at: datetime
    by: str
    action: str
    subject: str
    detail: str | None = None


_decode = msgpack.Decoder(AuditEntry).decode


class Audit:
    def __init__(self, store: Store, now_us: Callable[[], int], *, is_on_a_node: bool) -> None:
        self._store = store
        self._now_us = now_us
        self._is_on_a_node = is_on_a_node

    async def note(self, action: str, subject: str, detail: str | None = None, *, runs_do_it: bool = False) -> None:
        """What a run does is in its history, and would grow this log without bound.

        On a node, a call that is made in nobody's name counts as a run's if it is one that runs can make.
        """
        if (caller := CALLER.get()) is None and runs_do_it and self._is_on_a_node:
            return
        entry = AuditEntry(
            as_datetime(self._now_us()), caller.name if caller else login_name(), action, subject, detail
        )
        await self._store.append(Keyspace.LEDGER, _KEY, FORMAT + msgpack.encode(entry))

    async def entries(
        self, *, by: str | None = None, action: str | None = None, limit: int | None = None, offset: int = 0
    ) -> list[AuditEntry]:
        """Newest first. `action` may be only its first word, as `token` is of `token.create`."""
        if min(limit or 0, offset) < 0:
            raise Refused("limit and offset must not be negative")
        latest = deque[AuditEntry](maxlen=None if limit is None else offset + limit)
        async for _, item in self._store.scan(Keyspace.LEDGER, _KEY):
            entry = _decode(without_version(item.data, "the audit log"))
            if latest and latest[-1] == entry:  # A write whose answer was lost has been made again.
                continue
            if by in (None, entry.by) and action in (None, entry.action, entry.action.partition(".")[0]):
                latest.append(entry)
        return list(reversed(latest))[offset:]
