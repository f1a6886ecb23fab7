"""Finds and counts runs in the index."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import get_args

from msgspec import Struct

from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.records import LIVE_STATES, Row, RunState
from callboard.actors.runtime.run.status import RunSummary
from callboard.bus.store.store import Store
from callboard.client.calls import flush
from callboard.client.index_copy import MINUTE_US, IndexCopy, Kind, Page, Pauses
from callboard.spec.errors import Refused

FORGET_AFTER_SEC = 30.0
"""The copy of the index is dropped when nobody has asked for this long."""


class RunFilter(Struct, frozen=True, kw_only=True):
    workflow: str | None = None
    state: RunState | None = None
    in_state: str | None = None
    """A state machine's."""
    waiting_over: float | None = None
    """In seconds."""
    id_contains: str | None = None
    is_live: bool = False
    """Only runs that have not ended."""
    asks: tuple[str, ...] = ()
    """Only runs that wait for one of these from a person."""

    def __post_init__(self) -> None:
        if self.state is not None and self.state not in get_args(RunState):
            raise Refused(f"{self.state!r} is not a run's state; expected one of {', '.join(get_args(RunState))}")

    @property
    def takes_ended(self) -> bool:
        if self.state is not None or self.is_live:
            return self.state not in (None, *LIVE_STATES) and not self.is_live
        return self.in_state is None and self.waiting_over is None and not self.asks

    def admits(self, kind: Kind) -> bool:
        return (
            self.state in (None, kind.state)
            and self.workflow in (None, kind.workflow)
            and self.in_state in (None, kind.machine_state)
            and (not self.asks or any(asked in self.asks for asked in kind.asks))
        )


class RunPage(Struct, frozen=True):
    runs: list[RunSummary]
    total: int
    """Of all that pass the filter."""


class Census(Struct, frozen=True):
    kinds: Counter[Kind]
    minutes: list[Counter[str]]
    """Oldest first, up to the present one: how many runs `started`, and how many ended in each state."""


class Listing:
    """With `fresh`, the partitions first write out all that they have done, which costs each a checkpoint. Without
    it an answer may be a few seconds behind, and needs no node: that suits whoever asks again and again."""

    def __init__(self, store: Store, session: Session, clock: Clock) -> None:
        self._store = store
        self._session = session
        self._clock = clock
        self._copy: IndexCopy | None = None
        self._turn = asyncio.Lock()
        self._expiry: asyncio.TimerHandle | None = None

    async def catch_up(self) -> None:
        """Afterwards, what is read without `fresh` shows all that was done before."""
        await flush(self._session)

    async def page(
        self, wanted: RunFilter, *, limit: int | None = None, offset: int = 0, fresh: bool = True
    ) -> RunPage:
        """Newest first."""
        if min(limit or 0, offset) < 0:
            raise Refused("limit and offset must not be negative")
        rows, total = await self.rows(wanted, most=None if limit is None else offset + limit, fresh=fresh)
        runs, pauses = [], Pauses()
        for row in rows[offset:]:
            runs.append(RunSummary.of(row))
            await pauses.after(4)
        return RunPage(runs, total)

    async def rows(self, wanted: RunFilter, *, most: int | None = None, fresh: bool = True) -> tuple[list[Row], int]:
        """The newest that pass, and how many do."""
        found: list[Row] = []
        total, enough_after_us, pauses = 0, -1, Pauses()
        needle = (wanted.id_contains or "").encode(errors="backslashreplace")
        is_told_by_kind = wanted.waiting_over is None and not needle
        async with self._reading(wanted.takes_ended, fresh) as pages:
            for page in sorted(pages, key=lambda page: page.latest_start_us, reverse=True):
                await pauses.after(len(page.tally))
                kinds = set(filter(wanted.admits, page.tally))
                if is_told_by_kind and (most == 0 or page.latest_start_us < enough_after_us):
                    total += sum(page.tally[kind] for kind in kinds)
                elif kinds and needle in page.data:
                    passing = self._passing(page.rows(kinds), wanted)
                    total += len(passing)
                    found += passing if page.latest_start_us >= enough_after_us else ()
                    if most and len(found) >= most + most // 4:
                        found = _newest_first(found)[:most]
                        enough_after_us = _age_key(found[-1])[0]
                    await pauses.after(len(page.kinds))
        return _newest_first(found)[:most], total

    async def census(self, *, minutes: int = 0, with_ended: bool = True, fresh: bool = True) -> Census:
        kinds: Counter[Kind] = Counter()
        series: list[Counter[str]] = [Counter() for _ in range(minutes)]
        first, pauses = self._clock.now_us() // MINUTE_US - minutes + 1, Pauses()
        async with self._reading(with_ended, fresh) as pages:
            for page in pages:
                kinds.update(page.tally)
                if minutes and page.written_at_us >= first * MINUTE_US:
                    for (minute, what), count in page.minutes().items():
                        if 0 <= minute - first < minutes:
                            series[minute - first][what] += count
                await pauses.after(len(page.kinds))
        return Census(kinds, series)

    async def oldest_waits(self) -> dict[str | None, float]:
        """By workflow, how many seconds the longest wait of its runs has lasted. It may be a few seconds behind."""
        longest: dict[str | None, float] = {}
        now_us, pauses = self._clock.now_us(), Pauses()
        async with self._reading(with_ended=False, fresh=False) as pages:
            for page in pages:
                for workflow, since_us in page.oldest_waits().items():
                    longest[workflow] = max((now_us - since_us) / 1e6, longest.get(workflow, 0))
                await pauses.after(len(page.kinds))
        return longest

    def _passing(self, rows: list[Row], wanted: RunFilter) -> list[Row]:
        if wanted.id_contains:
            rows = [row for row in rows if wanted.id_contains in row.id]
        if wanted.waiting_over is not None:
            since_us = self._clock.now_us() - wanted.waiting_over * 1e6
            rows = [row for row in rows if row.waiting_since_us is not None and row.waiting_since_us <= since_us]
        return rows

    @asynccontextmanager
    async def _reading(self, with_ended: bool, fresh: bool) -> AsyncIterator[list[Page]]:
        if fresh:
            await flush(self._session)
        async with self._turn:
            copy = self._copy or IndexCopy(self._store, len(self._session.mail_senders))
            try:
                yield await copy.pages(with_ended=with_ended)
            finally:
                if self._expiry is not None:
                    self._expiry.cancel()
                self._copy = copy
                self._expiry = asyncio.get_running_loop().call_later(FORGET_AFTER_SEC, self._forget)

    def _forget(self) -> None:
        self._copy = None


def _age_key(row: Row) -> tuple[int, int]:
    return row.about.started_at_us if row.about else 0, row.serial


def _newest_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=_age_key, reverse=True)
