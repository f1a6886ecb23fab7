"""A gate: the queue of one key of a trigger's `limit`.

It is a run like any other, so a flood delays only its own key. It ends when it has nothing left to remember, and the
next start for its key opens it again.

It holds only the two ends of its queue. New starts gather in its mailbox, and each pageful of them leaves for a run
of its own (`queue_page.py`). When the front runs out, the gate recalls the oldest page. So its state stays small, and
a start costs the same however long the queue is.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import msgpack

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import Note, Open, Send
from callboard.actors.behaviours.messages import (
    Address,
    Cancel,
    Event,
    Fact,
    Lineage,
    Outcome,
    ProgramRef,
    Start,
)
from callboard.actors.behaviours.post import CHILD_ENDED, Post
from callboard.actors.behaviours.queue_page import QUEUE_PAGE, QUEUE_TOPIC, RECALL_TOPIC, load_page
from callboard.actors.behaviours.timers import Timer
from callboard.actors.behaviours.world import Command
from callboard.spec.limits import STATE_SIZE
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING

GATE = ProgramRef("gate")
GATE_PREFIX = "limit:"
"""Starts the id of each gate and page."""

_BURST_US = 20_000
"""A timer is late by a few milliseconds, which would otherwise cap the rate at a few hundred a second."""
_PAGE_BYTES = min(256 * 1024, STATE_SIZE.value // 16)


class Queued(Fact, frozen=True):
    """The data of an event in a gate's queue. Each brings its limits, so a new version's apply in their turn."""

    run: str
    open: Open
    running: int | None
    per_sec: float | None


class StoredGate(Fact, frozen=True, tag="gate"):
    next_start_us: int
    timer: Timer | None
    has_work: bool
    front: list[Event] = []
    pages: list[int] = []
    first_page: int = 1
    recall: int | None = None


_decode_queued = msgpack.Decoder(Queued).decode


def queued_data(queued: Queued) -> bytes:
    return codec.encode(msgpack.encode(queued))


def gates_of(workflow: str) -> str:
    """What the ids of that workflow's gates and pages start with."""
    return f"{GATE_PREFIX}{workflow[:128]}:"


def page_number(gate_id: str, run_id: str) -> int | None:
    """None if that run is no page of the gate's."""
    match = re.fullmatch(rf"{re.escape(gate_id)}:[0-9a-f]+-([0-9]+)", run_id)
    return None if match is None else int(match[1])


