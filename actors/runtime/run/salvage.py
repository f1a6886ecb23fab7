"""What the store tells of a run without any of its code: its children, and the events that it has not taken.

Whoever terminates a run that cannot be rebuilt has to cancel the former and show the latter.
"""

from contextlib import suppress
from typing import Any, TypeVar

from msgspec import DecodeError

from callboard.actors.behaviours.messages import Address, Deliver, Event, Settled, Start
from callboard.actors.behaviours.requests import ReturnAddress, return_address_of
from callboard.actors.behaviours.stored_run import children_of, decode_run
from callboard.actors.behaviours.ties import ChildLink, Ties
from callboard.actors.runtime.protocol.records import Entry

_Key = TypeVar("_Key")

_LATEST_REQUESTS = 100


class Salvage:
    __slots__ = ("_children", "_events", "_requests", "_snapshot", "_unsure", "incarnation", "parent")

    def __init__(self, snapshot: bytes | None = None) -> None:
        self.incarnation = b""
        self.parent: Address | None = None
        self._snapshot = snapshot
        """It is read only if the run turns out to be broken."""
        self._events: dict[int, Event | None] = {}
        """By their numbers in the mailbox. None marks one of the snapshot's that has been taken since."""
        self._unsure: list[Event] = []
        """From entries that do not say what was taken."""
        self._children: dict[tuple[int, int], ChildLink | None] = {}
        self._requests: list[Event] = []
        """The log does not show which of them have had their replies."""

    def note(self, entry: Entry, ties: Ties | None, *, is_known: bool) -> None:
        """Of a step, whether or not it could be replayed. With `is_known`, no ties means that it left none."""
        message = entry.message
        events: tuple[Event, ...] = ()
        if type(message) is Start:
            self.incarnation, self.parent, events = message.incarnation, message.parent, message.events
        elif type(message) is Deliver:
            events = (message.event,)
        elif type(message) is Settled and (self._children or self._snapshot):
            self._forget(self._children, (message.operation, message.attempt))
        self._requests += [event for event in events if event.asker is not None or event.source is not None]
        del self._requests[:-_LATEST_REQUESTS]
        if not is_known:
            self._unsure += events
        elif ties is not None:
            self._events |= {number: event for number, event in zip(ties.kept, events, strict=False) if number}
            self._children |= {(child.operation, child.attempt): child for child in ties.children}
            for number in ties.taken:
                self._forget(self._events, number)

    def read_snapshot(self) -> None:
        """Before asking for anything."""
        snapshot, self._snapshot = self._snapshot, None
        with suppress(DecodeError, ValueError):
            if snapshot is not None:
                old = decode_run(snapshot)
                self.incarnation, self.parent = old.incarnation, old.parent
                self._events = {letter.number: letter.event for letter in old.letters} | self._events
                self._children = {(each.operation, each.attempt): each for each in children_of(old)} | self._children

    def untaken_events(self) -> list[Event]:
        return [event for event in self._events.values() if event is not None]

    def doubtful_events(self) -> list[Event]:
        return self._unsure

    def children(self) -> list[ChildLink]:
        return [child for child in self._children.values() if child is not None]

    def open_requests(self) -> list[ReturnAddress]:
        addresses = map(return_address_of, (*self.untaken_events(), *self._requests))
        return list(dict.fromkeys(filter(None, addresses)))

    def _forget(self, things: dict[_Key, Any], key: _Key) -> None:
        if things.pop(key, None) is None and self._snapshot is not None:
            things[key] = None
