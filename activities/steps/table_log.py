"""One table as it is stored: a log of commits, of which every process that uses the table keeps the sum in memory.

A commit is appended on condition that its writer has seen the one before. A writer that loses takes its changes back,
reads what it missed and decides again. Whatever waits meanwhile goes into the next commit together.

The log is also the audit trail, so it is kept until the table is dropped. It is cut into numbered segments, each under
its own key, and a snapshot holds the rows as they were when a segment began. A segment ends once it outweighs the
snapshot, so opening a table costs about twice its rows, and snapshots add a constant share to each write.

A step's change carries the step's key and the time when the step began. A step made again after a crash has both as
before, so its change can only be in a segment whose span of such times holds its own.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from callboard.activities.common.owners import OwnedKeys
from callboard.activities.steps.stored import dump, key_word, load
from callboard.activities.steps.table_rows import Edit, Row, Rows
from callboard.bus.broker import FEW_ITEMS, Conflict, Item, Keyspace
from callboard.spec.errors import CallboardError, Refused
from callboard.spec.tables.definitions import TableDefinition

SMALLEST_SEGMENT_BYTES = 256 * 1024
_REQUESTS_PER_COMMIT = 1000
_COMMITS_IN_A_ROW = 16
_MOST_SPANS = 32


class Caller(Struct, frozen=True, array_like=True, gc=False):
    key: str
    run_id: str
    began: str | None
    """As text that sorts by time. Without it, a repeat is known for one only as far back as the previous segment."""


class Change(Struct, array_like=True):
    operation: str
    edits: list[Edit] = []
    definition: TableDefinition | None = None
    caller: Caller | None = None
    at_us: int = 0


class _Commit(Struct, array_like=True):
    number: int
    writer: str
    """The store takes equal bytes in the expected place for the same write."""
    changes: list[Change]
    ends_segment: bool = False


class _Span(Struct, frozen=True, array_like=True, gc=False):
    """The earliest and latest `Caller.began` in some segments."""

    first_segment: int
    last_segment: int
    earliest: str
    latest: str


class _Snapshot(Struct, array_like=True):
    segment: int = 0
    first_segment: int = 0
    """Those before it are of a table that was dropped."""
    commits: int = 0
    definition: TableDefinition | None = None
    rows: list[Row] = []
    spans: list[_Span] = []


class _Request(Struct):
    decide: Callable[[Rows | None], Change | None]
    answer: Callable[[Rows | None, Change | None], Any]
    caller: Caller | None
    future: asyncio.Future[Any]


class TableLog:
    def __init__(self, store: OwnedKeys, name: str) -> None:
        self._store = store
        self._name = name
        self._key = f"tables.{key_word(name)}"
        self._writer = os.urandom(8).hex()
        self._waiting: list[_Request] = []
        self._task: asyncio.Task[None] | None = None
        self._is_open = False
        self._snapshot_sequence = 0
        self._begin(_Snapshot(), 0)

    @property
    def is_unused(self) -> bool:
        return self._rows is None and not self._waiting and self._task is None

    def submit(
        self,
        decide: Callable[[Rows | None], Change | None],
        answer: Callable[[Rows | None, Change | None], Any],
        caller: Caller | None = None,
    ) -> asyncio.Future[Any]:
        """`decide` says what to change, or raises Refused. `answer` makes the result from the table after that.

        Both may be called more than once. A caller whose change is stored already gets its answer from that change.
        """
        request = _Request(decide, answer, caller, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        if self._task is None:
            self._task = asyncio.create_task(self._serve())
        return request.future

    async def changes(self) -> AsyncIterator[Change]:
        """Oldest first, as far as the last request saw them."""
        for segment in range(self._first_segment, self._segment + 1):
            async for change in self._changes_in(segment):
                yield change

    # Writing

    async def _serve(self) -> None:
        batch: list[_Request] = []
        in_a_row = 0
        try:
            while self._waiting:
                batch, self._waiting = self._waiting[:_REQUESTS_PER_COMMIT], self._waiting[_REQUESTS_PER_COMMIT:]
                await self._settle(batch)
                in_a_row += 1
                if in_a_row % _COMMITS_IN_A_ROW == 0 and self._waiting:
                    # Another node must read before it can write, so it would never beat one that writes without a gap.
                    await asyncio.sleep(min(4 * self._append_sec, 0.1))
        except Exception as error:
            self._is_open = False
            for request in (*batch, *self._waiting):
                if not request.future.done():
                    request.future.set_exception(error)
            self._waiting = []
        finally:
            self._task = None

    async def _settle(self, batch: list[_Request]) -> None:
        # Once it has caught up, it knows all that was finished before these requests were made.
        has_caught_up = not self._is_open
        if has_caught_up:
            await self._open()
            await self._catch_up()
        while batch := [request for request in batch if not request.future.done()]:
            if self._segment_bytes > (max(SMALLEST_SEGMENT_BYTES, self._snapshot_bytes) if self._rows else 0):
                await self._end_segment()
                continue
            earlier = [await self._change_made_by(request.caller) if request.caller else None for request in batch]
            undoing: list[tuple[Rows | None, Change]] = []
            outcomes = []
            for request, made in zip(batch, earlier, strict=True):
                outcomes.append(self._try(request, made, undoing))
                if undoing and self._rows is None:  # A dropped table's segment must end before its name is used again.
                    break
            if undoing:
                is_settled = await self._append([change for _, change in undoing])
                if not is_settled:
                    self._undo(undoing)
                    await self._catch_up()
            else:
                is_settled = has_caught_up or not await self._catch_up()
            has_caught_up = True
            if is_settled:
                if undoing and self._rows is None:
                    await self._end_segment()
                for request, outcome in zip(batch, outcomes, strict=False):
                    _resolve(request.future, outcome)

    def _try(self, request: _Request, made: Change | None, undoing: list[tuple[Rows | None, Change]]) -> Any:
        if made is None and request.caller:  # Both attempts may be in this batch.
            made = self._by_caller.get(request.caller.key)
        try:
            if made is None and (made := request.decide(self._rows)) is not None:
                made.caller, made.at_us = request.caller, time.time_ns() // 1000
                undoing.append((self._rows, made))
                self._apply(made)
            return request.answer(self._rows, made)
        except Refused as refusal:
            return refusal

    def _undo(self, undoing: list[tuple[Rows | None, Change]]) -> None:
        for self._rows, change in reversed(undoing):
            if self._rows is not None:
                self._rows.undo(change.edits)
            if change.caller:
                del self._by_caller[change.caller.key]

    async def _append(self, changes: list[Change], ends_segment: bool = False) -> bool:
        data = dump(_Commit(self._commits + 1, self._writer, changes, ends_segment))
        began = time.monotonic()
        try:
            sequence = await self._store.append(
                Keyspace.RECORDS, self._key_of(self._segment), data, after=self._sequence
            )
        except Conflict:
            return False
        self._append_sec = time.monotonic() - began
        self._passed(Item(sequence, data), ends_segment)
        return True

    async def _end_segment(self) -> None:
        first = self._first_segment
        if not await self._append([], ends_segment=True):
            await self._catch_up()
            return
        await self._save_snapshot()
        if self._rows is None:
            for segment in range(first, self._segment):
                # The last commit, which is empty, stays: without it a writer that is far behind could append here.
                if last := await self._store.read_last(Keyspace.RECORDS, self._key_of(segment)):
                    await self._store.trim_when_safe(Keyspace.RECORDS, self._key_of(segment), last.sequence)

    async def _save_snapshot(self) -> None:
        definition, rows = (None, []) if self._rows is None else (self._rows.definition, self._rows.rows)
        data = dump(_Snapshot(self._segment, self._first_segment, self._commits, definition, rows, self._spans))
        self._snapshot_bytes = len(data)
        while True:
            with suppress(Conflict):
                self._snapshot_sequence = await self._store.append(
                    Keyspace.STATE, self._key, data, after=self._snapshot_sequence
                )
                return
            snapshot, _ = await self._read_snapshot()
            if snapshot.segment >= self._segment:
                return

    # Reading

    async def _read_snapshot(self) -> tuple[_Snapshot, int]:
        item = await self._store.read_last(Keyspace.STATE, self._key)
        self._snapshot_sequence = item.sequence if item else 0
        return (load(item.data, _Snapshot), len(item.data)) if item else (_Snapshot(), 0)

    async def _open(self) -> None:
        self._begin(*await self._read_snapshot())
        self._is_open = True

    def _begin(self, snapshot: _Snapshot, size: int) -> None:
        self._rows = None if snapshot.definition is None else Rows(snapshot.definition, snapshot.rows)
        self._segment, self._commits, self._spans = snapshot.segment, snapshot.commits, snapshot.spans
        self._first_segment, self._snapshot_bytes = snapshot.first_segment, size
        self._sequence = self._segment_bytes = 0
        self._append_sec = 0.0
        self._by_caller: dict[str, Change] = {}
        self._older_callers: dict[int, set[str]] = {}

    async def _catch_up(self) -> bool:
        """Says whether there was anything new."""
        count = 0
        while item := await self._store.read_next(Keyspace.RECORDS, self._key_of(self._segment), self._sequence):
            count += 1
            segment = self._segment
            if not self._take(item):
                await self._pass_gap()
            elif count > FEW_ITEMS // 4 and segment == self._segment:
                async for _, item in self._store.scan(Keyspace.RECORDS, self._key_of(segment), self._sequence):
                    if not self._take(item):
                        break
        return count > 0

    async def _pass_gap(self) -> None:
        """Dropping a table removes its commits, after it has saved a snapshot that lies past them."""
        commits = self._commits
        await self._open()
        if self._commits <= commits:
            raise CallboardError(f"the table {self._name!r} is damaged: its commit {commits + 1} is missing")

    def _take(self, item: Item) -> bool:
        commit = load(item.data, _Commit)
        if commit.number != self._commits + 1:
            return False
        for change in commit.changes:
            self._apply(change)
        self._passed(item, commit.ends_segment)
        return True

    def _apply(self, change: Change) -> None:
        if change.operation == "drop":
            self._rows = None
        elif change.definition is not None:
            self._rows = Rows(change.definition, [] if self._rows is None else self._rows.rows)
        elif self._rows is not None:
            self._rows.apply(change.edits)
        if change.caller:
            self._by_caller[change.caller.key] = change

    def _passed(self, item: Item, ends_segment: bool) -> None:
        self._commits += 1
        self._sequence = item.sequence
        self._segment_bytes += len(item.data)
        if not ends_segment:
            return
        if self._rows is None:
            self._first_segment, self._spans, self._older_callers = self._segment + 1, [], {}
        else:
            self._remember_callers()
        self._by_caller = {}
        self._segment += 1
        self._sequence = self._segment_bytes = 0

    def _remember_callers(self) -> None:
        times = [made.caller.began for made in self._by_caller.values() if made.caller and made.caller.began]
        if times:
            self._spans.append(_Span(self._segment, self._segment, min(times), max(times)))
        if len(self._spans) > _MOST_SPANS:
            old, newer = self._spans[:2]
            earliest, latest = min(old.earliest, newer.earliest), max(old.latest, newer.latest)
            self._spans[:2] = [_Span(old.first_segment, newer.last_segment, earliest, latest)]
        # Steps that began together may go on for many segments. Later ones have no use for these keys.
        wanted = set(self._segments_holding(max(times))) if times else set()
        self._older_callers = {segment: keys for segment, keys in self._older_callers.items() if segment in wanted}
        self._older_callers[self._segment] = set(self._by_caller)

    def _segments_holding(self, began: str | None) -> list[int]:
        if began is None:
            return [self._segment - 1] if self._segment > self._first_segment else []
        holding = (span for span in self._spans if span.earliest <= began <= span.latest)
        return [segment for span in holding for segment in range(span.first_segment, span.last_segment + 1)]

    async def _change_made_by(self, caller: Caller) -> Change | None:
        """In an earlier segment than this one."""
        for segment in self._segments_holding(caller.began):
            if segment in self._older_callers and caller.key not in self._older_callers[segment]:
                continue
            made = {change.caller.key: change async for change in self._changes_in(segment) if change.caller}
            self._older_callers[segment] = set(made)
            if caller.key in made:
                return made[caller.key]
        return None

    async def _changes_in(self, segment: int) -> AsyncIterator[Change]:
        async for _, item in self._store.scan(Keyspace.RECORDS, self._key_of(segment)):
            for change in load(item.data, _Commit).changes:
                yield change

    def _key_of(self, segment: int) -> str:
        return f"{self._key}.{segment}"


def _resolve(future: asyncio.Future[Any], outcome: Any) -> None:
    if future.done():
        return
    if isinstance(outcome, Refused):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