class Gate(Behaviour):
    """The queue is `_front`, then the pages, then the mailbox."""

    answers_requests = False
    has_work = False

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self._next_start_us = 0
        self._timer: Timer | None = None
        self._front: deque[Event] = deque()
        self._pages: deque[int] = deque()
        """How many starts each holds."""
        self._paged = 0
        self._first_page = 1
        """The number of the oldest."""
        self._recall: int | None = None
        """The operation that waits for the oldest page."""
        self._mailbox_bytes = 0
        self._weighed_through = 0
        """The last letter that is counted in those bytes."""

    @property
    def events_outside_mailbox(self) -> int:  # type: ignore[override]
        return len(self._front) + self._paged

    def start(self, start: Start) -> None:
        self._next_start_us = self.core.now_us

    def advance(self) -> None:
        core, self.has_work = self.core, False
        if self._recall is not None and -self._first_page not in self.post.children:
            self._drop_page()  # An operator has ended it, and its starts are dead letters.
        while self._timer is None and self.outcome is None:
            if self._next_start_us > core.now_us:
                self._timer = core.set_timer((self._next_start_us - core.now_us) / 1e6, self._timer_fired)
                return
            if (event := self._first()) is None:
                self.outcome = None if self.post.children or self._pages else Outcome("completed")
                return
            queued = _decode_queued(codec.decode(event.data))
            if queued.running is not None and len(self.post.children) >= queued.running:
                return
            if self.budget <= 0:
                self.has_work = True
                return
            self.budget -= 1
            self._take_first()
            self.post.open(queued.run, queued.open, detached=queued.running is None)
            if queued.per_sec is not None:
                interval_us = round(min(1e6 / queued.per_sec, 1e16))
                slack_us = _BURST_US if interval_us < _BURST_US else 0
                self._next_start_us = max(self._next_start_us, core.now_us - slack_us) + interval_us

    def end_step(self) -> None:
        if self.outcome is not None:
            return
        for count in self._pagefuls():
            events = [self._take_letter() for _ in range(count)]
            if self._front or self._pages:
                self._open_page(self._first_page + len(self._pages), tuple(events), "generated")
                self._pages.append(count)
                self._paged += count
            else:
                self._front.extend(events)
        if self._pages and not self._front and self._recall is None:
            self._recall_page()

    def set_clock_back(self, by_us: int) -> None:
        """Its timer only spaces starts out, and would hold up all that come."""
        self._next_start_us -= by_us
        self.core.timers.cancel(self._timer)
        self._timer = None

    def stop(self, outcome: Outcome) -> None:
        core, self.outcome = self.core, outcome
        self.post.children.clear()  # It only counts them; they are not its to cancel.
        core.timers.cancel(self._timer)
        reason = f"the run ended ({outcome.state}) before taking it"
        core.effects.extend(Note("dead_letter", reason, event) for event in self._front)
        for number in range(self._first_page, self._first_page + len(self._pages)):
            core.effects.append(Send(self._page_id(number), Cancel(self._parent_of(number))))

    @property
    def untaken_are_dead_letters(self) -> bool:
        return True

    def snapshot(self) -> StoredGate:
        queue = [*self._front], [*self._pages], self._first_page, self._recall
        return StoredGate(self._next_start_us, self._timer, self.has_work, *queue)

    def restore(self, old: StoredGate) -> None:
        self._next_start_us, self._timer, self.has_work = old.next_start_us, old.timer, old.has_work
        self._front, self._pages, self._paged = deque(old.front), deque(old.pages), sum(old.pages)
        self._first_page, self._recall = old.first_page, old.recall
        self.core.timers.set(self._timer, self._timer_fired)
        if self._recall is not None:
            self.post.expect(self._recall, self._page_came)

    def _timer_fired(self) -> None:
        self._timer = None

    def _first(self) -> Event | None:
        """None, too, while it is in a page."""
        if self._front or self._pages:
            return self._front[0] if self._front else None
        letter = next(self.core.mailbox.kept(QUEUE_TOPIC), None)
        return None if letter is None else letter.event

    def _take_first(self) -> Event:
        return self._front.popleft() if self._front else self._take_letter()

    def _take_letter(self) -> Event:
        letter = next(self.core.mailbox.kept(QUEUE_TOPIC))
        self.core.mailbox.take(letter)
        if letter.number <= self._weighed_through:
            self._mailbox_bytes -= len(letter.event.data)
        return letter.event

    def _pagefuls(self) -> Iterator[int]:
        """How many of the oldest letters are to leave the mailbox together. Take them before asking again.

        The answers are recorded, so that a log replays whatever size pages had when it was written, or if there were
        none yet.
        """
        mailbox, world = self.core.mailbox, self.core.world
        for letter in mailbox.kept(QUEUE_TOPIC, after=self._weighed_through):
            self._mailbox_bytes += len(letter.event.data)
        self._weighed_through = mailbox.last_number
        while world.recorded:
            command = world.recorded.popleft()
            assert isinstance(command, Command)
            yield int(command.target)
        while world.recorded is None and self._mailbox_bytes >= _PAGE_BYTES:
            letters, count, size = mailbox.kept(QUEUE_TOPIC), 0, 0
            while size < _PAGE_BYTES:
                count, size = count + 1, size + len(next(letters).event.data)
            world.note(Command("page", str(count)))
            yield count

    def _recall_page(self) -> None:
        """If the page is gone, an empty one starts in its place and answers. While it is asked it counts as a child,
        so that the gate also hears if it is terminated first."""
        core, number = self.core, self._first_page
        self._recall = self.post.expect(core.next_number(), self._page_came)
        self.post.children[-number] = self._page_id(number)
        correlation_id = codec.encode(self.post.correlation_id(self._recall))
        self._open_page(number, (core.new_event(RECALL_TOPIC, None, correlation_id, EMPTY_MAPPING),), "entity")

    def _page_came(self, reply: Any) -> None:
        self._front.extend(load_page(reply["data"]))
        self._drop_page()

    def _drop_page(self) -> None:
        assert self._recall is not None
        self.post.abandon(self._recall)
        self.post.children.pop(-self._first_page, None)
        self._paged -= self._pages.popleft()
        self._first_page, self._recall = self._first_page + 1, None

    def _open_page(self, number: int, events: tuple[Event, ...], rule: Literal["generated", "entity"]) -> None:
        start = Start(QUEUE_PAGE, EMPTY_MAPPING, Lineage(""), events, self._parent_of(number))
        self.core.effects.append(Send(self._page_id(number), Open(start, rule)))

    def _page_id(self, number: int) -> str:
        return f"{self.core.id}:{self.core.incarnation.hex()}-{number}"

    def _parent_of(self, number: int) -> Address:
        """Pages have the negative operations, so that their numbers need not be kept."""
        return self.core.address(-number, CHILD_ENDED)
