"""A job: lets its parts go a few at a time, in their order, and adds up what they did."""

from collections import deque
from contextlib import suppress

from msgspec import DecodeError, structs

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.bulk import orders
from callboard.actors.behaviours.bulk.orders import BULK_PART, BULK_TOPIC, PART_PREFIX, STANDING_QUERY, Standing, Tally
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import Open, Send
from callboard.actors.behaviours.messages import Deliver, Event, Fact, Lineage, Outcome, QueryAnswer, Start
from callboard.actors.behaviours.post import Post
from callboard.actors.behaviours.timers import Timer
from callboard.spec.values.codec import EMPTY_MAPPING, NULL, Payload

PATIENCE_SEC = 900
"""For a client that has fallen silent before it said go. It is longer than a client goes on trying."""

_PARTS_AT_ONCE = 3
_PART_IS_LOST = "this part of the action was lost, so some of its runs may have had the order"


class _Part(Fact, frozen=True):
    operation: int
    run: str
    size: int


class StoredBulkJob(Fact, frozen=True, tag="bulk_job"):
    standing: Standing
    order: Payload
    waiting: list[_Part]
    working: list[_Part]
    timer: Timer | None


class BulkJob(Behaviour):
    has_work = False

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self._order = NULL
        self._waiting: deque[_Part] = deque()
        self._working: dict[str, _Part] = {}
        self._timer: Timer | None = None

    def start(self, start: Start) -> None:
        self._standing = Standing(orders.decode_plan(start.input), "preparing", self.core.now_us)
        self._wait_for_the_client()

    def advance(self) -> None:
        mailbox = self.core.mailbox
        for letter in mailbox.letters():
            mailbox.take(letter)
            if letter.event.topic == BULK_TOPIC and self.outcome is None:
                with suppress(DecodeError):  # Anybody can send a run an event.
                    self._take(letter.event)
        if self._standing.state in ("running", "stopping"):
            self._work()

    def cancel(self, *, may_resume: bool) -> None:
        """The parts that are at work finish, so that the report says just what was done."""
        self._standing = structs.replace(self._standing, state="stopping")

    def stop(self, outcome: Outcome) -> None:
        standing = self._standing
        is_finished = standing.tally.done + standing.tally.skipped == standing.plan.total
        state = "finished" if is_finished else "stopped"
        self._standing = structs.replace(standing, state=state, ended_at_us=self.core.now_us)
        self.core.timers.cancel(self._timer)
        self.outcome = structs.replace(outcome, answers={STANDING_QUERY: self.answer(STANDING_QUERY)})

    def answer(self, query: str) -> QueryAnswer:
        return orders.encode(self._standing) if query == STANDING_QUERY else super().answer(query)

    def snapshot(self) -> StoredBulkJob:
        return StoredBulkJob(self._standing, self._order, [*self._waiting], [*self._working.values()], self._timer)

    def restore(self, old: StoredBulkJob) -> None:
        self._standing, self._order, self._timer = old.standing, old.order, old.timer
        self._waiting, self._working = deque(old.waiting), {part.run: part for part in old.working}
        self.core.timers.set(self._timer, self._give_up)

    def _take(self, event: Event) -> None:
        is_preparing = self._standing.state == "preparing"
        if event.event_type == orders.TALLY and event.source in self._working:
            self._count(orders.decode_tally(event.data))
            del self._working[event.source]
        elif event.event_type == orders.IDS and is_preparing:
            self._add_part(event.data)
            self._wait_for_the_client()
        elif event.event_type == orders.GO and is_preparing:
            orders.decode_order(event.data)
            self.core.timers.cancel(self._timer)
            self._order, self._timer = event.data, None
            self._standing = structs.replace(self._standing, state="running")

    def _add_part(self, ids: Payload) -> None:
        size, run_id = len(orders.decode_ids(ids)), PART_PREFIX + self.core.unique_id()
        start = Start(BULK_PART, ids, Lineage("", info=orders.encode({"by": self._standing.plan.by})))
        operation = self.post.open(run_id, Open(start, "generated"), detached=False)
        self._waiting.append(_Part(operation, run_id, size))

    def _work(self) -> None:
        # A part sends its tally before the word of its end, so one that has ended without it was terminated.
        for part in [part for part in self._working.values() if part.operation not in self.post.children]:
            self._count_as_lost(self._working.pop(part.run))
        while self._waiting and len(self._working) < _PARTS_AT_ONCE and self._standing.state == "running":
            if (part := self._waiting.popleft()).operation not in self.post.children:
                self._count_as_lost(part)
                continue
            self._working[part.run] = part
            go = self.core.new_event(BULK_TOPIC, orders.GO, self._order, EMPTY_MAPPING)
            self.core.effects.append(Send(part.run, Deliver(go)))
        if not self._working:
            self.stop(Outcome("completed"))

    def _count_as_lost(self, part: _Part) -> None:
        self._count(Tally(0, part.size, {part.run: _PART_IS_LOST}))

    def _count(self, tally: Tally) -> None:
        self._standing = structs.replace(self._standing, tally=self._standing.tally.plus(tally))

    def _wait_for_the_client(self) -> None:
        self.core.timers.cancel(self._timer)
        self._timer = self.core.set_deadline(PATIENCE_SEC, self._give_up)

    def _give_up(self) -> None:
        self._timer = None
        self.cancel(may_resume=False)
