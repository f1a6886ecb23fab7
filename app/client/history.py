"""A run's log, told task by task."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from callboard.actors.behaviours.messages import (
    Cancel,
    Deliver,
    Event,
    ProgramRef,
    Recovered,
    Reply,
    Retry,
    Settled,
    Start,
    Terminate,
    Upgrade,
    Wake,
)
from callboard.actors.behaviours.quotas import in_words
from callboard.actors.runtime.protocol.records import (
    Booked,
    Deferred,
    Dropped,
    Early,
    Entry,
    Expired,
    Forgotten,
    Parking,
    Paused,
    Resumed,
)
from callboard.spec.program.callers import is_in_reach
from callboard.spec.values import codec
from callboard.spec.values.moments import as_datetime

_MARKS = {
    "began": "task_started",
    "done": "task_completed",
    "failed": "task_failed",
    "entered": "state_entered",
    "fired": "rule_fired",
    "logged": "value_logged",
    "upgraded": "upgraded",
    "ended": "ended",
    "more": "tasks_omitted",
}
_EVENTS = {Deliver: "event_received", Reply: "reply_received", Early: "event_held"}
_NOTICES = {
    Cancel: "cancel_requested",
    Expired: "hold_expired",
    Forgotten: "forgotten",
    Paused: "paused",
    Recovered: "recovered",
    Resumed: "resumed",
    Retry: "retried",
    Upgrade: "upgrade_requested",
    Wake: "timer_fired",
}


class HistoryItem(Struct, omit_defaults=True):
    """One thing that a run did, or that happened to it."""

    step: int
    """Items of one step were committed together. It grows, with gaps."""
    at: datetime
    kind: str
    name: str | None = None
    """The task, state, rule, variable, event type or version that it is about."""
    line: int | None = None
    detail: str | None = None
    input: Any = None
    event: dict[str, Any] | None = None
    result: Any = None
    """Of an activity or a child."""
    attempt_of: str | None = None
    """For a warning of a failed attempt: its activity, child or task."""
    child: str | None = None
    """The run that its task has started, or has failed with."""
    document: str | None = None
    """For a task of an inline child: the digest of the workflow that `line` is in, or empty if that is unpublished."""
    by: str | None = None
    """The person or the token behind it."""


class HistoryPage(Struct, frozen=True):
    items: list[HistoryItem]
    """Oldest first."""
    before: int | None
    """What to ask for to get the page before this one; None if there is none."""


class Beginning(Struct, frozen=True):
    program: ProgramRef
    input: Any
    parent: str | None


class Receipt(Struct, frozen=True):
    """What a run has done with an event, so far."""

    fate: Literal["taken", "kept", "dropped", "dead_letter"]
    reason: str | None = None
    """For the last two."""


def receipt_in(entries: Iterable[Entry], event_id: str) -> Receipt:
    """From the entries since the event came, oldest first."""
    receipt, number = Receipt("kept"), None
    for entry in entries:
        if type(entry.message) is Deliver and entry.message.event.event_id == event_id and entry.records_ties:
            number = entry.ties.kept[0] if entry.ties and entry.ties.kept else 0
        if number == 0 or (entry.ties and number in entry.ties.taken):
            receipt = Receipt("taken")
        for note in entry.notes:
            if note.event is not None and note.event.event_id == event_id:
                return Receipt("dead_letter" if note.kind == "dead_letter" else "dropped", note.text)
    return receipt


def items_of(entry: Entry, *, is_first: bool) -> Iterator[HistoryItem]:
    if type(early := entry.message) is Early and early.via is not None and not is_in_reach(early.via.home):
        return  # Another namespace's trigger held it for this id, and the run never got it.
    by = entry.by or None
    for item in _items_of(entry, is_first):
        if by is not None and item.kind != "history_trimmed":
            item.by, by = by, None  # The first is the message itself.
        yield item


def _items_of(entry: Entry, is_first: bool) -> Iterator[HistoryItem]:
    at = as_datetime(entry.time_us)
    if is_first and not isinstance(entry.message, Start | Booked | Early | Parking | Forgotten):
        yield HistoryItem(entry.serial, at, "history_trimmed", detail="what came before is past --keep-finished")

    def about_event(kind: str, event: Event, detail: str | None = None) -> HistoryItem:
        return HistoryItem(entry.serial, at, kind, event.event_type, detail=detail, event=event.as_mapping())

    match message := entry.message:
        case _ if entry.is_held:
            if type(message) is Deliver:
                yield about_event("event_held", message.event)
        case Start():
            yield HistoryItem(entry.serial, at, "started", input=codec.decode(message.input))
            yield from (about_event("event_received", event) for event in message.events)
        case Deliver() | Reply() | Early():
            yield about_event(_EVENTS[type(message)], message.event)
        case Settled(failure=None) if message.attempt:  # The others are receipts for mail.
            yield HistoryItem(entry.serial, at, "result_received", result=codec.decode(message.value))
        case Deferred(message=Deliver(event=event), is_left_over=False):
            yield about_event("event_held", event)
        case Booked(booking=booking):
            if booking is not None and booking.next_quota is not None:
                yield HistoryItem(entry.serial, at, "queued", detail=f"under {in_words(booking.next_quota)}")
        case Dropped(outcome=outcome):
            yield HistoryItem(entry.serial, at, "ended", outcome.state, detail=outcome.reason)
        case Parking():
            yield HistoryItem(entry.serial, at, "parked", detail=message.reason)
        case Terminate():
            yield HistoryItem(entry.serial, at, "termination_requested", detail=message.reason)
            if not entry.marks:  # It was written off, with no step.
                yield HistoryItem(entry.serial, at, "ended", "terminated", detail=message.outcome.reason)
        case _ if type(message) in _NOTICES:
            yield HistoryItem(entry.serial, at, _NOTICES[type(message)])
    marks = _marks_of(entry, at)
    end = [marks.pop()] if marks and marks[-1].kind == "ended" else []
    yield from marks
    for note in entry.notes:
        if note.event is None:
            yield HistoryItem(entry.serial, at, note.kind, detail=note.text, attempt_of=note.attempt_of)
        else:
            yield about_event(note.kind, note.event, note.text)
    yield from end


def _marks_of(entry: Entry, at: datetime) -> list[HistoryItem]:
    """Three kinds of mark only add to a task's item: `failed_child` to the next, and the others to the last."""
    items: list[HistoryItem] = []
    failed_child = None
    for kind, name, line, detail in entry.marks:
        if kind == "failed_child":
            failed_child = name
        elif kind == "document":
            if items and items[-1].kind.startswith("task_"):
                items[-1].document = name
        elif kind == "child":
            if items and items[-1].kind == "task_started":
                items[-1].child = name
        else:
            items.append(HistoryItem(entry.serial, at, _MARKS[kind], name or None, line or None, detail))
            if kind == "failed":
                items[-1].child, failed_child = failed_child, None
    return items
