"""A gate: the queue of one key of a limit, on starts or on an activity's attempts.

It is a run like any other, so a flood delays only its own key. It ends when it has nothing left to remember, and the
next ticket opens it again.

It holds only tickets. What waits lies with its own partition: a start as a run in the state `queued`, and an attempt in
the partition's state. That partition joins the queue, gets a verdict, and leaves when the run or attempt is over. A
trigger's starts come here first, as events, which keeps their order. The gate makes their tickets and passes them on.

A verdict can be long on its way, as when a node has died, and many would then arrive together. So besides spacing its
verdicts, a gate with a rate has a second's worth of permits. One is in use from a verdict until a second after the news
that the work has begun. Whatever is delayed, no more than that many can begin within a second.
"""

from collections import deque
from hashlib import blake2b
from heapq import heapify, heappop, heappush
from typing import Any, Literal

from msgspec import msgpack

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.description import Description, Detail
from callboard.actors.behaviours.effects import Open, OpenBooked, Send
from callboard.actors.behaviours.messages import (
    Begun,
    Booking,
    Fact,
    Join,
    Outcome,
    ProgramRef,
    Quota,
    Start,
    Ticket,
    TicketNews,
    Verdict,
)
from callboard.actors.behaviours.post import Post
from callboard.actors.behaviours.quotas import TOKEN_BYTES, priority_in
from callboard.actors.behaviours.timers import Timer
from callboard.actors.behaviours.world import Command
from callboard.spec.values import codec

GATE = ProgramRef("gate")
QUEUE_TOPIC = "queue"

_BURST_US = 20_000
"""A timer is late by a few milliseconds, which would otherwise cap the rate at a few hundred a second."""
_LONGEST_US = 10**16
_BYTES_PER_TASK = 256
_HOLDERS_LISTED = 20
_USES_TICKETS = Command("tickets", "")


class Queued(Fact, frozen=True):
    """The data of a trigger's event for a gate. Each brings its limits, so a new version's apply in their turn."""

    run: str
    open: Open
    running: int | None
    per_sec: float | None
    quota: Quota | None = None
    """Format 1 lacks it."""


class StoredGate(Fact, frozen=True, tag="gate"):
    next_start_us: int
    timer: Timer | None
    has_work: bool
    uses_tickets: bool = False
    waiting: list[Ticket] = []
    holders: dict[bytes, str] = {}
    unconfirmed: dict[bytes, int] = {}
    permits_until: list[int] = []
    quota: Quota | None = None
    last_since_us: int = 0


_decode_queued = msgpack.Decoder(Queued).decode


def queued_data(queued: Queued) -> bytes:
    return codec.encode(msgpack.encode(queued))


def _interval_us(per_sec: float) -> int:
    return round(min(1e6 / per_sec, _LONGEST_US))


def _permits(per_sec: float) -> int:
    return max(1, int(min(per_sec, 1e9)))


