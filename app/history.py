"""A run's log, told task by task."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct

from callboard.actors.behaviours.messages import (
    Cancel,
    Deliver,
    Event,
    Reply,
    Retry,
    Start,
    Terminate,
    Wake,
    as_datetime,
)
from callboard.actors.runtime.records import Early, Entry, Parked, Resumed
from callboard.spec import codec

_MARKS = {
    "began": "task_started",
    "done": "task_completed",
    "failed": "task_failed",
    "entered": "state_entered",
    "logged": "value_logged",
    "upgraded": "upgraded",
    "ended": "ended",
    "more": "tasks_omitted",
}


class HistoryItem(Struct, omit_defaults=True):
    step: int
    """Items of one step were committed together. It grows, with gaps."""
    at: datetime
    kind: str
    name: str | None = None
    """The task, state, variable, event type or version that it is about."""
    line: int | None = None
    detail: str | None = None
    input: Any = None
    event: dict[str, Any] | None = None


def items_of(entry: Entry) -> Iterator[HistoryItem]:
    at = as_datetime(entry.time_us)

    def about_event(kind: str, event: Event, detail: str | None = None) -> HistoryItem:
        return HistoryItem(entry.serial, at, kind, event.event_type, detail=detail, event=event.as_mapping())

    match message := entry.message:
        case Start():
            yield HistoryItem(entry.serial, at, "started", input=codec.decode(message.input))
            yield from (about_event("event_received", event) for event in message.events)
        case Deliver() | Reply() | Early():
            kind = {Deliver: "event_received", Reply: "reply_received", Early: "event_held"}[type(message)]
            yield about_event(kind, message.event)
        case Parked() | Terminate():
            kind = "parked" if isinstance(message, Parked) else "termination_requested"
            yield HistoryItem(entry.serial, at, kind, detail=message.reason)
        case Wake() | Cancel() | Retry() | Resumed():
            kind = {Wake: "timer_fired", Cancel: "cancel_requested", Retry: "retried", Resumed: "resumed"}[
                type(message)
            ]
            yield HistoryItem(entry.serial, at, kind)
    marks = [
        HistoryItem(entry.serial, at, _MARKS[kind], name or None, line or None, detail)
        for kind, name, line, detail in entry.marks
    ]
    end = [marks.pop()] if marks and marks[-1].kind == "ended" else []
    yield from marks
    for note in entry.notes:
        if note.event is None:
            yield HistoryItem(entry.serial, at, note.kind, detail=note.text)
        else:
            yield about_event(note.kind, note.event, note.text)
    yield from end
