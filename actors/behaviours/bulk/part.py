"""A part: holds some of a job's ids until its turn comes, then mails those runs the order and counts their answers."""

from contextlib import suppress
from functools import partial

from msgspec import DecodeError

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.bulk import orders
from callboard.actors.behaviours.bulk.orders import BULK_TOPIC, PART_SIZE, Order, Tally
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import Send
from callboard.actors.behaviours.messages import Deliver, Event, Fact, Outcome, Start
from callboard.actors.behaviours.post import Post
from callboard.spec.errors import WorkflowError
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING

_BYTES_IN_FLIGHT = 1024 * 1024
"""Each run is sent its own copy of an event, so a large one goes to few runs at a time."""
_REASON_LENGTH = 1000


class StoredBulkPart(Fact, frozen=True, tag="bulk_part"):
    job: str
    ids: list[str]
    order: Order | None
    sent: int
    unanswered: dict[int, str]
    refused: Tally
    by: str


class BulkPart(Behaviour):
    has_work = False

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self._order: Order | None = None
        self._window = 0
        self._sent = 0
        self._unanswered: dict[int, str] = {}
        self._refused = Tally()

    def start(self, start: Start) -> None:
        assert start.parent is not None
        self._job, self._ids = start.parent.run, orders.decode_ids(start.input)
        self._by: str = codec.decode(start.lineage.info)["by"]

    def advance(self) -> None:
        for letter in self.core.mailbox.letters() if len(self.core.mailbox) else ():
            self.core.mailbox.take(letter)
            self._take(letter.event)
        if self._order is None or self.outcome is not None:
            return
        while self._sent < len(self._ids) and len(self._unanswered) < self._window:
            run_id, operation = self._ids[self._sent], self.core.next_number()
            self._unanswered[operation], self._sent = run_id, self._sent + 1
            self.post.order(run_id, self._order, operation, partial(self._answered, operation), self._by)
        if not self._unanswered:
            tally = orders.encode(self._refused.plus(Tally(self._sent - self._refused.skipped)))
            report = self.core.new_event(BULK_TOPIC, orders.TALLY, tally, EMPTY_MAPPING)
            self.core.effects.append(Send(self._job, Deliver(report)))
            self.outcome = Outcome("completed")

    def stop(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def snapshot(self) -> StoredBulkPart:
        return StoredBulkPart(self._job, self._ids, self._order, self._sent, self._unanswered, self._refused, self._by)

    def restore(self, old: StoredBulkPart) -> None:
        self._job, self._ids, self._sent, self._refused = old.job, old.ids, old.sent, old.refused
        self._unanswered, self._by = old.unanswered, old.by
        if old.order is not None:
            self._adopt(old.order)
        for operation in self._unanswered:
            self.post.expect(operation, partial(self._answered, operation))

    def _take(self, event: Event) -> None:
        if event.source == self._job and self._order is None:
            with suppress(DecodeError):
                self._adopt(orders.decode_order(event.data))

    def _adopt(self, order: Order) -> None:
        self._order, self._window = order, min(PART_SIZE, _BYTES_IN_FLIGHT // len(orders.encode(order)) + 1)

    def _answered(self, operation: int, refusal: WorkflowError | None) -> None:
        run_id = self._unanswered.pop(operation)
        if refusal is not None:
            self._refused = self._refused.plus(Tally(0, 1, {run_id: refusal.error_message[:_REASON_LENGTH]}))