class Gate(Behaviour):
    answers_requests = False
    has_work = False

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self._next_start_us = 0
        self._timer: Timer | None = None
        self._uses_tickets = False
        """In format 1 the starts waited in its mailbox, and became its children. Those still count as holders."""
        self._waiting: dict[bytes, Ticket] = {}
        self._order: list[tuple[int, int, int, bytes]] = []
        """A heap, which may still have tickets that have left."""
        self._arrivals = 0
        self._last_since_us = 0
        """Each ticket that it makes is later than the last, so that one which comes back finds its old place."""
        self._holders: dict[bytes, str] = {}
        """The tickets that count towards `running`, with their runs."""
        self._unconfirmed: dict[bytes, int] = {}
        """The tickets that have a permit and have not begun, each with how long it keeps that from then on."""
        self._permits_until = deque[int]()
        self._quota: Quota | None = None
        """The latest, to describe itself by."""
        self._joined: Join | None = None
        """In this step."""
        self._is_opened_for_a_join = False

    @property
    def events_outside_mailbox(self) -> int:  # type: ignore[override]
        return len(self._waiting)

    def start(self, start: Start) -> None:
        self._next_start_us, self._is_opened_for_a_join = self.core.now_us, not start.events

    def take_ticket_news(self, news: TicketNews) -> None:
        if isinstance(news, Join):
            ticket, self._quota = news.ticket, news.quota
            if ticket.token in self._holders or ticket.token in self._unconfirmed:
                self._tell(ticket, "go")
            elif ticket.token not in self._waiting:
                self._add(ticket)
                self._joined = news
        elif isinstance(news, Begun):
            if (window_us := self._unconfirmed.pop(news.token, None)) is not None:
                self._permits_until.append(self.core.now_us + window_us)
        else:
            self._waiting.pop(news.token, None)
            self._holders.pop(news.token, None)
            self._unconfirmed.pop(news.token, None)

    def advance(self) -> None:
        self.has_work = False
        if self.outcome is not None:
            return
        if not self._uses_tickets and not self._turns_to_tickets():
            self._advance_as_in_format_1()
            return
        self._serve()
        while (letter := next(self.core.mailbox.kept(QUEUE_TOPIC), None)) is not None and self._spend():
            self.budget -= len(letter.event.data) // _BYTES_PER_TASK
            self.core.mailbox.take(letter)
            self._pass_on(_decode_queued(codec.decode(letter.event.data)))
        self._serve()

    def end_step(self) -> None:
        if self.outcome is not None or not self._uses_tickets:
            return
        if (join := self._joined) is not None:
            self._answer_if_waiting(join)
            self._joined = None
        self._set_timer()
        is_in_use = self._waiting or self._holders or self._unconfirmed or self.post.children or self.has_work
        if not (is_in_use or self._timer or self._is_opened_for_a_join):
            self.outcome = Outcome("completed")
        self._is_opened_for_a_join = False

    def set_clock_back(self, by_us: int) -> None:
        """Its timer only spaces starts out, and would hold up all that come."""
        self._next_start_us -= by_us
        self._permits_until = deque(until_us - by_us for until_us in self._permits_until)
        self.core.timers.cancel(self._timer)
        self._timer = None

    def stop(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.post.children.clear()  # It only counts them; they are not its to cancel.
        self.core.timers.cancel(self._timer)

    @property
    def untaken_are_dead_letters(self) -> bool:
        return True

    def describe(self, detail: Detail) -> Description:
        if detail != "variables" or (quota := self._quota) is None:
            return Description()
        holders = [*self.post.children.values(), *self._holders.values()]
        variables: dict[str, Any] = {
            "kind": quota.kind,
            "name": quota.name,
            "key": quota.key,
            "queued": len(self._waiting) + len(self.core.mailbox),
            "running": None if quota.running is None else len(holders),
            "max_running": quota.running,
            "per_sec": quota.per_sec,
            "max_queued": quota.max_queued,
            "holders": holders[:_HOLDERS_LISTED],
        }
        return Description(variables=variables)

    def snapshot(self) -> StoredGate:
        tickets = [*self._waiting.values()], self._holders, self._unconfirmed, [*self._permits_until], self._quota
        return StoredGate(
            self._next_start_us, self._timer, self.has_work, self._uses_tickets, *tickets, self._last_since_us
        )

    def restore(self, old: StoredGate) -> None:
        self._next_start_us, self._timer, self.has_work = old.next_start_us, old.timer, old.has_work
        self._uses_tickets, self._holders, self._unconfirmed = old.uses_tickets, old.holders, old.unconfirmed
        self._permits_until, self._quota, self._last_since_us = deque(old.permits_until), old.quota, old.last_since_us
        for ticket in old.waiting:
            self._add(ticket)
        self.core.timers.set(self._timer, self._timer_fired)

    def _timer_fired(self) -> None:
        self._timer = None

    def _spend(self) -> bool:
        """False if its turn is used up."""
        self.has_work = self.budget <= 0
        self.budget -= not self.has_work
        return not self.has_work

    def _add(self, ticket: Ticket) -> None:
        self._waiting[ticket.token] = ticket
        self._arrivals += 1
        heappush(self._order, (-ticket.priority, ticket.since_us, self._arrivals, ticket.token))
        if len(self._order) > 2 * len(self._waiting) + 16:
            self._order = [entry for entry in self._order if entry[-1] in self._waiting]
            heapify(self._order)

    def _first(self) -> Ticket | None:
        order = self._order
        while order and order[0][-1] not in self._waiting:
            heappop(order)
        return self._waiting[order[0][-1]] if order else None

    def _ready_at_us(self, ticket: Ticket) -> int | None:
        """None while it has to wait for news."""
        if ticket.running is not None and len(self._holders) + len(self.post.children) >= ticket.running:
            return None
        until = self._permits_until
        while until and until[0] <= self.core.now_us:
            until.popleft()
        if ticket.per_sec is None or len(until) + len(self._unconfirmed) < _permits(ticket.per_sec):
            return self._next_start_us
        return max(self._next_start_us, until[0]) if until else None

    def _may_go(self, ticket: Ticket) -> bool:
        return (at_us := self._ready_at_us(ticket)) is not None and at_us <= self.core.now_us

    def _serve(self) -> None:
        while (ticket := self._first()) is not None and self._may_go(ticket) and self._spend():
            self._let_through(ticket)
            self._tell(ticket, "go")

    def _let_through(self, ticket: Ticket) -> None:
        del self._waiting[ticket.token]
        if ticket.running is not None:
            self._holders[ticket.token] = ticket.run
        if (per_sec := ticket.per_sec) is not None:
            self._unconfirmed[ticket.token] = _interval_us(per_sec / _permits(per_sec))
            self._space_out(per_sec)

    def _space_out(self, per_sec: float) -> None:
        interval_us = _interval_us(per_sec)
        slack_us = _BURST_US if interval_us < _BURST_US else 0
        self._next_start_us = max(self._next_start_us, self.core.now_us - slack_us) + interval_us

    def _tell(self, ticket: Ticket, answer: Literal["go", "wait", "full"]) -> None:
        join = self._joined
        call = join.client_call if join is not None and join.ticket.token == ticket.token else None
        self.core.effects.append(Send(ticket.run, Verdict(ticket.token, self.core.id, answer, ticket.attempt, call)))

    def _answer_if_waiting(self, join: Join) -> None:
        ticket, most = join.ticket, join.room
        if ticket.token not in self._waiting:
            return
        if most is not None and len(self._waiting) > most:
            del self._waiting[ticket.token]
            self._tell(ticket, "full")
        elif join.client_call is not None:
            self._tell(ticket, "wait")

    def _pass_on(self, queued: Queued) -> None:
        """Its partition has seen to it that the queue has room."""
        core, request = self.core, queued.open
        name = "" if request.ref is None else request.ref.name
        quota = self._quota = queued.quota or Quota(core.id, "trigger", name, None, queued.running, queued.per_sec)
        token = blake2b(core.unique_id().encode(), digest_size=TOKEN_BYTES).digest()
        priority = priority_in(request.start.lineage)
        since_us = self._last_since_us = max(core.now_us, self._last_since_us + 1)
        self._add(ticket := Ticket(token, queued.run, queued.running, queued.per_sec, priority, since_us))
        if goes_now := self._first() is ticket and self._may_go(ticket):
            self._let_through(ticket)
        booking = Booking((quota,), token, priority, since_us, int(goes_now))
        core.effects.append(Send(queued.run, OpenBooked(request, booking)))

    def _set_timer(self) -> None:
        """For the first ticket or, with none, for when the rate need no longer be remembered."""
        core, first = self.core, self._first()
        last_us = max(self._next_start_us, self._permits_until[-1] if self._permits_until else 0)
        due_us = last_us if first is None else self._ready_at_us(first)
        if due_us is not None and due_us <= core.now_us:
            due_us = None
        if self._timer is not None and self._timer.due_us != due_us:
            core.timers.cancel(self._timer)
            self._timer = None
        if self._timer is None and due_us is not None:
            self._timer = core.set_timer((due_us - core.now_us) / 1e6, self._timer_fired)

    def _turns_to_tickets(self) -> bool:
        """It does with its first step that is not the replay of one in format 1."""
        world = self.core.world
        if world.recorded is None:
            world.note(_USES_TICKETS)
        elif not world.recorded or world.recorded.popleft() != _USES_TICKETS:
            return False
        self._uses_tickets = True
        return True

    def _advance_as_in_format_1(self) -> None:
        core = self.core
        while self._timer is None:
            if self._next_start_us > core.now_us:
                self._timer = core.set_timer((self._next_start_us - core.now_us) / 1e6, self._timer_fired)
                return
            if (letter := next(core.mailbox.kept(QUEUE_TOPIC), None)) is None:
                self.outcome = None if self.post.children else Outcome("completed")
                return
            queued = _decode_queued(codec.decode(letter.event.data))
            if (queued.running is not None and len(self.post.children) >= queued.running) or not self._spend():
                return
            core.mailbox.take(letter)
            self.post.open(queued.run, queued.open, detached=queued.running is None)
            if queued.per_sec is not None:
                self._space_out(queued.per_sec)
